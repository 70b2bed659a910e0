"""The factory's rule: how many pilots to submit and to cancel. The simulator follows it too."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from kuntur.core.messages import Offer, Request

FIRST_RETRY = 2
LONGEST_RETRY = 600


class Order(NamedTuple):
    request: Request
    submit: int
    cancel: int  # of the queued pilots; a running one is never touched


def obey(offers: Sequence[Offer], requests: Sequence[Request], now: float) -> list[Order]:
    """A cancelled pilot frees no room until it is gone from the offers, for it may start first."""
    by_name = {offer.name: offer for offer in offers}
    counts = _Counts(offers)
    orders = []
    for request in requests:
        if offer := by_name.get(request.entry):
            keep = 0 if offer.down else request.keep_queued
            cancel = 0 if keep is None else max(0, counts.queued[request.entry, request.group] - keep)
            submit = 0 if offer.down or now < offer.health.retry_at else counts.room(offer, request)
            counts.add(request.entry, request.group, queued=submit)
            if submit or cancel:
                orders.append(Order(request, submit, cancel))
    return orders


def retry_delay(failures: int) -> int:
    """Seconds to wait after this many failures in a row."""
    return min(FIRST_RETRY << min(failures - 1, 20), LONGEST_RETRY) if failures > 0 else 0


def lifetime(walltime: int, retire_before: int | None = None) -> tuple[int, int]:
    """Seconds from a pilot's start until it takes no new job, and until its jobs are ended."""
    margin = min(max(walltime // 20, 3), 300)
    runs_for = max(walltime - margin, 1)
    accepts_for = walltime - (walltime // 4 if retire_before is None else retire_before)
    return min(max(accepts_for, 1), runs_for), runs_for


class _Counts:
    """Pilots by (entry, group), where None stands for all."""

    def __init__(self, offers: Sequence[Offer]) -> None:
        self.queued: Counter[tuple[str | None, str | None]] = Counter()
        self.total: Counter[tuple[str | None, str | None]] = Counter()
        self.unproven: Counter[str] = Counter()
        for offer in offers:
            for pilots in offer.pilots:
                self.add(offer.name, pilots.group, pilots.queued, pilots.running)
                self.unproven[offer.name] += len(pilots.starting)

    def add(self, entry: str, group: str, queued: int, running: int = 0) -> None:
        self.unproven[entry] += queued
        for key in (entry, group), (entry, None), (None, group), (None, None):
            self.queued[key] += queued
            self.total[key] += queued + running

    def room(self, offer: Offer, request: Request) -> int:
        here, entry = (offer.name, request.group), (offer.name, None)
        limits = [
            (request.pressure, self.queued[here]),
            (request.keep_queued, self.queued[here]),
            (request.max_pilots, self.total[here]),
            (offer.max_queued, self.queued[entry]),
            (offer.max_pilots, self.total[entry]),
            (request.group_limit, self.total[None, request.group]),
            (request.pool_limit, self.total[None, None]),
            (1 if offer.health.probing else math.inf, self.unproven[offer.name]),
        ]
        return max(0, int(min(limit - used for limit, used in limits if limit is not None)))
