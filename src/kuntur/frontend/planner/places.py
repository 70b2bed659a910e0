"""Where the plan put the jobs of one shape."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from kuntur.core.units import format_duration
from kuntur.frontend.config import FrontendConfig
from kuntur.frontend.matching import match
from kuntur.frontend.model import Snapshot
from kuntur.frontend.planner.allocate import allocate
from kuntur.frontend.planner.lanes import Lane
from kuntur.frontend.planner.reasons import delay, held_back, obstacle, trouble

_TEXT = {
    "slot": "a running pilot has room, so HTCondor should start it at its next negotiation",
    "starting": "a pilot has started and is about to join the pool",
    "queued": "a pilot is waiting in the site's queue",
    "new": "a pilot is being asked for",
    "scout": "one pilot is sent to find out whether the entry can run it",
}


class Place(NamedTuple):
    kind: str  # slot, starting, queued, new, scout, waiting or unmatched
    entry: str  # empty for unmatched
    jobs: int
    reason: str


def placement(snapshot: Snapshot, config: FrontendConfig, shape: int) -> list[Place]:
    """Soonest first. Jobs left waiting are listed at every entry that could run them, with its obstacle."""
    matches = match(snapshot, config)
    if matches.group[shape] < 0 or not matches.jobs[shape]:
        return [Place("unmatched", "", int(matches.jobs[shape]), matches.reason(shape))]
    team = allocate(snapshot, config, matches)[matches.group[shape]]
    it = team.shapes == shape
    lanes = {lane.offer.name: lane for lane in team.lanes}
    jobs: Counter[tuple[str, str]] = Counter()
    for stage, entry, shapes, counts in team.demand.log:
        jobs[stage, entry] += int(counts @ it[shapes])
    places = [
        Place(stage, entry, count, _describe(stage, lanes.get(entry), snapshot.now))
        for (stage, entry), count in jobs.items()
        if count
    ]
    if left := int(team.demand.left @ it):
        hopeful = matches.fits[shape] | matches.maybe[shape]
        places += [
            Place("waiting", lane.offer.name, left, obstacle(team, lane, it, snapshot.now))
            for lane in team.ranked
            if hopeful[lane.index]
        ]
        if not np.any(hopeful):
            places.append(Place("unmatched", "", left, matches.reason(shape)))
    return places


def _describe(stage: str, lane: Lane | None, now: float) -> str:
    parts = [_TEXT[stage]]
    if lane and stage != "slot":
        if stage != "starting" and lane.queued:
            parts.append(delay(lane))
        if stage != "starting" and lane.offer.health.queue_wait is not None:
            parts.append(f"recent pilots started after {format_duration(lane.offer.health.queue_wait)}")
        if stage != "starting" and lane.held:
            parts.append(held_back(lane))
        parts.append(trouble(lane.offer, now))
    return "; ".join(part for part in parts if part)
