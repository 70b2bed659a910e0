"""Scripts that run again and again, and whose output enters the slot's ad.

The startd reads all of it as one ad, from a pipe, so that GLIDEIN_PS_OK speaks for all scripts at once.
"""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from kuntur.pilot.custom import Scripts, failure
from kuntur.pilot.extras import Extras, literal
from kuntur.pilot.knobs import verbatim
from kuntur.pilot.manifest import Script
from kuntur.pilot.reserved import ENTRYS_ATTRIBUTE
from kuntur.pilot.task import Task


@dataclass
class _Turn:
    script: Script
    due: float
    attrs: dict[str, str]
    running: tuple[Task, Path] | None = None
    failing: bool = False
    has_failed: bool = False


class Periodic:
    def __init__(self, scripts: Scripts, extras: Extras, log: Callable[[str], None]) -> None:
        self._scripts, self._log = scripts, log
        self._turns = [
            _Turn(script, time.monotonic() + script["period"], _attributes(script, output))
            for script, output in scripts.first_outputs
        ]
        self._status: dict[str, bool | int | str] = {}
        self._unsent, self._changed = b"", True
        folder = scripts.workspace.folder
        os.mkfifo(folder / "periodic.ads")
        self._pipe = os.open(folder / "periodic.ads", os.O_RDWR | os.O_NONBLOCK)
        extras.knobs |= {
            "STARTD_CRON_AUTOPUBLISH": "If_Changed",
            "STARTD_CRON_KUNTUR_EXECUTABLE": verbatim(shutil.which("cat", path=os.defpath)),
            "STARTD_CRON_KUNTUR_ARGS": "periodic.ads",
            "STARTD_CRON_KUNTUR_CWD": verbatim(folder),
            "STARTD_CRON_KUNTUR_MODE": "WaitForExit",
            "STARTD_CRON_KUNTUR_PERIOD": "10",
        }
        extras.cron_jobs.append("KUNTUR")
        self._publish()

    @property
    def pids(self) -> list[int | None]:
        return [turn.running[0].pid for turn in self._turns if turn.running]

    def tick(self) -> None:
        """Waits for nothing."""
        for turn in self._turns:
            if turn.running and turn.running[0].over:
                self._finish(turn, *turn.running)
            elif not turn.running and time.monotonic() >= turn.due:
                self._start(turn)
        self._publish()

    def _start(self, turn: _Turn) -> None:
        script = turn.script
        turn.due = time.monotonic() + script["period"]
        try:
            folder = Path(tempfile.mkdtemp(dir=self._scripts.workspace.folder))
            task = self._scripts.start(script, folder, script["timeout"], GLIDEIN_PERIODIC_SCRIPT="true")
            turn.running = task, folder
        except OSError as error:  # such as a disk that a job has filled
            self._note(turn, f"{script['name']}: {error}")

    def _finish(self, turn: _Turn, task: Task, folder: Path) -> None:
        result, turn.running = task.result(), None
        # A run that fails may not have come to all its lines.
        turn.attrs = (turn.attrs if result.status else {}) | _attributes(turn.script, result.stdout)
        self._note(turn, failure(turn.script, result, folder) if result.status else "")
        shutil.rmtree(folder, ignore_errors=True)

    def _note(self, turn: _Turn, problem: str) -> None:
        name, now = turn.script["name"], int(time.time())
        self._status |= {"LAST": name, "LAST_END": now}
        if problem:
            self._status |= {"FAILED_LAST": name, "FAILED_LAST_REASON": problem, "FAILED_LAST_END": now}
        if bool(problem) != turn.failing:
            self._log(problem or f"{name} passed again")
        turn.failing = bool(problem)
        turn.has_failed |= turn.failing
        self._changed = True

    def _publish(self) -> None:
        if self._changed and not self._unsent:
            status: dict[str, bool | int | str] = {
                **self._status,
                "OK": not any(turn.failing for turn in self._turns),
                "FAILING_LIST": ",".join(turn.script["name"] for turn in self._turns if turn.failing),
                "FAILED_LIST": ",".join(turn.script["name"] for turn in self._turns if turn.has_failed),
            }
            attrs = {name: value for turn in self._turns for name, value in turn.attrs.items()}
            attrs |= {f"GLIDEIN_PS_{name}": literal(value) for name, value in status.items()}
            self._unsent = ("".join(f"{name} = {value}\n" for name, value in attrs.items()) + "-\n").encode()
            self._changed = False
        with contextlib.suppress(BlockingIOError):
            self._unsent = self._unsent[os.write(self._pipe, self._unsent) :]


def _attributes(script: Script, output: str) -> dict[str, str]:
    pairs = ([part.strip() for part in line.split("=", 1)] for line in output.split("\n") if "=" in line)
    named = {script["prefix"] + name: value for name, value in pairs if name.isidentifier() and value}
    return {name: value for name, value in named.items() if not ENTRYS_ATTRIBUTE.fullmatch(name)}
