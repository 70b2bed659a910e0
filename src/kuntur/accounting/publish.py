"""What is to be published, and where that would make APEL's server count twice."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import chain, groupby

from kuntur.accounting.apel import END, Apel
from kuntur.accounting.job import ALLOCATION
from kuntur.accounting.ledger import OURS, Ledger
from kuntur.accounting.period import Period
from kuntur.accounting.spool import Spool
from kuntur.accounting.summaries import summaries, withdrawal
from kuntur.core.commands import output_of
from kuntur.core.units import plural

_MESSAGES_AT_ONCE = 20
_OWN_LINES = (
    "LocalJobId: %s\nStartTime: %d\nEndTime: %d\nWallDuration: %d\nCpuDuration: %d\nMemoryReal: %d\n"
    "MemoryVirtual: %d\n%s"
)
_JOBS = f"""
SELECT number, traits, printf('{_OWN_LINES}', id, start, end, wall, max(cpu, 0), memory, virtual_memory, '{END}')
FROM jobs WHERE number > ? AND number <= ? AND end >= ? AND end < ? ORDER BY number LIMIT ?
"""
# The server cannot delete a job that turned out to be a payload, but takes one of no time in its place.
_WITHDRAWN = f"""
SELECT traits, printf('{_OWN_LINES}', id, start, end, 0, 0, 0, 0, '{END}') FROM jobs CROSS JOIN histories USING (id)
WHERE number > ? AND number <= ? AND sent_end >= ? AND sent_end < ?
    AND +traits IN (SELECT id FROM traits WHERE NOT ({OURS}))
