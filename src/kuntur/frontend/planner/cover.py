"""Gives each job that no free slot can take one pilot: a starting one, a queued one, or else a new one."""

import math
from collections import Counter
from collections.abc import Callable, Sequence

from kuntur.frontend.planner.demand import Demand
from kuntur.frontend.planner.lanes import Lane
from kuntur.frontend.planner.limits import Key, Limits
from kuntur.frontend.planner.team import Chooser, Team

Cap = Callable[[Lane], int]


def pour(team: Team, demand: Demand, lanes: list[Lane], choose: Chooser, cap: Cap, limits: Limits) -> None:
    for lane in lanes:
        if not demand.total:
            return
        most = min(cap(lane), lane.coming + lane.added + limits.room(lane))
        if most > lane.bins.opened:
            before = lane.added
            demand.into_pilots(lane, most, choose(lane), team.able(lane))
            limits.spend(lane, lane.added - before)


def spread(team: Team, demand: Demand, lanes: list[Lane], caps: Sequence[Cap], limits: Limits) -> None:
    for peers, choose in team.choices(lanes) if demand.total else ():
        for cap in caps:
            pour(team, demand, peers, choose, cap, limits)


def coming(lane: Lane) -> int:
    return lane.coming


def window(lane: Lane) -> int:
    """As many as can be on their way at once."""
    return lane.starting + lane.offer.max_queued


def unbounded(lane: Lane) -> int:
    return lane.coming + lane.offer.max_pilots


def use_coming(team: Team, limits: Limits) -> None:
    demand = team.demand
    demand.stage = "starting"
    starting = [lane for lane in team.ranked if lane.starting]
    spread(team, demand, starting, [lambda lane: lane.starting], limits)
    pour(team, demand, starting, team.able, lambda lane: lane.starting, limits)
    demand.stage = "queued"
    for late in False, True:
        spread(
            team, demand, [x for x in team.ranked if x.queued and x.outlook.late == late], [coming], limits
        )


def add_pilots(teams: list[Team], limits: Limits) -> None:
    """Groups that want the same room get equal shares of it, and then whatever the others left."""
    needy = sorted((team for team in teams if team.demand.total), key=lambda team: team.demand.total)
    if len(needy) > 1:
        # The one pilot that a failing entry gets goes to each group in turn, for the fault may be one group's.
        failures = sum(lane.offer.health.failures for lane in needy[0].lanes if lane.offer.health.probing)
        needy = needy[failures % len(needy) :] + needy[: failures % len(needy)]
        for turn, team in enumerate(needy):
            whole = limits.most
            limits.most = whole | _fair_shares(needy[turn:], limits)
            _add(team, limits)
            limits.most = whole
    for team in needy:
        _add(team, limits)
    # Last, jobs that need no GPU get the GPU pilots that nobody else wants.
    for team in needy:
        gpu_lanes = [lane for lane in team.ranked if lane.offer.size.gpus]
        for team.demand.stage, cap in ("queued", coming), ("new", unbounded):
            pour(team, team.demand, gpu_lanes, team.able, cap, limits)


def _add(team: Team, limits: Limits) -> None:
    team.demand.stage = "new"
    lanes = [lane for lane in team.ranked if limits.room(lane)]
    if limits.shared_room(team.name) < math.inf:
        # Room that other entries could use is not spent behind pilots that are overdue.
        moving = [lane for lane in lanes if not (lane.outlook.overdue and lane.queued)]
        spread(team, team.demand, moving, [window, unbounded], limits)
    # Every entry's queue is filled before any is given more than it can queue.
    spread(team, team.demand, lanes, [window, unbounded], limits)


def _fair_shares(rivals: list[Team], limits: Limits) -> dict[Key, float]:
    """Tighter limits that leave the first of the rivals with its share, counting the pilots that each has."""
    held: dict[Key, Counter[str]] = {}
    for team in rivals:
        for lane in team.lanes:
            keen = bool((team.able(lane) & team.demand.waiting).any())
            pilots = lane.pilots.queued + lane.pilots.running + lane.added
            for key in limits.keys(lane)[1:]:
                if keen or key[0] != "entry ":
                    held.setdefault(key, Counter())[team.name] += pilots
    shares = {}
    for key, pilots_of in held.items():
        if len(pilots_of) > 1 and limits.left(key) < math.inf:
            share = math.ceil((limits.left(key) + pilots_of.total()) / len(pilots_of))
            shares[key] = min(limits.most[key], limits.used[key] + share - pilots_of[rivals[0].name])
    return shares
