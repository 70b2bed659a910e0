"""The room left under the limits of each entry, each group and the pool."""

import math
from collections import Counter
from collections.abc import Sequence

from kuntur.core.messages import Offer
from kuntur.core.units import plural
from kuntur.frontend.config import FrontendConfig
from kuntur.frontend.planner.lanes import Lane

Key = tuple[str, str]
POOL = ("the pool", "")


class Limits:
    def __init__(self, offers: Sequence[Offer], config: FrontendConfig) -> None:
        self.most: dict[Key, float] = {POOL: _or_endless(config.max_pilots)}
        self.most |= {("group ", name): _or_endless(g.max_pilots) for name, g in config.all_groups.items()}
        self.used: Counter[Key] = Counter()
        for offer in offers:
            self.most["entry ", offer.name] = offer.max_pilots
            self.most["probe", offer.name] = 1 if offer.health.probing else math.inf
            for pilots in offer.pilots:
                self.used["probe", offer.name] += pilots.queued + len(pilots.starting)
                for key in ("entry ", offer.name), ("group ", pilots.group), POOL:
                    self.used[key] += pilots.queued + pilots.running

    def keys(self, lane: Lane) -> tuple[Key, ...]:
        return ("probe", lane.offer.name), ("entry ", lane.offer.name), ("group ", lane.pilots.group), POOL

    def left(self, key: Key) -> float:
        return self.most[key] - self.used[key]

    def room(self, lane: Lane) -> int:
        if lane.outlook.closed or not lane.offer.max_queued:
            return 0
        return int(max(0, min(map(self.left, self.keys(lane)))))

    def shared_room(self, group: str) -> float:
        return min(self.left(POOL), self.left(("group ", group)))

    def spend(self, lane: Lane, pilots: int) -> None:
        for key in self.keys(lane):
            self.used[key] += pilots

    def reached(self, lane: Lane) -> str:
        """The limit that keeps a further pilot out of the lane, if any does."""
        if not lane.offer.max_queued:
            return lane.offer.queue_limited_by or f"entry {lane.offer.name} may queue no pilots (max_queued)"
        for key in self.keys(lane)[:0:-1]:
            if self.left(key) <= 0:
                if key[0] == "entry " and lane.offer.limited_by:
                    return lane.offer.limited_by
                return f"{''.join(key)} is limited to {plural(int(self.most[key]), 'pilot')} (max_pilots)"
        return ""


def _or_endless(limit: int | None) -> float:
    return math.inf if limit is None else limit
