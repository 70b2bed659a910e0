"""Pilots for jobs that have yet to come: a small reserve, and single pilots that time entries' queues."""

import math

import numpy as np

from kuntur.frontend.model import Trend
from kuntur.frontend.planner.cover import coming, pour, spread, window
from kuntur.frontend.planner.forecast import has_risen, likely_rise
from kuntur.frontend.planner.lanes import Lane
from kuntur.frontend.planner.limits import Limits
from kuntur.frontend.planner.team import Team

LEAST_IDLE_TIMEOUT = 120  # a pilot that leaves sooner is gone before the job that it was meant for comes
SURVEYS = 12  # entries that are timed at once
SURVEY_CORES = 16
SURVEY_TIME = 180


def look_ahead(team: Team, trend: Trend, limits: Limits) -> None:
    lanes = [x for x in team.ranked if x.plain and not x.outlook.closed and team.able(x).any()]
    if any(lane.outlook.quick and limits.room(lane) for lane in lanes):
        return
    lanes = [lane for lane in lanes if lane.offer.priority == lanes[0].offer.priority]
    proven = [x for x in lanes if x.offer.health.queue_wait is not None and not x.outlook.late]
    slow = proven or any(lane.outlook.late for lane in lanes)
    if proven and not proven[0].outlook.quick:
        cores = likely_rise(trend, proven[0].outlook.expected)
        if 2 * cores >= proven[0].offer.size.cpus:  # less is not worth a pilot
            _reserve(team, lanes, cores, limits)
    if slow and has_risen(trend) and (team.jobs.any() or team.busy_cores):
        _survey(lanes, limits)


def _survey(lanes: list[Lane], limits: Limits) -> None:
    """A pilot that has waited longer than is usual at the best entry has told us enough."""
    waits = [lane.offer.health.queue_wait for lane in lanes if lane.offer.health.queue_wait is not None]
    patience = max(SURVEY_TIME, min(waits, default=math.inf))
    growing = any(lane.bins.opened for lane in lanes)
    untimed = [lane for lane in lanes if lane.outlook.untimed and lane.offer.size.cpus <= SURVEY_CORES]
    for lane in sorted(untimed, key=lambda lane: not lane.queued)[:SURVEYS]:
        if (
            not lane.to_queue
            and lane.outlook.waited <= patience
            and (lane.queued or (growing and limits.room(lane)))
        ):
            lane.bins.opened, lane.survey = lane.starting + 1, True
            limits.spend(lane, lane.added)


def _reserve(team: Team, lanes: list[Lane], cores: float, limits: Limits) -> None:
    """Imagined jobs, like those that came last, take the room that real ones have left."""
    recent = team.jobs == 0
    if not recent.any():
        return
    shares = recent * cores / recent.sum() / team.cores
    jobs = np.diff(np.round(shares.cumsum()), prepend=0).astype(np.int64)
    before = {lane: lane.to_queue for lane in lanes}
    prompt = [lane for lane in lanes if not lane.outlook.late]
    expected, margin = team.demand.again(jobs), team.demand.again(jobs)
    team.into_rooms(expected)
    pour(team, expected, lanes, team.able, lambda lane: lane.starting, limits)
    spread(team, expected, [lane for lane in prompt if lane.queued], [coming], limits)
    spread(team, expected, prompt, [window], limits)
    # Up to twice the reserve stays queued, so that pilots are not cancelled at every dip.
    team.into_rooms(margin)
    pour(team, margin, [lane for lane in lanes if lane.coming], team.able, coming, limits)
    for lane, queued in before.items():
        lane.reserve = lane.to_queue - queued
