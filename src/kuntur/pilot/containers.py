"""Finding and testing Apptainer. HTCondor's starter then runs the jobs in it."""

from __future__ import annotations

import re
import shlex
import time
from collections.abc import Sequence
from pathlib import Path

from kuntur.pilot.bootstrap import INVALID_NODE, PilotError
from kuntur.pilot.extras import Extras, literal
from kuntur.pilot.knobs import verbatim
from kuntur.pilot.manifest import Containers
from kuntur.pilot.script import Result
from kuntur.pilot.task import Task

TEST_SECONDS = 120
ANY_IMAGE = "."
_CANDIDATES = (
    "apptainer",
    "singularity",
    "/cvmfs/oasis.opensciencegrid.org/mis/apptainer/bin/apptainer",
    "/cvmfs/oasis.opensciencegrid.org/mis/singularity/bin/singularity",
)
_FIND = 'for each; do path=$(command -v "$each") && "$path" --version && exec echo "$path"; done; exit 1'
# The starter runs it with the job's PATH, and its helpers may be beside it. Without FUSE it cannot mount a SIF.
_STARTER = """#!/bin/sh
program={path}
export PATH="${{program%/*}}:/usr/bin:/bin:/usr/sbin"
[ -w /dev/fuse ] || export APPTAINER_UNSQUASH=true SINGULARITY_UNSQUASH=true
export APPTAINER_TMPDIR="$PWD" SINGULARITY_TMPDIR="$PWD"
[ "$(id -u)" != 0 ] || export APPTAINER_USERNS=true # root in a container lacks some capabilities
exec "$program" "$@"
"""
_EXISTING = 'for each; do [ ! -e "${each%%:*}" ] || echo "$each"; done'


def capabilities(allowed: str, working: bool = True) -> dict[str, bool]:
    """The attributes that condor_submit and glideinWMS's VOs ask about."""
    names = ("HasSingularity", "HAS_SINGULARITY", "HasContainer", "HasSIF", "HasSandboxImage")
    return {**dict.fromkeys(names, working), "HasDockerURL": working and allowed == ANY_IMAGE}


def image_of(job: str) -> str:
    docker = f'ifThenElse(isString({job}.DockerImage), strcat("docker://", {job}.DockerImage), undefined)'
    return f"(({job}.ContainerImage ?: {job}.SingularityImage) ?: {docker})"


def image_fits(job: str, slot: str) -> str:
    """An expression, given the scopes of the two. A slot that leaves containers alone takes any job."""
    image = image_of(job)
    return (
        f"isUndefined({slot}.KunturImages) || ifThenElse(isString({image}), "
        f"{slot}.HasSingularity && regexp({slot}.KunturImages, {image}), {slot}.KunturNeedsImage =!= true)"
    )


class Apptainer:
    def __init__(self, wish: Containers, image: str, folder: Path) -> None:
        """Raises PilotError if it is required and does not work."""
        self._wish, self._folder = wish, folder
        self._deadline = time.monotonic() + TEST_SECONDS
        self._binds: list[str] = []
        self._pid_namespaces = True
        self.image, self.version, self.program = image, "", ""
        self.problem = self._find() or self._test()
        if self.problem and wish["required"]:
            raise PilotError(INVALID_NODE, f"containers are required, but {self.problem}")

    def _run(self, *argv: str) -> Result:
        result = Task(argv, self._deadline - time.monotonic(), self._folder).result()
        colourless = re.sub(r"\x1b\[\d*m", "", result.stderr)
        return result._replace(
            stderr=f"no answer within {TEST_SECONDS} s" if result.timed_out else colourless
        )

    def _find(self) -> str:
        given = self._wish["program"]
        found = self._run("/bin/sh", "-c", _FIND, "sh", *([given] if given else _CANDIDATES))
        if found.status:
            return (
                f"it cannot run {given or 'apptainer or singularity'}: {found.stderr.strip() or 'not found'}"
            )
        self.version, path = found.stdout.splitlines()[-2:]
        starter = self._folder / "apptainer"
        starter.write_text(_STARTER.format(path=shlex.quote(path)), "utf-8")
        starter.chmod(0o700)
        self.program = str(starter)
        self._binds = self._run("/bin/sh", "-c", _EXISTING, "sh", *self._wish["binds"]).stdout.split()
        return ""

    def _test(self) -> str:
        if self.image:
            argv = [self.image, "/bin/sh", "-c", "exit 0"]
        else:  # HTCondor with its libraries makes an image of sorts
            for name in ("dev", "proc", "sys", "tmp"):
                (self._folder / "condor" / name).mkdir(exist_ok=True)
            program = ["/lib/ld.so", "--library-path", "/lib", "/real/condor_gpu_discovery"]
            argv = [str(self._folder / "condor"), *program]
        for self._pid_namespaces in (True, False):
            result = self._run(*self._command(self._binds if self.image else []), *argv)
            if result.status == 0:
                return ""
        return f"{self.version} cannot run {self.image or 'a container'}: {result.complaint}"

    def _command(self, binds: Sequence[str]) -> list[str]:
        """As the starter will."""
        options = ["--contain", "--ipc", "--cleanenv", *["--pid"] * self._pid_namespaces]
        return [self.program, "--silent", "exec", *options, *(f"--bind={bind}" for bind in binds)]

    def around(self, argv: Sequence[str], cwd: Path) -> list[str]:
        """The command that runs a script in the default image, if jobs do."""
        if self.problem or not self.image:
            return list(argv)
        return [*self._command([*self._binds, str(self._folder)]), f"--pwd={cwd}", self.image, *argv]

    def configure(self, extras: Extras) -> None:
        allowed = self._wish["allowed"]
        for name, value in capabilities(allowed, working=not self.problem).items():
            extras.publish(name, value)
        extras.publish("KunturImages", allowed)
        extras.publish("KunturNeedsImage", self._wish["required"] and not self.image)
        extras.start.append(image_fits("TARGET", "MY"))
        # These replace the verdict of the starter's own test, whose images not every build of HTCondor has.
        extras.attrs["SingularityOfflineReason"] = (
            verbatim(literal(self.problem)) if self.problem else "undefined"
        )
        if self.problem:
            return
        image = image_of("TARGET") + (f" ?: {literal(self.image)}" if self.image else "")
        extras.knobs |= {
            "SINGULARITY": verbatim(self.program),
            "SINGULARITY_JOB": verbatim(f"isString({image})"),
            "SINGULARITY_IMAGE_EXPR": verbatim(image),
            "SINGULARITY_BIND_EXPR": verbatim(literal(",".join(self._binds))),
            # When that test fails the job is tried again for ever, and its owner never sees why.
            "SINGULARITY_RUN_TEST_BEFORE_JOB": "false",
            "SINGULARITY_USE_PID_NAMESPACES": str(self._pid_namespaces),
        }
