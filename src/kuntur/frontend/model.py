"""What the planner is given, and what it decides."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from kuntur.condor.ads import Ad
from kuntur.core.messages import Offer, Size

STEP = 30  # seconds of a Trend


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


class Load(NamedTuple):
    """A group's jobs that need no GPU, at one moment."""

    cores: int  # of those running, and those waiting that can run somewhere
    shape: Shape | None  # the one with the most cores waiting, less its jobs


class Trend(NamedTuple):
    """A group's recent loads."""

    changes: Sequence[int]  # in cores, over each STEP until now
    shapes: Sequence[Shape]  # of the jobs that came last


@dataclass(frozen=True)
class Snapshot:
    now: float
    offers: Sequence[Offer]
    shapes: Sequence[Shape]
    slots: Sequence[Slot] = ()
    learned: Mapping[str, Sequence[Ad]] = field(default_factory=dict)  # by entry: past pilots' unused slots
    unknown: Sequence[str] = ()  # schedds and collectors that did not answer; while any, nothing is cancelled
    trends: Mapping[str, Trend] = field(default_factory=dict)  # by group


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
    wants_turn: bool = False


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
    loads: Mapping[str, Load] = field(default_factory=dict)  # by group, for the History
