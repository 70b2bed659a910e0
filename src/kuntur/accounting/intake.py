"""One round of taking records in, and the records that it sets aside."""

import contextlib
import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from kuntur.accounting.formats import Formats
from kuntur.accounting.job import Aside, Harvest, Source
from kuntur.accounting.ledger import Ledger
from kuntur.core.commands import CommandError
from kuntur.core.errors import BadInputError

_MENDED = """
UPDATE aside SET open = 0 WHERE open AND (
    source = (SELECT source FROM jobs JOIN traits ON traits.id = jobs.traits WHERE jobs.id = job)
    OR source IN (SELECT json_extract(value, '$[0][0]') FROM histories, json_each(records) WHERE histories.id = job)
)
"""


class Kept(NamedTuple):
    id: str
    source: str
    job: str
    reason: str
    origin: str
    text: str


def set_aside(ledger: Ledger, ids: Sequence[str] = ()) -> Iterator[Kept]:
    """All, or those with these ids: their own, or their jobs'."""
    query = """SELECT id, source, job, reason, origin, text FROM aside WHERE open AND id > ?2
        AND (?1 = '[]' OR id IN (SELECT value FROM json_each(?1)) OR job IN (SELECT value FROM json_each(?1)))
        ORDER BY id LIMIT 1000"""
    missing, last = set(ids), ""
    while rows := ledger.db.execute(query, [json.dumps(ids), last]).fetchall():
        missing -= {name for row in rows for name in (row[0], row[2])}
        if missing and len(rows) < 1000:
            break
        last = rows[-1][0]
        yield from (Kept(name, Source(source).name.lower(), *rest) for name, source, *rest in rows)
    if missing:
        raise BadInputError(f"no record {min(missing)} is set aside; `kuntur accounting aside` lists them")


def with_values(text: str, settings: Sequence[str]) -> str:
    """Each is NAME=VALUE. With no value, the name goes."""
    for setting in settings:
        if not (found := re.fullmatch(r"\s*(\w+)\s*=(.*)", setting)):
            raise BadInputError(f'"{setting}" must have the form NAME=VALUE')
        text = re.sub(rf"(?im)^\s*{found[1]}\s*=.*\n?", "", text).rstrip("\n") + "\n"
        text += f"{found[1]} = {found[2].strip()}\n" * bool(found[2].strip())
    return text


class Intake:
    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self.counts = Counter(new=0, changed=0, known=0, set_aside=0)
        self.skipped: Counter[str] = Counter()
        self.notes: list[str] = []
        self.failures: list[str] = []
        self.exit_status = 0

    @contextlib.contextmanager
    def trying(self, source: object, matters: bool = True) -> Iterator[None]:
        """A source that cannot be read stops no other. A folder may hold files of other kinds."""
        try:
            yield
        except (OSError, BadInputError, CommandError) as error:
            text = f"{source}: {getattr(error, 'strerror', None) or error}".encode(errors="replace").decode()
            if not matters and isinstance(error, BadInputError | FileNotFoundError):
                self.notes.append(text)
            else:
                self.failures.append(text)
                self.exit_status = max(self.exit_status, getattr(error, "exit_status", 2))

    def take(self, harvest: Harvest, origin: str) -> None:
        """Within a transaction. A record that was once set aside, and then mended or dropped, stays so."""
        self.counts.update(self.ledger.add(harvest.jobs))
        self.skipped += harvest.skipped
        insert = (
            "INSERT OR IGNORE INTO aside (id, source, job, reason, text, origin) VALUES (?, ?, ?, ?, ?, ?)"
        )
        for record in harvest.aside:
            added = self.ledger.db.execute(
                insert, [record.id, *record, origin.encode(errors="replace").decode()]
            )
            self.counts["set_aside" if added.rowcount else "known"] += 1

    def mend(self, formats: Formats, kept: Kept, text: str) -> list[Aside]:
        """Within a transaction. Returns what is still wrong."""
        harvest = formats.again(Source[kept.source.upper()], text)
        if not (harvest.jobs or harvest.aside or harvest.skipped):
            raise BadInputError(f"nothing is left of {kept.id}; --drop is for a record that is not to count")
        wrong, harvest.aside = harvest.aside, harvest.aside[1:]
        self.take(harvest, kept.origin)
        if wrong:
            row = [wrong[0].job or kept.job, wrong[0].reason, wrong[0].text, kept.id]
            self.ledger.db.execute("UPDATE aside SET job = ?, reason = ?, text = ? WHERE id = ?", row)
        else:
            self.drop(kept)
        return wrong

    def drop(self, kept: Kept) -> None:
        self.ledger.db.execute("UPDATE aside SET open = 0 WHERE id = ?", [kept.id])

    def review(self, formats: Formats) -> None:
        """What was set aside may have been mended since: in the configuration, or in its source."""
        settings = formats.config.model_dump(mode="json", include={"vos", "timezone"})
        with self.ledger.transaction():
            if self.ledger.fact("reviewed with") != settings:
                for kept in set_aside(self.ledger):
                    if kept.job:
                        self.mend(formats, kept, kept.text)
                self.ledger.note("reviewed with", settings)
            self.ledger.db.execute(_MENDED)
