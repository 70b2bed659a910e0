"""The pilot's HTCondor: one startd with one partitionable slot, which nothing needs to connect in to."""

from __future__ import annotations

import contextlib
import ctypes
import ipaddress
import os
import shutil
import signal
import socket
import subprocess
import time
import urllib.parse
from pathlib import Path

from kuntur.pilot.bootstrap import CANNOT_JOIN, PilotError
from kuntur.pilot.extras import Extras
from kuntur.pilot.knobs import ISOLATED, relayed, render, verbatim, without_condor
from kuntur.pilot.manifest import Manifest
from kuntur.pilot.processes import end_childless
from kuntur.pilot.reserved import ENTRYS_SETTING
from kuntur.pilot.script import Result, run_script

_PR_SET_PDEATHSIG = 1
_GRACE = 15  # batch systems kill about 30 s after their warning


class Startd:
    def __init__(self, folder: Path, manifest: Manifest, pilot: str) -> None:
        self._folder = folder
        self._manifest = manifest
        self._pilot = pilot
        self._process: subprocess.Popen[bytes] | None = None
        self._environment = without_condor(os.environ) | {"CONDOR_CONFIG": str(folder / "condor_config")}

    def make_folders(self) -> None:
        for name in ("log", "execute", "lock", "spool", "tokens"):
            (self._folder / name).mkdir(mode=0o700)

    def configure(self, token: str, retire_at: int, die_at: int, extras: Extras) -> None:
        (self._folder / "tokens/pilot").touch(0o600)
        (self._folder / "tokens/pilot").write_text(token + "\n")
        usual = {**ISOLATED, **self._daemon_knobs(), **_job_knobs(extras.environment)}
        slot = self._slot_knobs(retire_at, die_at, extras)
        # The last word wins. A blank line ends a value that would run on.
        parts = [
            render(usual),
            render(extras.knobs),
            *(f"include : {verbatim(path)}\n" for path in extras.includes),
            render(self._manifest["vo_settings"]),
            render({name: value for name, value in usual.items() if ENTRYS_SETTING.fullmatch(name)} | slot),
            render(self._cloud_knobs(extras)),
            render(self._manifest["settings"]),
        ]
        (self._folder / "condor_config").write_text("\n".join(parts), "utf-8", errors="surrogateescape")

    def _daemon_knobs(self) -> dict[str, object]:
        address = _address_towards(self._manifest["collector"])
        peers = "submit-side@matchsession, collector-side@matchsession, condor@parent, condor@child, condor@family"
        return {
            "LOCAL_DIR": verbatim(self._folder),
            "RELEASE_DIR": "$(LOCAL_DIR)/condor",
            "LOCK": "$(LOCAL_DIR)/lock",
            "STARTD_HISTORY": "$(LOCAL_DIR)/history",
            "ENABLE_HISTORY_ROTATION": "false",
            "STARTD_NAME": f"kuntur-{self._pilot}@{socket.gethostname()}",
            "COLLECTOR_HOST": verbatim(self._manifest["collector"]),
            "CCB_ADDRESS": "$(COLLECTOR_HOST)",
            "CCB_RECONNECT_TIME": min(self._manifest["update_interval"] // 3 + 1, 30),
            "UPDATE_INTERVAL": self._manifest["update_interval"],
            "USE_SHARED_PORT": "false",
            "NETWORK_INTERFACE": address,
            "BIND_ALL_INTERFACES": "false",
            "ENABLE_IPV4": address.version == 4,
            "ENABLE_IPV6": address.version == 6,
            "SEC_TOKEN_DIRECTORY": "$(LOCAL_DIR)/tokens",
            # It would take a collector on its own host for family, and be refused.
            "SEC_USE_FAMILY_SESSION": "false",
            "ALLOW_READ": peers,
            "ALLOW_WRITE": peers,
            "ALLOW_DAEMON": peers,
            # Domains of its own: files are always transferred, and jobs never claim a local account.
            "UID_DOMAIN": f"{self._pilot}.pilot.invalid",
            "FILESYSTEM_DOMAIN": "$(UID_DOMAIN)",
            "FILETRANSFER_PLUGINS": "$(LIBEXEC)/curl_plugin,$(LIBEXEC)/data_plugin",
            "RUNBENCHMARKS": "false",
            "JAVA": "",
            "DOCKER": "",
            "SINGULARITY": "",
            "MOUNT_UNDER_SCRATCH": "",
            "CONSOLE_DEVICES": "",
            "STARTD_HAS_BAD_UTMP": "false",
            "KILLING_TIMEOUT": _GRACE - 5,
        }

    def _cloud_knobs(self, extras: Extras) -> dict[str, object]:
        """The collector for clouds takes only names that end in the entry's."""
        if not self._manifest["collector"].endswith("?sock=cloud-pilots"):
            return {}
        entry = str(extras.attrs["GLIDEIN_Entry_Name"]).strip('"')
        return {
            **relayed(self._manifest["collector"]),
            "STARTD_NAME": f"kuntur-{self._pilot}@{entry}.cloud.invalid",
        }

    def _slot_knobs(self, retire_at: int, die_at: int, extras: Extras) -> dict[str, object]:
        manifest = self._manifest
        attrs = {
            **extras.attrs,
            "KunturPilot": f'"{self._pilot}"',
            "GLIDEIN_ToRetire": retire_at,
            "GLIDEIN_ToDie": die_at,
            "ClassAdLifetime": 3 * manifest["update_interval"],
        }
        free_disk = shutil.disk_usage(self._folder).free // 1024**2
        in_time = "time() < MY.GLIDEIN_ToRetire && (time() + TARGET.MaxRuntime > MY.GLIDEIN_ToDie) =!= true"
        clauses = [verbatim(manifest["start"]), *extras.start, "$(START)"]
        return {
            "NUM_CPUS": manifest["cpus"],
            "MEMORY": manifest["memory"],
            "RESERVED_DISK": max(free_disk - manifest["disk"], 0),
            "NUM_SLOTS_TYPE_1": 1,
            "SLOT_TYPE_1": "100%",
            "SLOT_TYPE_1_PARTITIONABLE": "true",
            **self._gpu_knobs(),
            "START": " && ".join([in_time, *(f"({clause})" for clause in clauses)]),
            # An idle pilot asks its startd to go; a job that slipped in just before still runs to its end.
            "MAXJOBRETIREMENTTIME": manifest["runs_for"],
            "SHUTDOWN_GRACEFUL_TIMEOUT": manifest["runs_for"],
            "STARTD_CRON_JOBLIST": " ".join(["$(STARTD_CRON_JOBLIST)", *extras.cron_jobs]),
            # With the slot's prefix, an attribute cannot be taken for a setting of the same name.
            "STARTD_ATTRS": " ".join(["$(STARTD_ATTRS)", *attrs]),
            **{f"SLOT_TYPE_1_{name}": value for name, value in attrs.items()},
        }

    def _gpu_knobs(self) -> dict[str, object]:
        if not self._manifest["gpus"]:
            return {"STARTD_DETECT_GPUS": "", "MACHINE_RESOURCE_GPUs": 0}
        return {"SLOT_TYPE_1": f"GPUs={self._manifest['gpus']}, 100%"}

    def tool(self, program: str, *arguments: str) -> Result:
        return run_script(
            [str(self._folder / "condor" / program), *arguments], timeout=60, env=self._environment
        )

    def await_pool(self, patience: float) -> None:
        """Fails with the cause, which a startd that cannot join only writes in its log."""
        collector = self._manifest["collector"]
        deadline = time.monotonic() + patience
        while True:
            answer = self.tool("bin/condor_ping", "-type", "collector", "-verbose", "ADVERTISE_STARTD")
            if answer.status == 0:
                return
            refused = "AUTHENTICATE" in answer.complaint or "DENIED" in answer.complaint
            if refused:
                raise PilotError(CANNOT_JOIN, f"{collector} refused its token: {answer.complaint}")
            if time.monotonic() > deadline:
                raise PilotError(CANNOT_JOIN, f"cannot reach {collector}: {answer.complaint}")
            time.sleep(1)

    def start(self) -> None:
        prctl = ctypes.CDLL(None).prctl
        with open(self._folder / "log/output", "wb") as output:
            self._process = subprocess.Popen(
                [str(self._folder / "condor/sbin/condor_startd"), "-f"],
                env=self._environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
                preexec_fn=lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGQUIT),  # it goes even if we are killed
            )

    @property
    def pid(self) -> int | None:
        return self._process.pid if self._process else None

    @property
    def alive(self) -> bool:
        return self._process is not None and self._process.poll() is None

    def wait(self, seconds: float) -> None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            if self._process:
                self._process.wait(seconds)

    def jobs_running(self) -> int:
        return sum(name.startswith("dir_") for name in os.listdir(self._folder / "execute"))

    def drain(self) -> None:
        if self._process:
            self._process.send_signal(signal.SIGTERM)

    def stop(self) -> None:
        """Jobs still running go back to their queue."""
        if self._process:
            # A batch system ends a pilot by signalling all its processes. A starter that sees its job die first
            # reports it as finished, and it is lost. If the starter dies too, the job runs again.
            for _ in range(2):
                end_childless(self._process.pid, b"condor_starter")
                time.sleep(0.05)
            self._process.send_signal(signal.SIGQUIT)
            self.wait(_GRACE)

    def last_words(self) -> str:
        files = [self._folder / "log" / name for name in ("StartLog", "output")]
        text = "".join(file.read_text("utf-8", errors="replace") for file in files if file.exists())
        return "\n".join(text.splitlines()[-8:])


