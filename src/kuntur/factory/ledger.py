"""The factory's durable record of its pilots. Live ones are also held in memory."""

import sqlite3
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from contextlib import closing
from dataclasses import fields, replace
from pathlib import Path

from pydantic import TypeAdapter

from kuntur.accounting import usage_log
from kuntur.core.store import open_store
from kuntur.factory import health
from kuntur.factory.barred import Barred
from kuntur.factory.health import TrackRecord
from kuntur.factory.records import Failure, Phase, Pilot
from kuntur.factory.timeline import usage

_MIGRATIONS = [
    """
    CREATE TABLE pilots (
        id TEXT PRIMARY KEY, entry TEXT NOT NULL, vo TEXT NOT NULL, "group" TEXT NOT NULL, site TEXT NOT NULL,
        submitted REAL NOT NULL, warm INTEGER, phase TEXT NOT NULL, handle TEXT, cancelled INTEGER, started REAL,
        joined REAL, missing_since REAL, ended REAL, reason TEXT, host TEXT, used INTEGER, jobs INTEGER,
        core_seconds REAL, report_sequence INTEGER, farewell TEXT, failed INTEGER, drained INTEGER, log TEXT
    );
    CREATE INDEX pilots_by_end ON pilots (ended);
    CREATE TABLE entries (name TEXT PRIMARY KEY, track_record TEXT NOT NULL)
    """,
    """
    ALTER TABLE pilots ADD served TEXT NOT NULL DEFAULT '';
    ALTER TABLE pilots ADD account TEXT NOT NULL DEFAULT '';
    ALTER TABLE pilots ADD cpus INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE pilots ADD walltime INTEGER NOT NULL DEFAULT 0;
    ALTER TABLE pilots ADD arrived REAL;
    ALTER TABLE pilots ADD held_since REAL;
    ALTER TABLE pilots ADD first_job REAL;
    ALTER TABLE pilots ADD reported REAL;
    ALTER TABLE pilots ADD dismissal TEXT NOT NULL DEFAULT '';
    ALTER TABLE pilots ADD failure TEXT;
    CREATE INDEX pilots_with_logs ON pilots (ended, length(log), entry) WHERE log != '';
    CREATE TABLE barred (
        served TEXT, entry TEXT, host TEXT, until REAL NOT NULL, times INTEGER NOT NULL, reason TEXT NOT NULL,
        PRIMARY KEY (served, entry, host)
    )
    """,
    """
    ALTER TABLE pilots ADD cpu_seconds REAL NOT NULL DEFAULT 0;
    ALTER TABLE pilots ADD age REAL NOT NULL DEFAULT 0;
    ALTER TABLE pilots ADD validating REAL NOT NULL DEFAULT 0;
    ALTER TABLE pilots ADD draining REAL NOT NULL DEFAULT 0
    """,
    """
    CREATE INDEX pilots_by_age ON pilots (submitted);
    CREATE INDEX pilots_of_entry ON pilots (entry, submitted);
    CREATE INDEX live_pilots ON pilots (entry, phase, reason, ended) WHERE ended IS NULL
    """,
]
_COLUMNS = [f'"{field.name}"' for field in fields(Pilot)]
_SAVE = f"INSERT OR REPLACE INTO pilots ({', '.join(_COLUMNS)}) VALUES ({', '.join('?' * len(_COLUMNS))})"
_NEWS_FOR = 300
_PILOT = TypeAdapter(Pilot)
_TRACK_RECORD = TypeAdapter(TrackRecord)


