"""Loads over time. Older ones are kept as means over longer steps, so the file stops growing after 30 days."""

import contextlib
import sqlite3
from collections.abc import Mapping
from dataclasses import astuple, dataclass, fields
from pathlib import Path
from typing import Literal

from kuntur.core.store import open_store
from kuntur.web.picture import Load

Span = Literal["hour", "day", "week", "month"]
FINEST_STEP = 30
_DAY = 86400
_SPANS = {
    "hour": (3600, FINEST_STEP),
    "day": (_DAY, 600),
    "week": (7 * _DAY, 3600),
    "month": (30 * _DAY, 14400),
}
_NAMES = [field.name for field in fields(Load)]
_MIGRATIONS = [
    """
    CREATE TABLE sums (
        step INTEGER, entry TEXT, time INTEGER, samples INTEGER, waiting_jobs, running_jobs, wanted_pilots,
        queued_pilots, running_pilots, used_cores, idle_cores, gateway_waiting, gateway_running,
        PRIMARY KEY (step, entry, time)
    ) WITHOUT ROWID
    """
]
_ADD = f"""INSERT INTO sums (step, entry, time, samples, {", ".join(_NAMES)}) VALUES (?, ?, ?, 1{", ?" * len(_NAMES)})
    ON CONFLICT DO UPDATE SET samples = samples + 1, {", ".join(f"{n} = {n} + excluded.{n}" for n in _NAMES)}"""
# An entry with no load has no row, and is divided by the samples of the whole.
_MEANS = f"""SELECT whole.time, {", ".join(f"round(coalesce(own.{n}, 0) * 1.0 / whole.samples, 2)" for n in _NAMES)}
    FROM sums AS whole LEFT JOIN sums AS own ON (own.step, own.entry, own.time) = (whole.step, ?, whole.time)
    WHERE whole.step = ? AND whole.entry = '' AND whole.time >= ? ORDER BY whole.time"""


@dataclass(frozen=True)
class Series:
    since: float
    until: float
    step: int
    times: list[int]  # one is missing where the instance was down
    values: dict[str, list[float]]  # by the fields of Load


class History:
    def __init__(self, folder: Path) -> None:
        self._file = folder / "web.db"
        self._pruned = 0.0

    def _open(self) -> contextlib.closing[sqlite3.Connection]:
        db = open_store(self._file, _MIGRATIONS)
        db.execute("PRAGMA synchronous = NORMAL")
        return contextlib.closing(db)

    def add(self, now: float, whole: Load, entries: Mapping[str, Load]) -> None:
        loads = {"": whole} | {name: load for name, load in entries.items() if load != Load()}
        rows = [
            (step, name, int(now // step * step), *values)
            for name, values in zip(loads, map(astuple, loads.values()), strict=True)
            for _, step in _SPANS.values()
        ]
        with self._open() as db, db:
            db.executemany(_ADD, rows)
            if abs(now - self._pruned) > 600:
                self._pruned = now
                old = [(step, now - length - step) for length, step in _SPANS.values()]
                db.executemany("DELETE FROM sums WHERE step = ? AND time < ?", old)

    def series(self, span: Span, entry: str, now: float) -> Series:
        length, step = _SPANS[span]
        with self._open() as db:
            rows = db.execute(_MEANS, [entry, step, now - length]).fetchall()
        values = {name: [row[column] for row in rows] for column, name in enumerate(_NAMES, start=1)}
        since = (
            min(rows[0][0], now - length / 12) if rows else now - length
        )  # a young instance's fills the chart
        return Series(since, now, step, [row[0] for row in rows], values)
