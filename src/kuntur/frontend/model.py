"""What the planner is given, and what it decides."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from kuntur.condor.ads import Ad
from kuntur.core.messages import Offer, Size


class Shape(NamedTuple):
    """Waiting jobs that are alike in every attribute that matching reads."""

    ad: Ad
    jobs: int
    example: str = ""  # the id of one of them
    since: float | None = None  # when jobs of this shape were first seen waiting, with no break since


class Slot(NamedTuple):
    """The partitionable slot of one running pilot."""

    pilot: str
    entry: str
    group: str
    free: Size
    accepts_until: float
    runs_until: float
    busy: bool  # whether it runs any job
    ad: Ad


@dataclass(frozen=True)
class Snapshot:
    now: float
    offers: Sequence[Offer]
    shapes: Sequence[Shape]
    slots: Sequence[Slot] = ()
    learned: Mapping[str, Sequence[Ad]] = field(default_factory=dict)  # by entry: past pilots' unused slots
    unknown: Sequence[str] = ()  # schedds and collectors that did not answer; while any, nothing is cancelled


@dataclass(frozen=True)
class Decision:
    """For one group at one entry. The fields shared with a Request mean the same."""

    entry: str
    group: str
    wanted: int  # further pilots needed to start all waiting jobs at once, within limits, counting scouts
    pressure: int
    max_pilots: int
    keep_queued: int | None
    warm: int
    reason: str


@dataclass(frozen=True)
class Unmatched:
    """Waiting jobs that no entry can run."""

    jobs: int
    reason: str
    example: str = ""


@dataclass(frozen=True)
class EntryPlan:
    """An entry's decisions, summed over the groups."""

    name: str
    wanted: int
    pressure: int
    reason: str


@dataclass(frozen=True)
class Plan:
    entries: Sequence[EntryPlan]  # one for each offer
    decisions: Sequence[Decision]  # one for each entry and group that has or needs pilots
    unmatched: Sequence[Unmatched]
