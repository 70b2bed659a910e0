"""Reading the ledger for people. Nothing is loaded that is not shown."""

import contextlib
import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from kuntur.factory.barred import Barred
from kuntur.factory.health import TrackRecord
from kuntur.factory.ledger import open_ledger, pilot_in, track_records_in
from kuntur.factory.records import LIVE, Pilot


class Tally(NamedTuple):
    queued: int = 0
    running: int = 0
    reason: str = ""  # why one of them waits


class Census:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        self.barred = Barred(db)

    def tallies(self) -> dict[str, Tally]:
        """Of the entries that have live pilots."""
        query = """SELECT entry, sum(phase != 'running'), sum(phase = 'running'), max(reason)
            FROM pilots INDEXED BY live_pilots WHERE ended IS NULL GROUP BY entry"""
        return {entry: Tally(*rest) for entry, *rest in self._db.execute(query)}

    def track_records(self) -> defaultdict[str, list[TrackRecord]]:
        """By entry; it has one for each VO."""
        records = defaultdict(list)
        for key, record in track_records_in(self._db).items():
            records[key.partition("@")[0]].append(record)
        return records

    def find(self, pilot_id: str) -> Pilot | None:
        return next(iter(self._select("id = ?", pilot_id)), None)

    def last_ended(self, count: int) -> list[Pilot]:
        return self._select("ended IS NOT NULL ORDER BY ended DESC LIMIT ?", count)

    def newest(
        self, most: int, *, entry: str = "*", vo: str = "*", phase: str = "", word: str = "", skip: int = 0
    ) -> list[Pilot]:
        """`entry` and `vo` are globs. `word` is a part of the id, the entry, the VO, the node or the batch id."""
        tests = {
            "entry GLOB ?" if set(entry) & set("*?[") else "entry = ?": entry.strip("*") and entry,
            "vo GLOB ?": vo.strip("*") and vo,
            f"phase = ?{' AND +ended IS NULL' * (phase in LIVE)}": phase,
            "instr(lower(id || ' ' || entry || ' ' || vo || ' ' || host || ' ' || handle), ?)": word.lower(),
        }
        used = {test: value for test, value in tests.items() if value}
        condition = f"{' AND '.join(used) or 'true'} ORDER BY submitted DESC, rowid DESC LIMIT ? OFFSET ?"
        return self._select(condition, *used.values(), most, skip)

    def _select(self, condition: str, *values: object) -> list[Pilot]:
        return [pilot_in(row) for row in self._db.execute(f"SELECT * FROM pilots WHERE {condition}", values)]


@contextlib.contextmanager
def census_of(ledger: Path) -> Iterator[Census]:
    """Where no factory has run, it is empty."""
    with contextlib.closing(open_ledger(ledger if ledger.exists() else None)) as db:
        yield Census(db)