class Ledger:
    def __init__(self, path: Path) -> None:
        self._db = open_ledger(path)
        self._usage = path.with_name(usage_log.FOLDER)
        self._live: dict[str, Pilot] = {}
        self.by_entry: defaultdict[str, dict[str, Pilot]] = defaultdict(dict)
        self.by_site: defaultdict[tuple[str, str], dict[str, Pilot]] = defaultdict(dict)  # and account
        self.totals: Counter[str] = Counter()  # by whom they serve
        self.barred = Barred(self._db)
        self.track_records: defaultdict[str, TrackRecord] = defaultdict(TrackRecord)
        self.changed: set[str] = set()  # entries; the reader clears it
        self._cut_short: defaultdict[str, dict[str, float]] = defaultdict(dict)
        for row in self._db.execute(
            "SELECT * FROM pilots WHERE ended IS NULL OR ended > ?", [time.time() - _NEWS_FOR]
        ):
            self._remember(pilot_in(row))
        self.track_records.update(track_records_in(self._db))

    def find(self, pilot_id: str) -> Pilot | None:
        if pilot_id in self._live:
            return self._live[pilot_id]
        row = self._db.execute("SELECT * FROM pilots WHERE id = ?", [pilot_id]).fetchone()
        return pilot_in(row) if row else None

    def cut_short(self, record: str, now: float) -> tuple[str, ...]:
        recent = {
            pilot: when for pilot, when in self._cut_short.pop(record, {}).items() if when > now - _NEWS_FOR
        }
        if recent:
            self._cut_short[record] = recent
        return tuple(recent)

    def entries_with_news(self) -> set[str]:
        """Those whose offers may change by the clock alone."""
        recent = {record.partition("@")[0] for record in self._cut_short}
        return recent | {name for name, pilots in self.by_entry.items() if pilots}

    def sites_with_lost_pilots(self, since: float) -> list[tuple[str, str]]:
        query = "SELECT DISTINCT site, account FROM pilots WHERE ended > ? AND phase = ? AND started IS NULL"
        return [(site, account) for site, account in self._db.execute(query, [since, Phase.LOST])]

    def is_live(self, pilot_id: str) -> bool:
        return pilot_id in self._live

    def live(self) -> list[Pilot]:
        return list(self._live.values())

    def add(self, pilots: list[Pilot]) -> None:
        self._commit(pilots, {})

    def change(self, changes: Iterable[tuple[Pilot, Pilot]], now: float) -> bool:
        """Pairs of before and after, in one transaction. Returns whether any differs."""
        pilots: list[Pilot] = []
        records: dict[str, TrackRecord] = {}
        for before, after in changes:
            if before is not after:
                pilots.append(after)
                record = records.get(after.record_name, self.track_records[after.record_name])
                if (changed := health.after_change(record, before, after, now)) is not record:
                    records[after.record_name] = changed
        if pilots:
            self._commit(pilots, records)
        return bool(pilots)

    def submission_failed(
        self, one: Pilot, absent: list[Pilot], reason: str, now: float, *, counts: bool = True
    ) -> None:
        """`one` is any of the batch, and `absent` those known not to have arrived."""
        failure = Failure.SUBMISSION if counts else None
        lost = [
            replace(pilot, phase=Phase.LOST, ended=now, reason=reason, failure=failure) for pilot in absent
        ]
        record = health.after_failure(self.track_records[one.record_name], reason, now, now)
        self._commit(lost, {one.record_name: record.counting(Failure.SUBMISSION)} if counts else {})

    def forgive(self) -> None:
        """Let every entry be tried at once, for its fault may have been mended."""
        self._commit(
            [],
            {
                name: TrackRecord(record.waits, counts=record.counts)
                for name, record in self.track_records.items()
            },
        )

    def prune(self, ended_before: float) -> None:
        with self._db:
            self._db.execute("DELETE FROM pilots WHERE ended < ?", [ended_before])
        self.barred.prune(time.time())
        usage_log.prune(self._usage, ended_before)

    def prune_logs(self, ended_before: Mapping[str, float], most_bytes: int) -> None:
        """By entry; and then the oldest, until the rest fit."""
        query = "SELECT rowid, entry, ended, length(log) FROM pilots WHERE log != '' AND ended > 0 ORDER BY ended DESC"
        old = []
        for row, entry, ended, size in self._db.execute(query).fetchall():
            if ended < ended_before.get(entry, 0) or (most_bytes := most_bytes - size) < 0:
                old.append((row,))
        with self._db:
            self._db.executemany("UPDATE pilots SET log = '' WHERE rowid = ?", old)

    def _commit(self, pilots: list[Pilot], records: dict[str, TrackRecord]) -> None:
        usage_log.append(self._usage, filter(None, map(usage, pilots)))
        with self._db:
            self._db.executemany(_SAVE, (tuple(vars(pilot).values()) for pilot in pilots))
            rows = [(name, _TRACK_RECORD.dump_json(record).decode()) for name, record in records.items()]
            self._db.executemany("INSERT OR REPLACE INTO entries VALUES (?, ?)", rows)
        self.track_records.update(records)
        self.changed.update(name.partition("@")[0] for name in records)
        for pilot in pilots:
            self._remember(pilot)

    def _remember(self, pilot: Pilot) -> None:
        self.changed.add(pilot.entry)
        if pilot.cut_short and pilot.ended:
            self._cut_short[pilot.record_name][pilot.id] = pilot.ended
        else:
            self._cut_short.get(pilot.record_name, {}).pop(pilot.id, None)
        self.totals[pilot.served] += pilot.live - (pilot.id in self._live)
        for index in self._live, self.by_entry[pilot.entry], self.by_site[pilot.site, pilot.account]:
            if pilot.live:
                index[pilot.id] = pilot
            else:
                index.pop(pilot.id, None)


def open_ledger(path: Path | None) -> sqlite3.Connection:
    return open_store(path, _MIGRATIONS)


def track_records_in(db: sqlite3.Connection) -> dict[str, TrackRecord]:
    rows = db.execute("SELECT name, track_record FROM entries")
    return {name: _TRACK_RECORD.validate_json(record) for name, record in rows}


def pilot_in(row: sqlite3.Row) -> Pilot:
    return _PILOT.validate_python(dict(row))


def count_pilots(path: Path) -> tuple[int, int]:
    """Queued and running, without loading them."""
    if not path.exists():
        return 0, 0
    query = "SELECT count(*), total(phase = ?) FROM pilots WHERE ended IS NULL"
    with closing(open_ledger(path)) as db:
        live, running = db.execute(query, [Phase.RUNNING]).fetchone()
    return live - int(running), int(running)
