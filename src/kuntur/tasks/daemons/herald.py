"""Making a daemon's state known: in its report, in ads, and by alerts."""

import contextlib
import logging
import os
import re
import sqlite3
import string
import threading
import time
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import quote

from kuntur.condor.ads import Value
from kuntur.condor.expr_literals import literal
from kuntur.condor.tools import Tools
from kuntur.core.commands import output_of
from kuntur.core.errors import KunturError
from kuntur.core.files import write_atomically
from kuntur.tasks.daemons.charge import Charge, Report, master_name
from kuntur.tasks.probes import outbox
from kuntur.tasks.probes.result import Result, Status
from kuntur.tasks.probes.store import connect

log = logging.getLogger(__name__)

_EVERY, _LIFETIME, _LIFETIME_STOPPED = 60, 300, 7 * 86400
_PATIENCE = 10
# On the wire an ad is lines of text, in which a backslash has no one meaning.
_SAFE = string.punctuation.replace("\\", "") + " "


class Herald:
    def __init__(self, charge: Charge) -> None:
        self._charge = charge
        self.report = Report.read(charge.report_file)
        self._couriers = [_Courier(charge, name, file) for name, file in charge.collectors.items()]

    def update(self, **changes: object) -> None:
        before, self.report = self.report, self.report.model_copy(update=changes)
        if is_news := (before.state, before.pid) != (self.report.state, self.report.pid):
            self.report.since = time.time()
            log.info("%s", ": ".join(filter(None, (self.report.state, self.report.summary))))
        for courier in self._couriers:
            courier.post(self._ad(), urgent=is_news)
        if self.report != before:
            try:
                write_atomically(self._charge.report_file, self.report.model_dump_json())
            except OSError as error:  # a full disk is no reason to end the daemon
                log.warning("cannot write its report: %s", error)

    def alert(self, result: Result, *, notice: bool = False) -> None:
        """Of a change of state, if it is one; a notice always goes."""
        charge, now = self._charge, time.time()
        if not charge.alerts:
            return
        try:
            with contextlib.closing(connect(charge.alerts_folder)) as db, db:
                if notice:
                    alert = outbox.alert_of("daemon", charge.name, result, now, "notice", result.status)
                    outbox.post(db, charge.alerts, alert)
                else:
                    outbox.note(db, charge.alerts, "daemon", charge.name, result, now)
        except (sqlite3.Error, OSError, KunturError) as error:
            log.warning("cannot raise an alert: %s", error)

    def failure(self, summary: str, details: str = "") -> None:
        log.error("%s", summary)
        self.alert(Result(Status.CRITICAL, summary, details).tidied())
        self.update(
            state="failed", summary=summary, pid=None, failures=self.report.failures + 1, last_failure=summary
        )

    def finish(self) -> None:
        """Gives the last ads a moment to go."""
        deadline = time.monotonic() + 3
        for courier in self._couriers:
            courier.idle.wait(max(deadline - time.monotonic(), 0))

    def _ad(self) -> dict[str, Value]:
        charge, report = self._charge, self.report
        master = [*os.environ.get("CONDOR_INHERIT", "").split()[1:2], None][0]
        return {
            **{
                "Perf_" + re.sub(r"\W", "_", each.label, flags=re.ASCII): each.value
                for each in report.performance
            },
            "MyType": "KunturDaemon",
            "Name": f"{charge.name}@{charge.host}",
            "Machine": charge.host,
            "ClassAdLifetime": _LIFETIME_STOPPED if report.state == "stopped" else _LIFETIME,
            "Daemon": charge.name,
            "State": report.state,
            "Healthy": report.state == "healthy",
            "Summary": report.summary,
            "EnteredCurrentState": int(report.since),
            "Pid": report.pid,
            "Starts": report.starts,
            "Failures": report.failures,
            "LastFailure": report.last_failure,
            "MasterDaemon": master_name(charge.name),
            "MasterAddress": master,
        }


class _Courier:
    """Keeps an ad in one collector, from a thread, for the collector may stall."""

    def __init__(self, charge: Charge, name: str, config_file: Path) -> None:
        self._name, self._tools = name, Tools(charge.runtime, config_file, _PATIENCE)
        self._ad: Mapping[str, Value] = {}
        self._lock, self._urgent, self.idle = threading.Lock(), threading.Event(), threading.Event()
        threading.Thread(target=self._keep_sending, daemon=True).start()

    def post(self, ad: Mapping[str, Value], *, urgent: bool) -> None:
        with self._lock:
            self._ad = ad
            if urgent:
                self.idle.clear()
                self._urgent.set()

    def _keep_sending(self) -> None:
        self._urgent.wait()
        failures = 0
        while True:
            self._urgent.clear()
            try:
                self._send(self._ad)
                failures = 0
            except (KunturError, OSError) as error:
                if (failures := failures + 1) == 3:  # the first are usual while a collector starts
                    log.warning("cannot tell %s: %s", self._name, error)
            with self._lock:
                if not self._urgent.is_set():
                    self.idle.set()
            self._urgent.wait(min(failures**2, _EVERY) or _EVERY)

    def _send(self, ad: Mapping[str, Value]) -> None:
        values = {key: quote(value, _SAFE) if isinstance(value, str) else value for key, value in ad.items()}
        text = "".join(f"{key} = {literal(value)}\n" for key, value in values.items())
        program = self._tools.runtime.program("condor_advertise")
        output_of(
            [program, "-tcp", "UPDATE_AD_GENERIC"],
            timeout=_PATIENCE,
            env=self._tools.environment(),
            stdin=text,
        )
