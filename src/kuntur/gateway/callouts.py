"""State callouts: the site's own programs, run as a job enters a state."""

import asyncio
import contextlib
import os
import pwd
import re
import sys
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from kuntur.gateway.config import Callout, GatewayConfig
from kuntur.gateway.control import batch_name
from kuntur.gateway.description import JobError
from kuntur.gateway.job import Job, State
from kuntur.gateway.premises import GatewayPremises
from kuntur.pilot.script import run_script

_AT_ONCE = 16  # for each state, so that one callout that hangs holds up no other state
_MARK = "KUNTUR_CALLOUT"
_LONGEST_FILE = 16 * 1024**2


class Callouts:
    def __init__(self, config: GatewayConfig, premises: GatewayPremises) -> None:
        self._config, self._premises = config, premises
        self._threads = {State(each.state): ThreadPoolExecutor(_AT_ONCE) for each in config.callouts}
        self._folder = premises.state / "control"
        self._folder.mkdir(exist_ok=True)
        if stale := list(self._folder.glob("job.*")):  # a crash left them, and some hold credentials
            self._end_strays()
        for file in stale:
            file.unlink(missing_ok=True)

    def _end_strays(self) -> None:
        """Their timeouts died with the service, and they would edit the files of their own reruns."""
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if process.environ().get(_MARK) == str(self._folder):
                    process.kill()

    def has(self, state: State) -> bool:
        return state in self._threads

    def describe(self, state: State) -> str:
        names = [Path(each.command[0]).name for each in self._config.callouts if each.state == state]
        return f"the {state} callout {', '.join(names)}"

    async def run(self, job: Job, state: State, files: Mapping[str, str]) -> tuple[dict[str, str], list[str]]:
        """The control files that they changed, and lines for the timeline. Raises JobError if one fails the job."""
        return await asyncio.get_running_loop().run_in_executor(
            self._threads[state], self._run, job, state, files
        )

    def _run(self, job: Job, state: State, files: Mapping[str, str]) -> tuple[dict[str, str], list[str]]:
        paths = {suffix: self._folder / f"job.{job.id}.{suffix}" for suffix in (*files, "failed")}
        try:
            for suffix, text in files.items():
                paths[suffix].write_text(text, "utf-8", errors="replace", newline="")
            notes = [self._call(each, job) for each in self._config.callouts if each.state == state]
            after = {suffix: _read(path) for suffix, path in paths.items() if path.exists()}
        finally:
            for path in paths.values():
                path.unlink(missing_ok=True)
        return {suffix: text for suffix, text in after.items() if text != files.get(suffix)}, [
            *filter(None, notes)
        ]

    def _call(self, callout: Callout, job: Job) -> str:
        argv = [
            re.sub("%(.)", lambda mark: self._value(mark[1], callout, job), word) for word in callout.command
        ]
        environment = {
            "PATH": os.environ.get("PATH", os.defpath),
            "LANG": "C.UTF-8",
            _MARK: str(self._folder),
        }
        result = run_script(argv, timeout=callout.timeout, env=environment, cwd=str(self._folder))
        said = f": {result.complaint}" if (result.stdout + result.stderr).strip() else ""
        if result.timed_out:
            action, what = callout.ontimeout, f"took over its limit of {callout.timeout} s"
        elif not result.started:
            action, what = "fail", "failed"
        elif result.status:
            action, what = callout.onfailure, f"exited with {result.status}"
        else:
            action, what = callout.onsuccess, "succeeded"
        message = f"the {callout.state} callout {Path(argv[0]).name} {what}{said}"
        if action == "fail":
            raise JobError(message)
        return message if action == "log" else ""

    def _value(self, mark: str, callout: Callout, job: Job) -> str:
        first = next(iter(self._config.queues))
        queue = self._config.queues.get(
            job.placement.queue if job.placement else "", self._config.queues[first]
        )
        account = pwd.getpwnam(job.account)
        values = {
            "I": job.id,
            "S": callout.state,
            "R": self._premises.sessions / job.account,
            "C": self._folder,
            "U": job.account,
            "u": account.pw_uid,
            "g": account.pw_gid,
            "H": account.pw_dir,
            "Q": first,
            "L": batch_name(queue.kind),
            "W": sys.prefix,
            "F": self._premises.config_file or "",
            "%": "%",
        }
        return str(values.get(mark, f"%{mark}"))


def _read(path: Path) -> str:
    with path.open(encoding="utf-8", errors="replace", newline="") as file:
        return file.read(_LONGEST_FILE)
