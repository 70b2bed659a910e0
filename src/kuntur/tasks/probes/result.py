"""What one run of a probe found."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum

_LONGEST_SUMMARY, _LONGEST_DETAILS, _MOST_MEASURES = 500, 4000, 50
_ESCAPE = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")


class Status(StrEnum):
    """From best to worst."""

    OK = "OK"
    UNKNOWN = "UNKNOWN"
    WARNING = "WARNING"
    CRITICAL = "CRITICAL"

    @property
    def badness(self) -> int:
        return list(Status).index(self)


@dataclass(frozen=True)
class Measure:
    """One item of performance data. The limits are Nagios's ranges, as the probe wrote them."""

    label: str
    value: float
    unit: str = ""
    warning: str = ""
    critical: str = ""
    least: float | None = None
    most: float | None = None


@dataclass(frozen=True)
class Result:
    status: Status
    summary: str
    details: str = ""
    performance: tuple[Measure, ...] = ()

    def tidied(self) -> "Result":
        """Bounded in size, and with nothing that steers a terminal."""
        summary = plain(" ".join(self.summary[: 10 * _LONGEST_SUMMARY].split()), _LONGEST_SUMMARY)
        details = plain(self.details.strip(), _LONGEST_DETAILS)
        return Result(self.status, summary, details, self.performance[:_MOST_MEASURES])


def plain(text: str, longest: int) -> str:
    kept = _ESCAPE.sub("", text[:longest])
    kept = "".join(char if char.isprintable() or char in "\n\t" else "\ufffd" for char in kept)
    return kept + "…" * (len(text) > longest)


def worst_of(results: Iterable[Result]) -> Result:
    """Among equals, the first."""
    ranked: Sequence[Result] = sorted(results, key=lambda result: -result.status.badness)
    if len(ranked) == 1:
        return ranked[0]
    first, bad = ranked[0], sum(result.status != Status.OK for result in ranked)
    more = f" (and {bad - 1:,} more)" if bad > 1 else ""
    details = "\n".join(f"{each.status}: {each.summary}\n{each.details}".strip() for each in ranked)
    measures = tuple(measure for result in ranked for measure in result.performance)
    return Result(first.status, first.summary + more, details, measures)
