"""A pilot's life: validate, join, work, leave, report."""

from __future__ import annotations

import argparse
import sys
import tarfile
import time
import traceback
import warnings
from pathlib import Path

from kuntur.pilot import processes, validation
from kuntur.pilot.bootstrap import CRASHED, STARTD_DIED, PilotError, download, ignore_stop_signals
from kuntur.pilot.history import History
from kuntur.pilot.manifest import Manifest
from kuntur.pilot.report import Reporter
from kuntur.pilot.startd import Startd

_TICK = 0.5
_TIME_TO_BE_MATCHED = 10
_LAST_REPORT_PATIENCE = 8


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
        self._drained = False
        self._history = History(self._folder / "history")

    def fly(self) -> int:
        processes.adopt_orphans()
        status, failed = 0, False
        try:
            try:
                self._prepare()
                self._startd.start()
                self._reporter.log(f"joined {self._manifest['collector']}")
                self._reporter.send(patience=600, joined=True, cpus=self._manifest["cpus"])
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
        manifest = self._manifest
        validation.check_disk(self._folder)
        self._reporter.arrive(self._arguments.patience)
        (self._folder / "scripts").mkdir()
        scripts = [self._download(digest, f"scripts/{name}") for name, digest in manifest["scripts"]]
        bundle = self._download(manifest["condor"], "condor.tar.gz")
        with tarfile.open(bundle, "r|gz", bufsize=1 << 18) as archive, warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about extraction filters: the hash has vouched for the archive
            archive.extractall(self._folder)
        bundle.unlink()
        for script in scripts:
            output = validation.check_script(script, manifest["script_timeout"])
            self._reporter.log(f"{script.name} passed {output.strip()[-500:]}")
        self._startd.configure(self._reporter.token(), self._retire_at, self._die_at)
        validation.check_condor(self._startd, manifest)
        self._startd.await_pool(self._arguments.patience)

    def _download(self, digest: str, name: str) -> Path:
        return Path(download(self._arguments, digest, str(self._folder / name)))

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
            processes.reap_orphans(but=self._startd.pid)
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
        processes.end_descendants()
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