def _job_knobs(environment: dict[str, str]) -> dict[str, object]:
    pairs = (
        f"{name}={value}" for name, value in {"PATH": "/usr/local/bin:/usr/bin:/bin", **environment}.items()
    )
    quoted = " ".join("'" + pair.replace("'", "''").replace('"', '""') + "'" for pair in pairs)
    return {
        "STARTER_JOB_ENVIRONMENT": verbatim(f'"{quoted}"'),
        "START": "true",
        "CLAIM_WORKLIFE": 1200,
        # The planner packs jobs by what they ask for.
        "MODIFY_REQUEST_EXPR_REQUESTMEMORY": "quantize(RequestMemory, {1})",
    }


def _address_towards(collector: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address:
    """Of this node's addresses, the one that has a route to the collector."""
    target = urllib.parse.urlsplit(f"//{collector}")
    problem: OSError | None = None
    with contextlib.suppress(socket.gaierror):
        places = socket.getaddrinfo(target.hostname, target.port or 9618, type=socket.SOCK_DGRAM)
        for family, kind, _, _, place in sorted(places):
            try:
                with socket.socket(family, kind) as probe:
                    probe.connect(place)  # sends nothing
                    return ipaddress.ip_address(probe.getsockname()[0])
            except OSError as error:
                problem = error
    raise PilotError(CANNOT_JOIN, f"cannot reach {collector}: {problem or 'the name does not resolve'}")
