"""What a simulation is given: modelled sites, and jobs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from kuntur.condor.ads import Ad
from kuntur.core.messages import Offer
from kuntur.frontend.config import FrontendConfig


class Outage(NamedTuple):
    """In a `downtime` or a `crash` pilots are lost and none starts; only a downtime is announced.

    At a `broken` site pilots start, and fail before they join the pool.
    """

    kind: Literal["downtime", "crash", "broken"]
    start: float
    end: float


@dataclass(frozen=True)
class Site:
    """An entry, and all that the planner cannot see of the site behind it. Times are in seconds."""

    offer: Offer
    capacity: int  # pilots that it runs at once
    queue_wait: float = 0  # the median while it has room
    startup: float = 2  # from a pilot's start until it joins the pool
    preemptions: float = 0  # for each pilot and hour
    failing: float = 0  # the fraction of pilots that fail before they join
    outages: tuple[Outage, ...] = ()

    def outage(self, now: float) -> str:
        return next((kind for kind, start, end in self.outages if start <= now < end), "")


class Job(NamedTuple):
    submitted: float
    shape: int  # an index into the scenario's ads
    duration: float


@dataclass(frozen=True)
class Scenario:
    name: str
    ads: Sequence[Ad]
    jobs: Sequence[Job]  # in order of submission
    sites: Sequence[Site]
    config: FrontendConfig
    cycle: float = 30  # seconds between one negotiation and plan, and the next
    seed: int = 0
