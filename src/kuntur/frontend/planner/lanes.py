"""A lane is one group's pilots at one entry: how it is doing, and what this plan puts there."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from kuntur.core.messages import Offer, Pilots
from kuntur.frontend.model import Slot
from kuntur.frontend.planner.bins import Bins
from kuntur.frontend.planner.sizes import price

PATIENCE = 60  # the least that a pilot is queued, in seconds, before its jobs get another elsewhere
LATE = 1.25  # times the usual wait
GUESS = 120  # seconds, for a queue wait or a start-up that has not been timed
NOISE = 15
UNUSED_IN_A_ROW = 2
LONGEST_PAUSE = 3600


class Outlook(NamedTuple):
    """What the factory's counts say of an entry at one moment."""

    closed: bool  # it takes no pilot now
    waited: float  # the age of the oldest queued pilot
    expected: float  # until a new pilot would join the pool
    quick: bool  # its pilots come too soon for a forecast to help
    untimed: bool  # nothing recent is known of its queue
    late: bool  # its queued pilots cannot be relied on
    overdue: bool  # far later than is usual there
    rank: tuple[float, ...]  # lower is better

    @classmethod
    def of(cls, offer: Offer, now: float, size_penalty: float) -> "Outlook":
        """`size_penalty` is the seconds of waiting that it is worth to get pilots of half the size."""
        health = offer.health
        ages = [now - p.oldest_queued for p in offer.pilots if p.queued and p.oldest_queued is not None]
        waited = max(ages, default=0)
        usual = health.queue_wait
        late = health.probing or waited > max(PATIENCE, LATE * (usual or 0))
        overdue = health.probing or waited > max(PATIENCE, 2 * (usual or 0))
        # A pilot that never started is taken to have been half-way through its wait.
        wait = max(GUESS if usual is None else usual, 2 * health.outwaited, 2 * waited if late else waited)
        expected = (wait + (GUESS if health.startup is None else health.startup)) * 2 ** min(
            health.failures, 10
        )
        quick = usual is not None and not late and usual + (health.startup or 0) < PATIENCE
        untimed = health.stale(now) or (usual is None and not health.outwaited)
        # Seconds do not count, so that noise does not move work about.
        drawback = (expected + size_penalty * math.log2(max(offer.size.cpus, 1))) // NOISE
        rank = (-offer.priority, late, drawback, price(offer.size))
        closed = bool(offer.down) or now < health.retry_at
        return cls(closed, waited, expected, quick, untimed, late, overdue, rank)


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
    reserve: int = 0  # for jobs that are expected
    held: int = 0  # needed, but not queued: running pilots are expected to take their jobs
    survey: bool = False  # has a pilot only to time its queue
    limit: str = ""  # what kept further jobs out
    wants_turn: bool = False  # jobs are left waiting, for room that other VOs hold

    def __post_init__(self) -> None:
        self.plain = not self.offer.size.gpus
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
