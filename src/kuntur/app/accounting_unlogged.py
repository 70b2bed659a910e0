"""Jobs and pilots that ended before their roles kept usage logs. The roles' stores are read for them, once."""

import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from typing import TYPE_CHECKING

from kuntur.accounting import usage_log
from kuntur.accounting.formats import Formats
from kuntur.accounting.intake import Intake
from kuntur.app.layout import Layout
from kuntur.core.errors import BadInputError

if TYPE_CHECKING:
    from kuntur.gateway.job import Usage

_ROWS_AT_ONCE = 1000

Records = Iterator[Mapping[str, object]]


def take_unlogged(intake: Intake, formats: Formats, layout: Layout, logs_read: float) -> None:
    """After the logs, which know more. What has ended since they were read is in them by now."""
    ledger = intake.ledger
    for file, table, records in (
        (layout.gateway / "state/gateway.db", "jobs", _jobs),
        (layout.role("factory") / "factory.db", "pilots", _pilots),
    ):
        with intake.trying(file):
            if ledger.fact(fact := f"read {file.name}") or not file.exists():
                continue
            try:
                with closing(sqlite3.connect(f"{file.as_uri()}?mode=ro", uri=True)) as db:
                    db.row_factory = sqlite3.Row
                    (top,) = db.execute(f"SELECT coalesce(max(rowid), 0) FROM {table}").fetchone()
                    for low in range(0, top, _ROWS_AT_ONCE):
                        found = records(db, f"rowid > {low} AND rowid <= {low + _ROWS_AT_ONCE}", logs_read)
                        harvest = formats.usage("\n".join(map(usage_log.line, found)).encode())
                        harvest.jobs = [job for job in harvest.jobs if not ledger.has(job.id)]
                        harvest.aside = [each for each in harvest.aside if not ledger.has(each.job)]
                        if harvest.jobs or harvest.aside:
                            with ledger.transaction():
                                intake.take(harvest, str(file))
            except sqlite3.Error as error:
                raise BadInputError(str(error)) from None
            with ledger.transaction():
                ledger.note(fact, True)


def _jobs(db: sqlite3.Connection, condition: str, before: float) -> Records:
    from kuntur.gateway.store import select
    from kuntur.gateway.usage import usage_record

    for job in select(db, condition):
        if job.site and (job.usage.started or job.usage.walltime is not None) and job.entered < before:
            yield usage_record(job, _unscaled(job.usage), "", job.ended or job.entered)


def _unscaled(usage: "Usage") -> "Usage":
    """A callout may have multiplied the stored times by the node's strength. The start and the end tell by how much."""
    if not (usage.started and usage.ended and usage.walltime):
        return usage
    wall = usage.ended - usage.started
    user, system = (each and each * wall / usage.walltime for each in (usage.user_time, usage.system_time))
    return replace(usage, walltime=wall, user_time=user, system_time=system)


def _pilots(db: sqlite3.Connection, condition: str, before: float) -> Records:
    from kuntur.factory.ledger import pilot_in
    from kuntur.factory.timeline import usage

    rows = db.execute(f"SELECT * FROM pilots WHERE {condition} AND ended < ?", [before]).fetchall()
    return filter(None, map(usage, map(pilot_in, rows)))
