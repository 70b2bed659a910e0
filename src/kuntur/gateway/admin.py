"""The gateway as its admin's commands see it: through its files, whether or not the service runs."""

import re
import sqlite3
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from kuntur.core.errors import BadInputError
from kuntur.gateway.job import Job
from kuntur.gateway.premises import GatewayPremises
from kuntur.gateway.store import open_database, select

UNFINISHED = ("ACCEPTED", "PREPARING", "SUBMITTING", "QUEUING", "HELD", "RUNNING", "KILLING", "FINISHING")
STATUSES = (*UNFINISHED, "FINISHED", "FAILED", "KILLED", "WIPED")


@dataclass(frozen=True)
class JobFacts:
    id: str
    status: str
    door: str
    reference: str | None
    name: str
    client: str
    vo: str
    account: str
    route: str | None
    queue: str | None
    batch_id: str | None
    accepted: float
    ended: float | None
    exit_code: int | None
    waits_for: str
    failure: str


def job_facts(job: Job) -> JobFacts:
    return JobFacts(
        id=job.id,
        status=job.status,
        door=job.door,
        reference=job.reference,
        name=job.description.name,
        client=job.identity.name,
        vo=job.identity.vo,
        account=job.account,
        route=job.placement.route if job.placement else None,
        queue=job.placement.queue if job.placement else None,
        batch_id=job.handle,
        accepted=job.accepted,
        ended=job.ended,
        exit_code=job.usage.exit_code,
        waits_for=job.waits_for,
        failure=job.failure,
    )


class Records:
    def __init__(self, premises: GatewayPremises) -> None:
        self._db: sqlite3.Connection = open_database(premises.database)

    def jobs(
        self,
        statuses: Sequence[str],
        client: str | None = None,
        most: int = -1,
        word: str = "",
        skip: int = 0,
    ) -> Iterator[Job]:
        """The newest first. `client` is a glob for the owner or the account; `word` is in those or the id."""
        conditions = [f"status IN ({', '.join('?' * len(statuses))})", "(owner GLOB ? OR account GLOB ?)"]
        conditions.append("instr(lower(id || ' ' || owner || ' ' || account), ?)")
        if set(statuses) <= set(UNFINISHED):
            conditions.append("expires IS NULL")
        query = f"{' AND '.join(conditions)} ORDER BY id DESC LIMIT ? OFFSET ?"
        return select(self._db, query, *statuses, client or "*", client or "*", word.lower(), most, skip)

    def find(self, name: str) -> Job:
        """By its id, its URL, its number in the gateway's schedd, or its name in the batch system."""
        word = name.strip().rstrip("/").rpartition("/")[2]
        lookups = [("id = ?", word.lower()), ("reference = ?", name)]
        if re.fullmatch(r"\d+\.\d+", word):
            lookups.append(("reference GLOB ? ORDER BY id DESC", f"*#{word}#*"))
        lookups.append(("job ->> 'handle' = ? ORDER BY id DESC", word))
        for condition, value in lookups:
            if job := next(select(self._db, f"{condition} LIMIT 1", value), None):
                return job
        raise BadInputError(f'the gateway has no record of a job "{name}"; see `kuntur gateway list --all`')

    def close(self) -> None:
        self._db.close()

    def unfinished(self) -> int:
        return int(self._db.execute("SELECT count(*) FROM jobs WHERE expires IS NULL").fetchall()[0][0])
