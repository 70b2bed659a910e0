"""The gateway's jobs on disk. Changes are written together, so many jobs share one wait for the disk."""

import asyncio
import logging
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from weakref import WeakValueDictionary

from pydantic import TypeAdapter

from kuntur.accounting import usage_log
from kuntur.core.errors import KunturError
from kuntur.core.store import open_store
from kuntur.gateway.description import RefusalError
from kuntur.gateway.job import Job

log = logging.getLogger(__name__)

_MIGRATIONS = [
    """
    CREATE TABLE jobs (
        id TEXT PRIMARY KEY, owner TEXT NOT NULL, account TEXT NOT NULL, door TEXT NOT NULL, reference TEXT UNIQUE,
        status TEXT NOT NULL, cleaned INTEGER NOT NULL, expires REAL, job TEXT NOT NULL
    );
    CREATE INDEX jobs_of_owner ON jobs (owner, door, id, status) WHERE NOT cleaned;
    CREATE INDEX jobs_of_account ON jobs (account) WHERE status != 'WIPED';
    CREATE INDEX jobs_by_expiry ON jobs (expires);
    CREATE TABLE delegations (
        owner TEXT NOT NULL, name TEXT NOT NULL, proxy TEXT, token TEXT, next_key TEXT, expires REAL NOT NULL,
        PRIMARY KEY (owner, name)
    )
    """
]
_JOB = TypeAdapter(Job)
_AT_LEISURE = 0.1
_AFTER_FAILURE = 1


class StoreError(KunturError):
    """Nothing can be written, for example because the disk is full."""


def open_database(path: Path) -> sqlite3.Connection:
    db = open_store(path, _MIGRATIONS)
    db.execute("PRAGMA synchronous = FULL")
    db.execute("PRAGMA secure_delete = ON")  # it holds clients' credentials
    return db


def select(db: sqlite3.Connection, condition: str, *values: object) -> Iterator[Job]:
    for name, text in db.execute(f"SELECT id, job FROM jobs WHERE {condition}", values).fetchall():
        try:
            yield _JOB.validate_json(text)
        except ValueError as error:
            log.error("the record of job %s cannot be read, and is left as it is: %s", name, error)


def write(db: sqlite3.Connection, jobs: Iterable[Job]) -> dict[str, str]:
    """The jobs that hold what no record can, with the cause. They stop no other."""
    rows, faults = [], {}
    for job in jobs:
        try:
            rows.append(_row(job))
        except ValueError as error:
            faults[job.id] = f"the job holds text that cannot be recorded: {error}"
            log.error("job %s: %s", job.id, faults[job.id])
    update = "ON CONFLICT (id) DO UPDATE SET (status, cleaned, expires, job) = (?6, ?7, ?8, ?9)"
    with db:
        db.executemany(f"INSERT INTO jobs VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9) {update}", rows)
    return faults


class Store:
    def __init__(self, db: sqlite3.Connection) -> None:
        self.db = db
        self.trouble = ""
        self.usage_folder = Path(db.execute("PRAGMA database_list").fetchone()[2]).with_name(usage_log.FOLDER)
        self.usage: list[dict[str, object]] = []  # for accounting; it is written before the jobs
        self._unsaved: dict[str, Job] = {}
        # All who hold a job hold the same object, so that none writes an old copy over another's change.
        self._held: WeakValueDictionary[str, Job] = WeakValueDictionary()
        self._waiting: list[tuple[str, asyncio.Future[None]]] = []
        self._timer: asyncio.TimerHandle | None = None

    def note(self, job: Job) -> None:
        """Write it soon. Use this for a change that would be made again after a crash."""
        if not job.entered:
            return  # it is not accepted yet
        self._unsaved[job.id] = self._held[job.id] = job
        self._timer = self._timer or asyncio.get_running_loop().call_later(_AT_LEISURE, self.flush)

    async def save(self, job: Job) -> None:
        """Return once it is on disk."""
        loop = asyncio.get_running_loop()
        self._unsaved[job.id] = self._held[job.id] = job
        if not self._waiting:
            loop.call_soon(self.flush)
        self._waiting.append((job.id, written := loop.create_future()))
        await written

    def withdraw(self, job: Job) -> None:
        """A job that was refused is not to be written later."""
        self._unsaved.pop(job.id, None)
        self._held.pop(job.id, None)

    def flush(self) -> None:
        if self._timer:
            self._timer.cancel()
        waiting, self._waiting, self._timer = self._waiting, [], None
        try:
            usage_log.append(self.usage_folder, self.usage)
            self.usage.clear()
            faults = write(self.db, self._unsaved.values())
        except (sqlite3.Error, OSError) as error:
            self.trouble = f"the gateway cannot write its records to disk: {error}"
            self._timer = asyncio.get_running_loop().call_later(_AFTER_FAILURE, self.flush)
        else:
            self.trouble = ""
            self._unsaved.clear()
        for job_id, written in (each for each in waiting if not each[1].done()):
            if self.trouble:
                written.set_exception(StoreError(self.trouble))
            elif job_id in faults:
                written.set_exception(RefusalError(faults[job_id]))
            else:
                written.set_result(None)

    def _catch_up(self) -> None:
        if self._unsaved and not self.trouble:
            self.flush()

    def get(self, job_id: str) -> Job | None:
        return self._held.get(job_id) or next(iter(self._select("id = ?", job_id)), None)

    def _select(self, condition: str, *values: object) -> list[Job]:
        return [self._held.setdefault(job.id, job) for job in select(self.db, condition, *values)]

    def by_reference(self, reference: str) -> Job | None:
        row = self.db.execute("SELECT id FROM jobs WHERE reference = ?", (reference,)).fetchone()
        return self.get(row[0]) if row else None

    def statuses(self, owner: str, door: str, ids: Sequence[str] | None = None) -> dict[str, str]:
        """Of the jobs that this owner can see: all, or those among `ids`."""
        self._catch_up()
        query = "SELECT id, status FROM jobs WHERE owner = ? AND door = ? AND NOT cleaned"
        if ids is None:
            found = dict(self.db.execute(query, (owner, door)).fetchall())
        else:
            rows = (self.db.execute(f"{query} AND id = ?", (owner, door, each)).fetchone() for each in ids)
            found = dict(row for row in rows if row)
        return found | {job.id: job.status for job in self._unsaved.values() if job.id in found}

    def unfinished(self) -> list[Job]:
        return self._select("expires IS NULL ORDER BY id")

    def expired(self, now: float, most: int) -> list[Job]:
        self._catch_up()
        return self._select("expires <= ? ORDER BY expires LIMIT ?", now, most)

    def accounts_with_files(self) -> set[str]:
        return {
            row[0] for row in self.db.execute("SELECT DISTINCT account FROM jobs WHERE status != 'WIPED'")
        }

    def forget(self, ids: Sequence[str]) -> None:
        with self.db:
            self.db.executemany("DELETE FROM jobs WHERE id = ?", [(each,) for each in ids])


def _row(job: Job) -> tuple[object, ...]:
    facts = (
        job.id,
        job.identity.name,
        job.account,
        job.door,
        job.reference,
        job.status,
        job.cleaned,
        job.expires,
    )
    return (*facts, _JOB.dump_json(job, exclude_defaults=True).decode())
