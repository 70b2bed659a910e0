"""The nodes that get no more of a VO's jobs. They are remembered across pilots and restarts."""

import sqlite3
from typing import NamedTuple

_LONGEST = 30 * 86400


class Bar(NamedTuple):
    served: str
    entry: str
    host: str
    until: float
    times: int
    reason: str


class Barred:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def reason(self, served: str, entry: str, host: str, now: float) -> str:
        bar = self._find(served, entry, host)
        return bar.reason if bar and bar.until > now else ""

    def add(self, served: str, entry: str, host: str, reason: str, first_time: int, now: float) -> None:
        earlier = self._find(served, entry, host)
        times = earlier.times if earlier and earlier.until > now - _LONGEST else 0
        until = now + max(min(first_time << min(times, 30), _LONGEST), first_time)
        with self._db:
            bar = Bar(served, entry, host, until, times + 1, reason)
            self._db.execute("INSERT OR REPLACE INTO barred VALUES (?, ?, ?, ?, ?, ?)", bar)

    def listing(self, now: float) -> list[Bar]:
        return [Bar(*row) for row in self._db.execute("SELECT * FROM barred WHERE until > ?", [now])]

    def pardon(self, host: str) -> int:
        with self._db:
            return self._db.execute("DELETE FROM barred WHERE lower(host) = lower(?)", [host]).rowcount

    def lift(self, served: str, entry: str, host: str) -> None:
        with self._db:
            self._db.execute(
                "DELETE FROM barred WHERE (served, entry, host) = (?, ?, ?)", [served, entry, host]
            )

    def prune(self, now: float) -> None:
        """Those too old to lengthen the next."""
        with self._db:
            self._db.execute("DELETE FROM barred WHERE until < ?", [now - _LONGEST])

    def _find(self, *key: str) -> Bar | None:
        row = self._db.execute("SELECT * FROM barred WHERE (served, entry, host) = (?, ?, ?)", key).fetchone()
        return Bar(*row) if row else None
