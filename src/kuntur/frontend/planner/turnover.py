"""Holds back pilots for those jobs of a large backlog that running pilots will soon have room for."""

import math
from collections import Counter

import numpy as np

from kuntur.frontend.model import Trend
from kuntur.frontend.planner.bins import Bins
from kuntur.frontend.planner.forecast import turnover
from kuntur.frontend.planner.limits import Limits
from kuntur.frontend.planner.sizes import Ints
from kuntur.frontend.planner.team import Team

SECONDS_PER_CORE = 1.2  # how far ahead to count on ending jobs, for each core of the pilots on order
FURTHEST = 2700


def hold_back(team: Team, trend: Trend, limits: Limits) -> None:
    lanes = {x.offer.name: x for x in team.lanes if x.plain and not x.outlook.quick}
    ordered = [p for p in team.demand.log if p.stage in ("queued", "new") and p.entry in lanes]
    if not ordered or not team.busy_cores:
        return
    on_order = sum((x.bins.opened - x.hedges - x.spares) * x.offer.size.cpus for x in lanes.values())
    jobs = np.zeros_like(team.jobs)
    for poured in ordered:
        jobs[poured.shapes] += poured.jobs
    served = _served(team, jobs, turnover(trend) * min(SECONDS_PER_CORE * on_order, FURTHEST))
    put: Counter[str] = Counter()
    spared: Counter[str] = Counter()
    # The largest pilots go first, as they leave the most unused.
    for _, entry, shapes, counts in sorted(ordered, key=lambda p: lanes[p.entry].offer.size.cpus)[::-1]:
        taken = np.minimum(counts, served[shapes])
        served[shapes] -= taken
        put[entry] += int(counts.sum())
        spared[entry] += int(taken.sum())
    for entry in +spared:
        lane, added = lanes[entry], lanes[entry].added
        # One always stays, so no job depends on the forecast alone.
        lane.held = max(0, min(lane.to_queue * spared[entry] // put[entry], lane.to_queue - 1))
        lane.bins.opened -= lane.held
        limits.spend(lane, lane.added - added)


def _served(team: Team, jobs: Ints, freed_cores: float) -> Ints:
    """By shape, the jobs that fit if every entry's running pilots free their share of the cores."""
    share, demand = min(freed_cores / team.busy_cores, 1), team.demand.again(jobs)
    for lane in team.ranked:
        size, pilots = lane.offer.size, int(lane.busy * share)
        if pilots and lane.plain and not lane.outlook.closed:
            room = Bins([(size.cpus, size.memory, size.disk, size.gpus, math.inf, pilots)])
            demand.into_slots(lane.offer.name, room, team.able(lane))
    return jobs - demand.left
