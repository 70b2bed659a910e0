"""Stage 0 of a job's runtime environments: on the gateway's host, as the job's account."""

import base64
import contextlib
import re
import socket
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

from kuntur.core.errors import KunturError
from kuntur.gateway.deputy.client import Session
from kuntur.gateway.description import JobError
from kuntur.gateway.job import Job
from kuntur.gateway.rte.catalog import Catalog
from kuntur.gateway.script.grami import command_line, grami_text, with_variables
from kuntur.gateway.script.launch import Launch
from kuntur.gateway.script.shell import NEWLINE, quoted, template

SHELL = ("bash", "--noprofile", "--norc", "-s")
_TEMPLATE = template("stage0.sh")
_LONGEST_OUTPUT = 20_000


async def stage_zero(
    launch: Launch,
    job: Job,
    session: Session,
    catalog: Catalog,
    control_files: Callable[[], Mapping[str, str]],
    *,
    lrms: str = "",
) -> tuple[Launch, str]:
    """What the scripts made of `launch`, and what they printed. `lrms` is ARC's name for the batch system."""
    if all(catalog.get(runtime.name).is_label for runtime in launch.runtimes):
        return launch, ""
    timeout = catalog.config.timeout
    async with session.turn("stage 0"):
        script = _script(launch, job, catalog, control_files(), lrms)
        try:
            result = await session.run(SHELL, timeout=timeout, stdin=script)
        except (OSError, KunturError) as error:
            raise JobError(f"cannot run stage 0 of the runtime environments: {error}") from None
    if result.timed_out or result.status < 0:
        with contextlib.suppress(OSError, KunturError):
            await session.deputy.session(session.account, "").remove(_control(launch).name)
    return _outcome(
        launch, result.status, result.stdout, result.stderr, timeout if result.timed_out else None
    )


def _script(launch: Launch, job: Job, catalog: Catalog, files: Mapping[str, str], lrms: str) -> str:
    control = _control(launch)
    grami = grami_text(launch, job, control)
    variables = {
        "kuntur_control": control,
        "kuntur_published": catalog.folder,
        "joboption_args": command_line(launch),
        "joboption_lrms": lrms,
        "CONFIG_controldir": control,
        "CONFIG_sessiondir": launch.folder.parent,
        "CONFIG_hostname": socket.gethostname(),
        "CONFIG_shared_filesystem": "yes",
        "CONFIG_runtimedir": catalog.folder / "enabled",
        "RUNTIME_CONFIG_DIR": catalog.folder / "enabled",
        "RUNTIME_NODE_SEES_FRONTEND": "yes",
        "TMPDIR": "/tmp",
    }
    writes = [
        f"printf %s {quoted(content)} >{quoted(f'{control}/job.{job.id}.{suffix}')}"
        for suffix, content in {**files, "grami": grami}.items()
    ]
    return (
        NEWLINE
        + grami
        + "".join(f"{name}={quoted(str(value))}\n" for name, value in variables.items())
        + f"kuntur_control_files() {{ {' && '.join(writes)}; }}\n"
        + _TEMPLATE
    )


def _outcome(
    launch: Launch, status: int, report: str, output: str, timeout: int | None
) -> tuple[Launch, str]:
    names = re.findall(r"^running (.*)$", report, re.MULTILINE)
    dump = re.search(r"^variables (\S+)$", report, re.MULTILINE)
    if timeout or not dump:
        who = f"runtime environment {names[-1]}" if names else "the runtime environments"
        how = f"failed with status {status}" if status else 'called "exit", where it should "return",'
        how = f"took over {timeout} s" if timeout else how
        raise JobError(f"{who} {how} in stage 0: {' '.join(output[-600:].split())}".removesuffix(": "))
    pairs = base64.b64decode(dump[1]).decode(errors="replace").split("\0")
    variables = dict(pair.partition("=")[::2] for pair in pairs)
    try:
        changed = with_variables(launch, variables)
        _refuse_spliced_text(launch, changed, variables)
    except JobError as error:
        raise JobError(f"after stage 0 of {', '.join(names)}: {error}") from None
    scratch = variables["RUNTIME_LOCAL_SCRATCH_DIR"] or launch.scratch
    image = (variables["DOCKER_UNIVERSE"] and variables["DOCKER_IMAGE"]) or launch.docker_image
    return replace(changed, scratch=scratch, docker_image=image), output[-_LONGEST_OUTPUT:]


def _control(launch: Launch) -> Path:
    return Path(f"{launch.folder}.control")


def _refuse_spliced_text(before: Launch, after: Launch, variables: Mapping[str, str]) -> None:
    """Scripts paste a job's words into these two unquoted, as ARC's own ENV/SINGULARITY does with its option."""
    options = [option for runtime in before.runtimes for option in runtime.options]
    texts = {
        *options,
        *before.argv,
        *before.environment.values(),
        before.name,
        before.resources.project or "",
    }
    command = (after.command or "").replace(command_line(before).strip(), "")
    properties = " ".join(value for name, value in variables.items() if "_nodeproperty_" in name)
    for name, pasted, special in (
        ("args", command, r"""[`$;&|<>()'"\\\n]"""),
        ("nodeproperty", properties, r"""\s-|['"\\\n]"""),
    ):
        for text in texts if pasted else ():
            if (len(text) > 1 or text in options) and re.search(special, text) and text in pasted:
                raise JobError(f"the job's text {text[:60]!r} would be read as code in joboption_{name}")
