"""The ledger: one row for each job, and each month's totals, always changed together."""

import contextlib
import json
import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import Any

from filelock import FileLock

from kuntur.accounting.config import AccountingConfig
from kuntur.accounting.job import ALLOCATION, Job, Traits
from kuntur.accounting.merge import merged, namesake
from kuntur.accounting.period import Period
from kuntur.accounting.schema import MIGRATIONS
from kuntur.accounting.strength import Score, Strength
from kuntur.core.errors import KunturError
from kuntur.core.store import open_store

FILE = "accounting.db"
OURS = f"kind = '{ALLOCATION}' AND site = ''"  # of traits: what is published
AT_ONCE = 20_000

_TRAITS = (*Traits._fields, *Score._fields)
_COLUMNS = ", ".join(Job._fields)
_ROW = f"({', '.join('?' * len(Job._fields))})"
_ROWS_IN_A_STATEMENT = 50  # it saves a third of the time of one for each
_TALLY = """
INSERT INTO totals
SELECT strftime('%Y-%m', end, 'unixepoch'), traits, :sign * count(*), :sign * sum(wall), :sign * sum(max(cpu, 0)),
    :sign * sum(wall * (cpu >= 0)), :sign * sum(validating), :sign * sum(working), :sign * sum(draining),
    min(number), max(:news, max(number))
FROM jobs WHERE {} GROUP BY traits, end / 86400
ON CONFLICT DO UPDATE SET jobs = jobs + excluded.jobs, wall = wall + excluded.wall, cpu = cpu + excluded.cpu,
    measured_wall = measured_wall + excluded.measured_wall, validating = validating + excluded.validating,
    working = working + excluded.working, draining = draining + excluded.draining,
    first = min(first, excluded.first), last = max(last, excluded.last)
"""
_AMONG = "IN (SELECT value FROM json_each(:some))"