"""
_MONTHS = f"""
SELECT DISTINCT month FROM totals JOIN traits ON id = traits
WHERE month BETWEEN ? AND ? AND last > ? AND {OURS} ORDER BY month
"""
_RESENT = """
SELECT DISTINCT strftime('%Y-%m', end, 'unixepoch') FROM jobs JOIN histories USING (id)
WHERE number > ? AND sent_end >= ?
"""


@dataclass
class Published:
    messages: int = 0
    records: int = 0
    counted_twice: list[str] = field(default_factory=list)  # if any, and without force, nothing was written
    notes: list[str] = field(default_factory=list)


class Publisher:
    """What is new since the last time; and with `again`, that period once more."""

    def __init__(self, ledger: Ledger, again: Period | None = None) -> None:
        self._ledger, self._config, self._again = ledger, ledger.config, again
        self._apel = Apel(self._config)
        self._shared = lru_cache(maxsize=20_000)(self._lines_of)
        self._start = self._config.first_moment
        if again and not again.since:
            self._again = again.starting(self._start)

    def publish(self, *, force: bool = False, dry: bool = False) -> Published:
        result = Published(
            counted_twice=[text for form in self._config.messages for text in self._doubts(form)]
        )
        if result.counted_twice and not (force or dry):
            return result
        spool, top = Spool(self._ledger, dry=dry), self._ledger.last_number
        for form in self._config.messages:
            if form == "jobs":
                self._jobs(spool, top)
            else:
                result.notes += self._summaries(spool, form, top)
        return replace(result, messages=spool.messages, records=spool.records)

    def _repeated(self, form: str) -> list[Period]:
        """Jobs that the cursor has passed and that are to go now: also those before an earlier publish_from."""
        began = self._ledger.fact(f"{form} from", self._start)
        return [*[Period(self._start, began)] * (self._start < began), *filter(None, [self._again])]

    def _months(self, period: Period, above: int = 0) -> list[str]:
        return [month for (month,) in self._ledger.db.execute(_MONTHS, [*period.months, above])]

    def _due(self, form: str) -> list[str]:
        months = self._months(Period(self._start), self._ledger.fact(f"sent {form}", 0))
        return sorted(
            {*months, *(month for period in self._repeated(form) for month in self._months(period))}
        )

    def _doubts(self, form: str) -> Iterator[str]:
        if form == "sync":
            return
        db, site, again = self._ledger.db, self._config.site, self._again
        if again and again.since < self._start and self._months(Period(again.since, self._start)):
            yield f"an earlier client may have sent jobs from before {self._config.publish_from} under other ids"
        resent = {month for (month,) in db.execute(_RESENT, [self._ledger.fact("sent jobs", 0), self._start])}
        resent |= set(self._months(again) if again else ())
        for month in self._due(form):
            before = db.execute("SELECT form, site FROM published WHERE month = ?", [month]).fetchall()
            for was, where in before:
                if was != form and not any(each == form for each, _ in before):
                    yield f"{month} was published as {was}, which {form} do not replace"
                elif was == form == "jobs" and where != site and month in resent:
                    yield f"{month} was published for the site {where}, and {site} is another key"

    def _mark(self, form: str, months: list[str]) -> None:
        rows = [(month, form, self._config.site) for month in months if form != "sync"]
        self._ledger.db.executemany("INSERT OR IGNORE INTO published VALUES (?, ?, ?)", rows)

    def _jobs(self, spool: Spool, top: int) -> None:
        ledger, sent = self._ledger, self._ledger.fact("sent jobs", 0)
        with spool.transaction():
            self._mark("jobs", self._due("jobs"))
        for period in self._repeated("jobs"):
            numbers = ledger.numbers(period)
            # What is new goes below, unless it is from before publish_from.
            self._send(spool, period, numbers.start - 1, min(numbers.stop, sent))
            self._send(spool, Period(period.since, min(period.until, self._start)), sent, numbers.stop)
        with spool.transaction():
            ledger.note("jobs from", self._start)
        self._send(spool, Period(self._start), sent, top, moves_cursor=True)

    def _send(self, spool: Spool, period: Period, after: int, top: int, moves_cursor: bool = False) -> None:
        limit = min(self._config.max_records * _MESSAGES_AT_ONCE, 20_000)
        while after < top and period.since < period.until:
            with spool.transaction():
                rows = self._ledger.db.execute(
                    _JOBS, [after, top, period.since, period.until, limit]
                ).fetchall()
                before, after = after, rows[-1][0] if len(rows) == limit else top
                records = (shared + own for _, traits, own in rows if (shared := self._shared(traits)))
                gone = self._ledger.db.execute(
                    _WITHDRAWN, [before, after, period.since, period.until]
                ).fetchall()
                zeroes = (self._apel.job(*self._ledger.traits(traits)) + own for traits, own in gone)
                spool.write(self._apel.header("jobs"), chain(records, zeroes))
                if moves_cursor:
                    self._ledger.note("sent jobs", after)

    def _lines_of(self, traits_id: int) -> str:
        """Empty for what is not this site's allocation."""
        traits, score = self._ledger.traits(traits_id)
        return self._apel.job(traits, score) if traits.kind == ALLOCATION and not traits.site else ""

    def _summaries(self, spool: Spool, form: str, top: int) -> Iterator[str]:
        ledger, apel, again = self._ledger, self._apel, self._again
        repeated = self._months(again) if again else []
        for month in self._due(form):
            # A month that was once sent from earlier on must not shrink.
            since = ledger.fact(f"{form} {month} from", self._start)
            since = min(since, self._start, again.since if again and month in repeated else since)
            since = 0 if Period.of(month).until <= self._start else since
            query = "SELECT key, text FROM summaries WHERE form = ? AND month = ?"
            old = dict(ledger.db.execute(query, [form, month]))
            new = summaries(ledger, apel, form, month, since)
            gone = [key for key in old if key not in new]
            header = apel.header(form)
            with spool.transaction():
                for was, texts in groupby((old[key] for key in gone), lambda text: text.partition("\n")[0]):
                    spool.write(f"{was}\n", map(withdrawal, texts))
                changed = [
                    text
                    for key, text in new.items()
                    if gone or month in repeated or old.get(key) != header + text
                ]
                spool.write(header, changed)
                ledger.db.execute("DELETE FROM summaries WHERE form = ? AND month = ?", [form, month])
                rows = [(form, month, key, header + text) for key, text in new.items()]
                ledger.db.executemany("INSERT INTO summaries VALUES (?, ?, ?, ?)", rows)
                ledger.note(f"{form} {month} from", since)
                self._mark(form, [month] * bool(new))
            if gone:
                yield (
                    f"{month}: the key of {plural(len(gone), 'record')} has changed, which the server would count "
                    "twice; records of no jobs go first, to replace the old ones"
                )
        with spool.transaction():
            ledger.note(f"sent {form}", top)
            ledger.note(f"{form} from", self._start)


def send(ledger: Ledger) -> None:
    if ledger.config.send:
        output_of(ledger.config.send, timeout=ledger.config.timeout)
