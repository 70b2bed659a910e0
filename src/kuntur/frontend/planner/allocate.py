"""The order in which waiting jobs are given somewhere to run."""

from dataclasses import replace

import numpy as np

from kuntur.frontend.config import FrontendConfig
from kuntur.frontend.matching import Matches
from kuntur.frontend.model import Snapshot
from kuntur.frontend.planner.ahead import LEAST_IDLE_TIMEOUT, look_ahead
from kuntur.frontend.planner.cover import add_pilots, use_coming
from kuntur.frontend.planner.hedge import hedge
from kuntur.frontend.planner.lanes import Lane, Outlook
from kuntur.frontend.planner.limits import Limits
from kuntur.frontend.planner.slots import fill_slots, sort_into_lanes
from kuntur.frontend.planner.team import Team
from kuntur.frontend.planner.trials import doubt_passed_over, send_trials
from kuntur.frontend.planner.turnover import hold_back
from kuntur.frontend.planner.warm import keep_warm


def allocate(snapshot: Snapshot, config: FrontendConfig, matches: Matches) -> list[Team]:
    now, groups = snapshot.now, config.all_groups
    snapshot = _with_learned_disks(snapshot, matches)
    penalty = _size_penalty(matches)
    outlooks = [Outlook.of(offer, now, penalty) for offer in snapshot.offers]
    teams = [
        Team(name, np.flatnonzero(matches.group == index), snapshot, matches, outlooks)
        for index, name in enumerate(groups)
    ]
    limits = Limits(snapshot.offers, config)
    sort_into_lanes(snapshot, teams)
    fill_slots(snapshot, matches, teams)
    for team in teams:
        doubt_passed_over(team, snapshot, config.pilot_idle_timeout)
        use_coming(team, limits)
    add_pilots(teams, limits)
    for team in teams:
        send_trials(team, now, limits)
    for team in teams:
        for lane in team.lanes:
            lane.wanted = lane.added
            lane.limit = limits.reached(lane)
            if lane.offer.crowded and lane.limit and limits.shared_room(team.name) > 0:
                lane.wants_turn = not lane.outlook.closed and _leaves_jobs(team, lane, matches, now)
    # From here on, pilots are asked for that no job is counted in.
    for team in teams:
        keep_warm(team, groups[team.name].min_pilots, now, limits)
    for team in teams:
        hedge(team, limits)
    for team in teams:
        if config.look_ahead and (trend := snapshot.trends.get(team.name)):
            hold_back(team, trend, limits)
            if config.pilot_idle_timeout >= LEAST_IDLE_TIMEOUT:
                look_ahead(team, trend, limits)
    return teams


def _leaves_jobs(team: Team, lane: Lane, matches: Matches, now: float) -> bool:
    """Whether any is left waiting for which a pilot would be sent there."""
    hopeful = matches.fits[team.shapes, lane.index] | matches.maybe[team.shapes, lane.index]
    return bool((hopeful & team.demand.waiting & (team.paused.get(lane.index, np.zeros(1)) <= now)).any())


def _with_learned_disks(snapshot: Snapshot, matches: Matches) -> Snapshot:
    offers = [
        offer if disk == offer.size.disk else replace(offer, size=replace(offer.size, disk=disk))
        for offer, disk in zip(snapshot.offers, matches.disk.tolist(), strict=True)
    ]
    return replace(snapshot, offers=offers)


def _size_penalty(matches: Matches) -> float:
    """A pilot holds all of its cores until its last job ends. The larger the backlog, the more that matters."""
    return min(20 + float(matches.jobs @ matches.need[:, 0]) / 10, 400)
