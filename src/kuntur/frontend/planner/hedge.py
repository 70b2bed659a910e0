"""Second pilots for jobs whose first is late. When one starts, the other is cancelled."""

import numpy as np

from kuntur.frontend.planner.cover import coming, pour, spread, window
from kuntur.frontend.planner.lanes import Lane
from kuntur.frontend.planner.limits import POOL, Limits
from kuntur.frontend.planner.sizes import Ints
from kuntur.frontend.planner.team import Team

LATE_COPIES = 2  # late pilots that one job may hold in queues
CONTENDER = 1.5  # an entry that is this many times slower than the late one would not win the race


def hedge(team: Team, limits: Limits) -> None:
    late = [lane for lane in team.ranked if lane.outlook.late]
    if not late or not team.demand.log:
        return
    _race(team, late, limits)
    _keep_places(team, late, limits)


def _race(team: Team, late: list[Lane], limits: Limits) -> None:
    """An entry of lower priority is raced only against one that is overdue."""
    prompt = [lane for lane in team.ranked if not lane.outlook.late and not lane.outlook.closed]
    floors: dict[float, list[Lane]] = {}
    for lane in late:
        floors.setdefault(-np.inf if lane.outlook.overdue else lane.offer.priority, []).append(lane)
    # Under a group's or the pool's limit there is no room for both, so overdue pilots give up their places.
    shared = [("group ", team.name), POOL]
    movable = {lane: max(0, lane.to_queue - lane.added - 1) for lane in late if lane.outlook.overdue}
    before = {lane: lane.bins.opened for lane in prompt}
    ceiling = limits.most
    limits.most = ceiling | {key: ceiling[key] + sum(movable.values()) for key in shared}
    allowance = {key: max(ceiling[key], limits.used[key]) for key in shared}
    for floor, lanes in sorted(floors.items(), reverse=True):
        in_time = CONTENDER * max(lane.outlook.expected for lane in lanes)
        rivals = [x for x in prompt if x.offer.priority >= floor and x.outlook.expected <= in_time]
        spread(team, team.demand.again(_relying_on(team, lanes)), rivals, [window], limits)
    limits.most = ceiling
    for lane, opened in before.items():
        lane.hedges = lane.bins.opened - opened
    overdraft = int(max(0, *(limits.used[key] - allowance[key] for key in shared)))
    for lane in reversed(movable):
        moved = min(movable[lane], overdraft)
        lane.bins.opened -= moved
        overdraft -= moved


def _keep_places(team: Team, late: list[Lane], limits: Limits) -> None:
    """Late pilots keep their places in line while jobs wait that they could run."""
    unstarted = _relying_on(team, team.lanes) + team.demand.left
    spare = team.demand.again(np.maximum(LATE_COPIES * unstarted - _relying_on(team, late), 0))
    before = {lane: lane.bins.opened for lane in late}
    if limits.shared_room(team.name) > 0:
        pour(team, spare, late, team.allowed, coming, limits)
    for lane, opened in before.items():
        # One always stays: its age is how the next plan knows that the entry is late.
        if lane.queued and not lane.to_queue and (team.allowed(lane) & (unstarted > 0)).any():
            lane.bins.opened = lane.starting + 1
        lane.spares = lane.bins.opened - max(opened, min(lane.starting, lane.bins.opened))


def _relying_on(team: Team, lanes: list[Lane]) -> Ints:
    """By shape, the jobs that were put in pilots there which may never come."""
    probing = {lane.offer.name: lane.offer.health.probing for lane in lanes}
    jobs = np.zeros_like(team.demand.left)
    for stage, entry, shapes, counts in team.demand.log:
        if entry in probing and (stage in ("queued", "new") or (stage == "starting" and probing[entry])):
            jobs[shapes] += counts
    return jobs
