"""Single pilots, for jobs that an entry may or may not run.

A scout finds out what only a running pilot can tell. A retry goes to jobs that earlier pilots passed over.
"""

import numpy as np

from kuntur.frontend.model import Snapshot
from kuntur.frontend.planner.lanes import LONGEST_PAUSE
from kuntur.frontend.planner.limits import Limits
from kuntur.frontend.planner.team import Team


def doubt_passed_over(team: Team, snapshot: Snapshot, idle_timeout: int) -> None:
    """Pauses such jobs for as long again as they have waited, so each retry comes later than the last."""
    since = None
    for lane in team.lanes:
        before = lane.passed_over_before(idle_timeout)
        if before is None:
            continue
        if since is None:
            since = np.array([snapshot.shapes[i].since for i in team.shapes.tolist()], float)
        left = lane.pilots.last_unused
        trial = team.trials.get(lane.index, False)
        doubted = (team.able(lane) | trial) & (since < before)
        team.fits[lane.index] &= ~doubted
        team.trials[lane.index] = doubted | trial
        team.paused[lane.index] = np.where(doubted, left + np.minimum(left - since, LONGEST_PAUSE), 0)


def send_trials(team: Team, now: float, limits: Limits) -> None:
    """Each trial stands for one job, so a lone job gets a lone pilot. Those on their way come first."""
    demand = team.demand
    demand.stage = "scout"
    lanes = [lane for lane in team.ranked if lane.index in team.trials]
    for lane in sorted(lanes, key=lambda lane: not lane.coming):
        hopeful = team.trials[lane.index] & demand.waiting
        if not lane.coming and lane.index in team.paused:
            hopeful &= team.paused[lane.index] <= now
        if not hopeful.any():
            continue
        if not lane.bins.opened:
            if not lane.coming and (len(lane.slots) > lane.busy or not limits.room(lane)):
                continue
            lane.bins.opened = lane.scouts = 1
            limits.spend(lane, lane.added)
        if lane.starting or not lane.outlook.late:
            demand.take(lane.offer.name, hopeful.nonzero()[0][:1], np.ones(1, np.int64))
