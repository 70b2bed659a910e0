"""A lane is one group's pilots at one entry: how it is doing, and what this plan puts there."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from kuntur.core.messages import Offer, Pilots
from kuntur.frontend.model import Slot
from kuntur.frontend.planner.bins import Bins
from kuntur.frontend.planner.sizes import price

PATIENCE = 60  # the least that a pilot is queued, in seconds, before its jobs get another elsewhere
UNUSED_IN_A_ROW = 2
LONGEST_PAUSE = 3600


class Outlook(NamedTuple):
    """What the factory's counts say of an entry at one moment."""

    closed: bool  # it takes no pilot now
    waited: float  # the age of the oldest queued pilot
    expected: float  # the wait of a new pilot
    late: bool  # its queued pilots cannot be relied on
    overdue: bool  # far later than is usual there
    rank: tuple[float, ...]  # lower is better

    @classmethod
    def of(cls, offer: Offer, now: float) -> "Outlook":
        health = offer.health
        ages = [now - p.oldest_queued for p in offer.pilots if p.queued and p.oldest_queued is not None]
        waited = max(ages, default=0)
        usual = PATIENCE if health.queue_wait is None else health.queue_wait
        late = health.probing or waited > max(PATIENCE, usual)
        overdue = health.probing or waited > max(PATIENCE, 2 * (health.queue_wait or 0))
        expected = max(usual, waited, PATIENCE / 2) * 2 ** min(health.failures, 10)
        # A pilot's cores lie unused until its last job ends, so half the size is worth twice the wait.
        # Figures within a factor of two count as equal, so that noise does not move work about.
        drawback = math.floor(math.log2(expected / PATIENCE * max(offer.size.cpus, 1)))
        rank = (-offer.priority, late, drawback, price(offer.size))
        return cls(bool(offer.down) or now < health.retry_at, waited, expected, late, overdue, rank)


@dataclass(eq=False)
class Lane:
    index: int  # of the offer
    offer: Offer
    outlook: Outlook
    pilots: Pilots
    slots: list[Slot] = field(default_factory=list)
    bins: Bins = field(default_factory=Bins)  # in order: starting pilots, queued ones, new ones
    busy: int = 0  # slots that run a job
    wanted: int = 0
    hedges: int = 0
    spares: int = 0  # queued pilots kept in case they start before those relied on
    scouts: int = 0
    warm: int = 0
    limit: str = ""  # what kept further jobs out

    def __post_init__(self) -> None:
        self.starting = len(self.pilots.starting)
        self.queued = 0 if self.offer.down else self.pilots.queued
        self.coming = self.starting + self.queued

    @property
    def to_queue(self) -> int:
        """Pilots, old and new, that the plan uses and that have yet to start."""
        return max(0, self.bins.opened - self.starting)

    @property
    def added(self) -> int:
        return max(0, self.bins.opened - self.coming)

    def passed_over_before(self, idle_timeout: int) -> float | None:
        """Jobs waiting since before this time were on offer to the pilots that have been leaving unused."""
        left = self.pilots.last_unused
        if self.pilots.unused < UNUSED_IN_A_ROW or any(
            slot.busy and slot.runs_until - self.offer.runs_for > left for slot in self.slots
        ):
            return None
        return left - idle_timeout / 2
