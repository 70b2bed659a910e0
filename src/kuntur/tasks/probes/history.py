"""Reading what the probes found. No daemon is asked, and the cost is that of the rows returned."""

import contextlib
import json
import sqlite3
import time
from dataclasses import dataclass
from pathlib import Path

from kuntur.tasks.probes.result import Measure, Status
from kuntur.tasks.probes.store import connect, store_in


@dataclass(frozen=True)
class Run:
    started: float
    seconds: float
    status: Status
    summary: str
    details: str
    performance: tuple[Measure, ...]


@dataclass(frozen=True)
class State:
    name: str
    status: Status  # UNKNOWN for one that has stopped running, or has yet to run
    summary: str
    since: float | None  # when it came to have that status
    stopped: bool
    schedule: str
    due: float
    last: Run | None


class History:
    """Each call opens the store afresh, so any thread may make it."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def latest(self, now: float | None = None) -> list[State]:
        rows = self._rows("SELECT * FROM probes LEFT JOIN runs ON runs.id = last ORDER BY name")
        return [_state(row, now or time.time()) for row in rows]

    def runs(self, name: str, limit: int = 100) -> list[Run]:
        """The newest first."""
        query = "SELECT * FROM runs WHERE probe = ? ORDER BY number DESC LIMIT ?"
        return [_run(row) for row in self._rows(query, name, limit)]

    def series(self, name: str, limit: int = 1000) -> dict[str, list[tuple[float, float]]]:
        """Performance data by label, as times and values, the oldest first."""
        query = "SELECT started, performance FROM runs WHERE probe = ? ORDER BY number DESC LIMIT ?"
        series: dict[str, list[tuple[float, float]]] = {}
        for started, performance in reversed(self._rows(query, name, limit)):
            for label, value, *_ in json.loads(performance):
                series.setdefault(label, []).append((started, value))
        return series

    def alerts(self, limit: int = 100) -> list[dict[str, object]]:
        """The newest first, once for each channel, with how its delivery went."""
        rows = self._rows("SELECT * FROM alerts ORDER BY id DESC LIMIT ?", limit)
        delivery = ("channel", "delivered", "attempts", "error")
        return [json.loads(row["alert"]) | {key: row[key] for key in delivery} for row in rows]

    def undelivered(self) -> list[tuple[str, int, str]]:
        """For each channel that fails: how many alerts wait, and the error."""
        query = "SELECT channel, count(*), max(error) AS why FROM alerts WHERE delivered IS NULL GROUP BY 1"
        return [tuple(row) for row in self._rows(f"{query} HAVING why != ''")]

    def _rows(self, query: str, *values: object) -> list[sqlite3.Row]:
        if not store_in(self._folder).exists():
            return []
        with contextlib.closing(connect(self._folder)) as db:
            return db.execute(query, values).fetchall()


def _run(row: sqlite3.Row) -> Run:
    measures = tuple(Measure(*each) for each in json.loads(row["performance"]))
    return Run(
        row["started"], row["seconds"], Status(row["status"]), row["summary"], row["details"], measures
    )


def _state(row: sqlite3.Row, now: float) -> State:
    last = _run(row) if row["status"] else None
    status, summary, since = (
        (last.status, last.summary, row["since"]) if last else (Status.UNKNOWN, "has yet to run", None)
    )
    if stopped := now > row["deadline"]:
        when = time.strftime("%Y-%m-%d %H:%M", time.localtime(last.started)) if last else ""
        past = f"its last run, at {when}, was {last.status}" if last else "it has never run"
        status, summary, since = Status.UNKNOWN, f"has stopped running; {past}", row["deadline"]
    return State(row["name"], status, summary, since, stopped, row["schedule"], row["due"], last)
