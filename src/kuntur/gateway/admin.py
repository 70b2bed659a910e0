"""The gateway as its admin's commands see it: through its files, whether or not the service runs."""

import re
import sqlite3
from collections.abc import Iterator, Sequence

from kuntur.core.errors import BadInputError
from kuntur.gateway.job import Job
from kuntur.gateway.premises import GatewayPremises
from kuntur.gateway.store import open_database, select

UNFINISHED = ("ACCEPTED", "PREPARING", "SUBMITTING", "QUEUING", "HELD", "RUNNING", "KILLING", "FINISHING")
STATUSES = (*UNFINISHED, "FINISHED", "FAILED", "KILLED", "WIPED")


class Records:
    def __init__(self, premises: GatewayPremises) -> None:
        self._db: sqlite3.Connection = open_database(premises.database)

    def jobs(self, statuses: Sequence[str], client: str | None = None, most: int = -1) -> Iterator[Job]:
        """The newest first. `client` is a glob for the owner's name or the account."""
        conditions = [f"status IN ({', '.join('?' * len(statuses))})", "(owner GLOB ? OR account GLOB ?)"]
        if set(statuses) <= set(UNFINISHED):
            conditions.append("expires IS NULL")
        query = f"{' AND '.join(conditions)} ORDER BY id DESC LIMIT ?"
        return select(self._db, query, *statuses, client or "*", client or "*", most)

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

    def unfinished(self) -> int:
        return int(self._db.execute("SELECT count(*) FROM jobs WHERE expires IS NULL").fetchall()[0][0])
