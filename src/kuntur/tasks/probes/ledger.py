"""Writing down the runs, and when each probe is due."""

import contextlib
import json
import sqlite3
from collections.abc import Iterator
from dataclasses import astuple

from kuntur.tasks.probes import outbox
from kuntur.tasks.probes.history import History
from kuntur.tasks.probes.plan import Plan, Probe
from kuntur.tasks.probes.result import Result, Status
from kuntur.tasks.probes.schedule import next_after
from kuntur.tasks.probes.store import connect

_GRACE = 120  # beyond its timeout, for a run to be made up before the probe counts as stopped
_KEEP_REMOVED = 30 * 86400


class Ledger:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self.db = connect(plan.folder)

    def enrol(self, now: float) -> None:
        """At a start. One that is new, was not OK or has missed a run is due at once, and gets the time to run."""
        plan = self._plan
        with self._writing() as db:
            rows = db.execute("SELECT name, schedule, due, status FROM probes LEFT JOIN runs ON id = last")
            known = {row["name"]: row for row in rows}
            for name in known.keys() - plan.probes.keys():
                db.execute("DELETE FROM probes WHERE name = ?", (name,))
                db.execute("DELETE FROM watches WHERE source = 'probe' AND name = ?", (name,))
            for name, probe in plan.probes.items():
                row = known.get(name)
                goes_on = row and (row["schedule"], row["status"]) == (probe.schedule, Status.OK)
                self._expect(probe, known[name]["due"] if goes_on else now, now)
            gone = "probe NOT IN (SELECT name FROM probes) AND started < ?"
            db.execute(f"DELETE FROM runs WHERE {gone}", (now - _KEEP_REMOVED,))
            for channel in {"webhook", "command"} - {*(plan.alerts.channels if plan.alerts else ())}:
                db.execute("DELETE FROM alerts WHERE channel = ? AND delivered IS NULL", (channel,))
            db.execute("UPDATE alerts SET retry_at = 0 WHERE delivered IS NULL")

    def due(self) -> dict[str, float]:
        return dict(map(tuple, self.db.execute("SELECT name, due FROM probes")))

    def record(self, probe: Probe, result: Result, started: float, ended: float) -> None:
        alerts, due = self._plan.alerts, next_after(probe.schedule, ended)
        with self._writing() as db:
            query = "SELECT number, status FROM runs WHERE probe = ? ORDER BY number DESC LIMIT 1"
            count, previous = db.execute(query, (probe.name,)).fetchone() or (0, None)
            measures = json.dumps(
                [*map(astuple, result.performance)], separators=(",", ":"), ensure_ascii=False
            )
            row = (probe.name, count + 1, started, ended - started, result.status, result.summary, measures)
            run = db.execute("INSERT INTO runs VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)", (*row, result.details))
            db.execute(
                "DELETE FROM runs WHERE probe = ? AND number <= ?",
                (probe.name, count + 1 - probe.config.keep),
            )
            if alerts and outbox.note(db, alerts, "probe", probe.name, result, ended, alerts.confirm):
                due = min(due, ended + alerts.recheck)
            self._expect(probe, due, ended)
            db.execute(
                "UPDATE probes SET last = ?, since = CASE WHEN ? AND since THEN since ELSE ? END WHERE name = ?",
                (run.lastrowid, previous == result.status, started, probe.name),
            )

    def tell_of_stopped(self, now: float) -> None:
        alerts = self._plan.alerts
        if alerts and self.db.execute("SELECT 1 FROM probes WHERE deadline < ?", (now,)).fetchone():
            with self._writing() as db:
                for state in History(self._plan.folder).latest(now):
                    if state.stopped:
                        outbox.note(db, alerts, "probe", state.name, Result(state.status, state.summary), now)

    def _expect(self, probe: Probe, due: float, now: float) -> None:
        self.db.execute(
            "INSERT INTO probes (name, schedule, due, deadline) VALUES (?, ?, ?, ?) ON CONFLICT (name) DO UPDATE "
            "SET schedule = excluded.schedule, due = excluded.due, deadline = excluded.deadline",
            (probe.name, probe.schedule, due, max(due, now) + probe.timeout + _GRACE),
        )

    @contextlib.contextmanager
    def _writing(self) -> Iterator[sqlite3.Connection]:
        with self.db:
            self.db.execute("BEGIN IMMEDIATE")
            yield self.db
