"""Spans of whole days, in UTC. A job belongs to the day and the month in which it ended."""

import re
import time
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Self

from kuntur.core.errors import BadInputError

_FAR = 253_370_764_800  # the year 9999


@dataclass(frozen=True)
class Period:
    since: int = 0
    until: int = _FAR  # the first second that is not in it

    @classmethod
    def between(cls, first: str | None, last: str | None) -> Self:
        """Each is a month or a day, and is included."""
        period = cls(_bounds(first)[0] if first else 0, _bounds(last)[1] if last else _FAR)
        if period.since >= period.until:
            raise BadInputError(f"{last} is before {first}")
        return period

    @classmethod
    def of(cls, month: str) -> Self:
        return cls(*_bounds(month))

    @property
    def months(self) -> tuple[str, str]:
        """The first and the last."""
        return month_of(self.since), month_of(self.until - 1)

    @property
    def is_whole_months(self) -> bool:
        return all(time.gmtime(moment).tm_mday == 1 for moment in (self.since, self.until))

    def starting(self, moment: int) -> "Period":
        """The part from then on."""
        return Period(max(self.since, moment), self.until)


def month_of(moment: int) -> str:
    return time.strftime("%Y-%m", time.gmtime(moment))


def _bounds(text: str) -> tuple[int, int]:
    found = re.fullmatch(r"([12]\d{3})-(\d\d?)(?:-(\d\d?))?", text.strip())
    try:
        if not found:
            raise ValueError
        start = datetime(int(found[1]), int(found[2]), int(found[3] or 1), tzinfo=UTC)
    except ValueError:
        raise BadInputError(f'"{text}" is no month or day; write 2026-03 or 2026-03-15') from None
    end = start + timedelta(1) if found[3] else (start + timedelta(31)).replace(day=1)
    return int(start.timestamp()), int(end.timestamp())