class Ledger:
    def __init__(self, folder: Path, config: AccountingConfig) -> None:
        self.folder, self.config = folder, config
        try:
            with FileLock(folder / "opening", mode=0o600):  # the service and a command may both be the first
                self.db = open_store(folder / FILE, MIGRATIONS)
        except sqlite3.DatabaseError as error:
            raise KunturError(f"cannot open {folder / FILE}: {error}") from None
        self.db.row_factory = None
        self.db.execute("PRAGMA wal_autocheckpoint = 8000")
        self._strength = Strength(config)
        self._tallied = 0  # in a transaction, jobs above this number are not yet in the totals
        self._traits_id = lru_cache(maxsize=50_000)(self._find_traits)
        self._scored_id = lru_cache(maxsize=50_000)(self._score)
        self.traits = lru_cache(maxsize=50_000)(self._load_traits)

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        try:
            with self.db:
                self.db.execute("BEGIN IMMEDIATE")
                self._tallied = self.last_number
                yield
                self._tally("number > :some", self._tallied, +1)
        except BaseException as error:
            for cache in (self._traits_id, self._scored_id, self.traits):
                cache.cache_clear()
            if isinstance(error, sqlite3.OperationalError):
                raise KunturError(f"cannot write {self.folder / FILE}: {error}") from None
            raise

    def fact(self, name: str, otherwise: Any = None) -> Any:
        row = self.db.execute("SELECT value FROM facts WHERE name = ?", [name]).fetchone()
        return json.loads(row[0]) if row else otherwise

    def note(self, name: str, value: object) -> None:
        self.db.execute("REPLACE INTO facts VALUES (?, ?)", [name, json.dumps(value)])

    @property
    def last_number(self) -> int:
        return int(self.db.execute("SELECT coalesce(max(number), 0) FROM jobs").fetchone()[0])

    def has(self, job_id: str) -> bool:
        return bool(self.db.execute("SELECT 1 FROM jobs WHERE id = ?", [job_id]).fetchone())

    def numbers(self, period: Period) -> range:
        """The period's jobs are among these."""
        query = (
            "SELECT coalesce(min(first), 1), coalesce(max(last), 0) FROM totals WHERE month BETWEEN ? AND ?"
        )
        first, last = self.db.execute(query, period.months).fetchone()
        return range(first, last + 1)

    def add(self, jobs: Sequence[Job]) -> Counter[str]:
        """How many were new, changed a job, or were known. Within a transaction."""
        scored, listed = self._scored_id, self._strength.listed
        rows = [(job[0], scored(job[1], listed(job[2])), *job[2:]) for job in jobs]
        new = 0
        for some in (
            rows[at : at + _ROWS_IN_A_STATEMENT] for at in range(0, len(rows), _ROWS_IN_A_STATEMENT)
        ):
            insert = f"INSERT OR IGNORE INTO jobs ({_COLUMNS}) VALUES {', '.join([_ROW] * len(some))}"
            new += self.db.execute(insert, [*chain.from_iterable(some)]).rowcount
        changed, others = self._merge(jobs) if new < len(jobs) else (0, [])
        counts = Counter(new=new, changed=changed, known=len(jobs) - new - changed - len(others))
        counts.update(self.add(others) if others else {})
        return counts

    def _merge(self, jobs: Sequence[Job]) -> tuple[int, list[Job]]:
        """How many jobs changed, and the records that turn out to be of other jobs."""
        said: dict[str, set[Job]] = {}
        for job in jobs:
            said.setdefault(job.id, set()).add(job)
        changes, others = [], list[Job]()
        for number, old, score, records in self._stored(f"id {_AMONG}", some=json.dumps(list(said))):
            fresh = {job: namesake(job, old) for job in said[old.id] - records}
            others += filter(None, fresh.values())
            if all(fresh.values()):
                continue
            new = merged(records := records | {job for job, other in fresh.items() if not other})
            if (new.node, new.traits[-3:]) != (old.node, old.traits[-3:]):  # the past keeps its benchmark
                score = self._strength.score(new.traits, self._strength.listed(new.node))
            changes.append((number, old, new, score, records))
        return self._rewrite(changes), others

    def rescore(self, period: Period) -> int:
        """Gives the period's jobs the strength that the configuration gives now. Returns how many changed."""
        count, numbers, strength = 0, self.numbers(period), self._strength
        condition = "number >= :low AND number < :high AND end >= :since AND end < :until"
        for low in numbers[::AT_ONCE]:
            with self.transaction():
                high = min(low + AT_ONCE, numbers.stop)
                count += self._rewrite(
                    (number, job, job, score, records)
                    for number, job, old, records in self._stored(
                        condition, low=low, high=high, **vars(period)
                    )
                    if (score := strength.score(job.traits, strength.listed(job.node))) != old
                )
        return count

    def _stored(self, condition: str, **values: object) -> Iterator[tuple[int, Job, Score, set[Job]]]:
        query = (
            f"SELECT number, records, {_COLUMNS} FROM jobs LEFT JOIN histories USING (id) WHERE {condition}"
        )
        for number, records, name, traits_id, *rest in self.db.execute(query, values).fetchall():
            traits, score = self.traits(traits_id)
            job = Job(name, traits, *rest)
            said = (
                {Job(name, Traits(*each[0]), *each[1:]) for each in json.loads(records)} if records else {job}
            )
            yield number, job, score, said

    def _rewrite(self, changes: Iterable[tuple[int, Job, Job, Score, set[Job]]]) -> int:
        """A published job keeps its end, which is part of its key at the server. So it replaces itself there."""
        sent, top, numbers, rows = self.fact("sent jobs", 0), self.last_number, [], []
        remember = """INSERT INTO histories VALUES (?1, ?2, ?3)
            ON CONFLICT DO UPDATE SET records = ?2, sent_end = coalesce(sent_end, ?3) RETURNING sent_end"""
        for number, old, new, score, records in changes:
            is_out = number <= sent and old.traits.kind == ALLOCATION and not old.traits.site
            text = json.dumps(sorted(each[1:] for each in records))
            ((end,),) = self.db.execute(remember, [old.id, text, old.end if is_out else None]).fetchall()
            new = new._replace(start=min(new.start, end), end=end) if end else new
            row = (new.id, self._traits_id(new.traits, score), *new[2:])
            if (
                new != old
                or not self.db.execute("SELECT 1 FROM jobs WHERE id = ? AND traits = ?", row[:2]).fetchone()
            ):
                numbers.append(number)
                rows.append((top + len(numbers), *row))
        counted = [number for number in numbers if number <= self._tallied]
        self._tally(f"number {_AMONG}", json.dumps(counted), -1, news=top + 1)
        self.db.executemany(f"REPLACE INTO jobs VALUES (?, {', '.join('?' * len(Job._fields))})", rows)
        return len(rows)

    def _tally(self, condition: str, some: object, sign: int, news: int = 0) -> None:
        self.db.execute(_TALLY.format(condition), {"some": some, "sign": sign, "news": news})

    def _score(self, traits: Traits, listed: float) -> int:
        return self._traits_id(traits, self._strength.score(traits, listed))

    def _find_traits(self, traits: Traits, score: Score) -> int:
        names, marks, values = ", ".join(_TRAITS), ", ".join("?" * len(_TRAITS)), (*traits, *score)
        self.db.execute(f"INSERT OR IGNORE INTO traits ({names}) VALUES ({marks})", values)
        return int(
            self.db.execute(f"SELECT id FROM traits WHERE ({names}) = ({marks})", values).fetchone()[0]
        )

    def _load_traits(self, number: int) -> tuple[Traits, Score]:
        row = self.db.execute(f"SELECT {', '.join(_TRAITS)} FROM traits WHERE id = ?", [number]).fetchone()
        return Traits(*row[: len(Traits._fields)]), Score(*row[len(Traits._fields) :])
