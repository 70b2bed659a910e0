"""A pilot's life: validate, join, work, leave, report."""

from __future__ import annotations

import argparse
import contextlib
import os
import signal
import sys
import time
import traceback
from collections.abc import Iterator
from pathlib import Path

from kuntur.pilot import processes, validation
from kuntur.pilot.bootstrap import (
    CANNOT_JOIN,
    CRASHED,
    STARTD_DIED,
    PilotError,
    download,
    ignore_stop_signals,
)
from kuntur.pilot.history import History
from kuntur.pilot.manifest import Manifest
from kuntur.pilot.outfit import Outfit
from kuntur.pilot.report import Reporter
from kuntur.pilot.startd import Startd

_TICK = 0.5
_TIME_TO_BE_MATCHED = 10
_LAST_REPORT_PATIENCE = 8
_CLEANUP, _HURRIED_CLEANUP = 60, 5


class Flight:
    def __init__(
        self,
        arguments: argparse.Namespace,
        manifest: Manifest,
        secrets: dict[str, str],
        folder: str,
        started: float,
    ) -> None:
        self._arguments = arguments
        self._manifest = manifest
        self._folder = Path(folder)
        self._retire_at = int(started + manifest["accepts_for"])
        self._die_at = int(started + manifest["runs_for"])
        self._reporter = Reporter(arguments.factory, arguments.id, secrets)
        self._startd = Startd(self._folder, manifest, arguments.id)
        self._outfit = Outfit(self._folder, manifest, self._reporter.log)
        self._drained = False
        self._history = History(self._folder / "history", started, manifest["cpus"])

    def fly(self) -> int:
        processes.adopt_orphans()
        status, failed = 0, False
        try:
            try:
                self._prepare()
                self._startd.start()
                self._history.joined()
                self._reporter.log(f"joined {self._manifest['collector']}")
                self._reporter.send(
                    patience=600, joined=True, cpus=self._manifest["cpus"], **self._history.totals()
                )
                reason = self._work()
            finally:
                ignore_stop_signals()
        except SystemExit as stop:
            status, reason = int(stop.code or 0), "it was told to stop"
        except PilotError as error:
            status, failed, reason = error.status, True, str(error)
        except Exception:
            self._reporter.log(traceback.format_exc())
            status, failed, reason = CRASHED, True, str(PilotError(CRASHED, repr(sys.exc_info()[1])))
        self._land(reason, failed)
        return status

    def _prepare(self) -> None:
        validation.check_disk(self._folder)
        with _within(self._manifest["joins_within"]):
            self._reporter.arrive(self._arguments.patience)
            self._outfit.fetch(self._download)
            self._outfit.prepare(self._startd, self._facts())
            self._startd.configure(self._reporter.token(), self._retire_at, self._die_at, self._outfit.extras)
            if self._outfit.scripts or self._manifest["vo_settings"]:
                validation.check_configuration(self._startd)
            self._startd.await_pool(self._arguments.patience)

    def _download(self, digest: str, path: Path) -> Path:
        return Path(download(self._arguments, digest, str(path)))

    def _facts(self) -> dict[str, str]:
        """For glidein_config."""
        return {
            "GLIDEIN_UUID": self._arguments.id,
            "GLIDEIN_STARTUP_PID": str(os.getpid()),
            "GLIDEIN_ToRetire": str(self._retire_at),
            "GLIDEIN_ToDie": str(self._die_at),
            "CONDORG_SUBCLUSTER": self._arguments.id.partition(".")[2],
        }

    def _work(self) -> str:
        """Returns why it is time to leave."""
        last_busy, used, leaving = time.monotonic(), False, ""
        while self._startd.alive:
            if time.time() >= self._die_at:
                return "it reached its wall time"
            if (
                order := self._reporter.keep_up(self._history, self._folder / "tokens/pilot")
            ) and not leaving:
                leaving = order
                self._startd.drain()
            if self._history.catch_up() | bool(self._startd.jobs_running()):
                last_busy = time.monotonic()
                if not used:
                    used = True
                    self._reporter.log("took its first job")
                    self._reporter.send(patience=600, used=True)
            elif not leaving and (leaving := self._reason_to_leave(time.monotonic() - last_busy, used)):
                self._startd.drain()
            if leaving or time.time() >= self._retire_at:
                self._history.draining()
            if periodic := self._outfit.periodic:
                periodic.tick()
            processes.reap_orphans(but=[self._startd.pid, *(periodic.pids if periodic else [])])
            self._startd.wait(_TICK)
        if not leaving:
            self._reporter.log(self._startd.last_words())
            raise PilotError(STARTD_DIED, self._startd.last_words().rpartition("\n")[2])
        self._drained = True
        return leaving

    def _reason_to_leave(self, idle_for: float, used: bool) -> str:
        if time.time() >= self._retire_at:
            return "it retired"
        patience = max(self._manifest["idle_timeout"], 0 if used else _TIME_TO_BE_MATCHED)
        if idle_for >= patience and not self._arguments.warm:
            return f"it was idle for {patience} s"
        return ""

    def _land(self, reason: str, failed: bool) -> None:
        self._startd.stop()
        if self._outfit.scripts:
            with contextlib.suppress(OSError):  # such as a full disk
                self._outfit.scripts.clean_up(_CLEANUP if self._drained or failed else _HURRIED_CLEANUP)
        processes.end_all()
        self._history.catch_up()
        self._reporter.log(f"leaving after {self._history.jobs} jobs: {reason}")
        sender = self._reporter.send(
            patience=_LAST_REPORT_PATIENCE,
            ended=reason,
            failed=failed,
            drained=self._drained,
            **self._history.totals(),
        )
        sender.join(_LAST_REPORT_PATIENCE)


@contextlib.contextmanager
def _within(seconds: int) -> Iterator[None]:
    """Each step has its own limit. This one is for a download that trickles."""

    def give_up(*_: object) -> None:
        raise PilotError(CANNOT_JOIN, f"it was not ready within {seconds} s")

    signal.signal(signal.SIGALRM, give_up)
    signal.alarm(seconds)
    try:
        yield
    finally:
        signal.alarm(0)
