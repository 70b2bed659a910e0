"""A month's summary and sync records. The server replaces each by its key, so each holds the month's whole total."""

import re
from dataclasses import dataclass

from kuntur.accounting.apel import END, Apel, lines
from kuntur.accounting.ledger import OURS, Ledger
from kuntur.accounting.period import Period

_AMOUNT = re.compile(r"^((?:\w+Duration|NumberOfJobs): (?:\{\w+: )?)\d+", re.MULTILINE)
_SUMS = f"""
SELECT traits, count(*), sum(wall), sum(max(cpu, 0)), min(end), max(end) FROM jobs
WHERE number >= ? AND number < ? AND end >= ? AND end < ? AND traits IN (SELECT id FROM traits WHERE {OURS})
GROUP BY traits
"""


@dataclass
class _Total:
    jobs: int = 0
    wall: int = 0
    cpu: int = 0
    normalised_wall: float = 0
    normalised_cpu: float = 0
    first: int = 0
    last: int = 0


def summaries(ledger: Ledger, apel: Apel, form: str, month: str, since: int) -> dict[str, str]:
    """Each record by its key."""
    totals: dict[str, _Total] = {}
    period = Period.of(month).starting(since)
    numbers = ledger.numbers(period)
    rows = ledger.db.execute(_SUMS, [numbers.start, numbers.stop, period.since, period.until]).fetchall()
    for traits_id, jobs, wall, cpu, first, last in rows:
        traits, score = ledger.traits(traits_id)
        total = totals.setdefault(apel.key(form, month, traits, score), _Total(first=first))
        total.jobs += jobs
        total.wall += wall
        total.cpu += cpu
        total.normalised_wall += wall * score.level
        total.normalised_cpu += cpu * score.level
        total.first, total.last = min(total.first, first), max(total.last, last)
    benchmark = ledger.config.benchmark.type
    return {key: _record(apel, form, key, total, benchmark) for key, total in totals.items()}


def withdrawal(message: str) -> str:
    """For a message of one record. The server cannot delete a row, but takes one with no jobs in its place."""
    return _AMOUNT.sub(r"\g<1>0", message.partition("\n")[2])


def _record(apel: Apel, form: str, key: str, total: _Total, benchmark: str) -> str:
    fields: dict[str, object] = {"NumberOfJobs": total.jobs}
    if form != "sync":
        fields |= {"EarliestEndTime": total.first, "LatestEndTime": total.last}
        fields |= {"WallDuration": total.wall, "CpuDuration": total.cpu}
    if form == "normalised":  # HS06 and HEPscore23 are one to one
        fields["NormalisedWallDuration"] = apel.scored(benchmark, round(total.normalised_wall))
        fields["NormalisedCpuDuration"] = apel.scored(benchmark, round(total.normalised_cpu))
    return key + lines(fields) + END
