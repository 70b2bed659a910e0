"""Turns the allocation into what to ask of each entry."""

from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import replace

import numpy as np

from kuntur.core.messages import Offer
from kuntur.frontend.config import FrontendConfig
from kuntur.frontend.matching import Matches, match
from kuntur.frontend.model import Decision, EntryPlan, Plan, Snapshot, Unmatched
from kuntur.frontend.planner.allocate import allocate
from kuntur.frontend.planner.forecast import load_of
from kuntur.frontend.planner.lanes import Lane
from kuntur.frontend.planner.reasons import Reasons
from kuntur.frontend.planner.team import Team

RAMP = 4  # pilots that may be on their way for each one that is running a job, beyond two queues full


def plan(
    snapshot: Snapshot, config: FrontendConfig, matcher: Callable[[Snapshot, FrontendConfig], Matches] = match
) -> Plan:
    if recent := [shape for trend in snapshot.trends.values() for shape in trend.shapes]:
        snapshot = replace(snapshot, shapes=[*snapshot.shapes, *recent])
    matches, groups = matcher(snapshot, config), config.all_groups
    teams = allocate(snapshot, config, matches)
    reasons = [Reasons(team, snapshot, matches) for team in teams]
    waiting = [bool(team.jobs.any()) for team in teams]
    entries, decisions = [], []
    for index, offer in enumerate(snapshot.offers):
        lanes = [team.lanes[index] for team in teams]
        said = [reason.of(lane) for reason, lane in zip(reasons, lanes, strict=True)]
        pressures = _share_queue(offer, lanes)
        here = [
            _decide(lane, pressure, reason, may_cancel=not snapshot.unknown)
            for lane, pressure, reason in zip(lanes, pressures, said, strict=True)
            if lane.to_queue or lane.pilots.queued or lane.pilots.running or lane.wants_turn
        ]
        decisions += [*here, *_of_former_groups(offer, groups, may_cancel=not snapshot.unknown)]
        active = [waits or lane.to_queue > 0 for waits, lane in zip(waiting, lanes, strict=True)]
        summary = _summary([(t.name, text) for t, text, on in zip(teams, said, active, strict=True) if on])
        entries.append(EntryPlan(offer.name, sum(d.wanted for d in here), sum(pressures), summary or said[0]))
    loads = {team.name: load_of(team, snapshot) for team in teams}
    return Plan(entries, decisions, _unmatched(snapshot, matches, teams), loads)


def _decide(lane: Lane, pressure: int, reason: str, may_cancel: bool) -> Decision:
    # Without the ramp, a site that starts pilots at once would start them all before one had proved itself.
    ramp = max(2 * lane.offer.max_queued + RAMP * lane.busy - lane.starting, 0)
    return Decision(
        entry=lane.offer.name,
        group=lane.pilots.group,
        wanted=lane.wanted,
        pressure=pressure,
        max_pilots=lane.pilots.running + min(lane.to_queue, ramp),
        keep_queued=lane.to_queue if may_cancel else None,
        warm=lane.warm,
        reason=reason,
        wants_turn=lane.wants_turn,
    )


def _share_queue(offer: Offer, lanes: Sequence[Lane]) -> list[int]:
    """Groups share the entry's queue equally, and one that needs less leaves the rest to the others."""
    pressures, room = [0] * len(lanes), offer.max_queued
    for turn, index in enumerate(sorted(range(len(lanes)), key=lambda i: lanes[i].to_queue)):
        pressures[index] = min(lanes[index].to_queue, max(room // (len(lanes) - turn), 1))
        room -= pressures[index]
    return pressures


def _of_former_groups(offer: Offer, groups: Container[str], may_cancel: bool) -> Iterator[Decision]:
    for pilots in offer.pilots:
        if (pilots.queued or pilots.running) and pilots.group not in groups:
            reason = f"group {pilots.group} is no longer in the configuration"
            yield Decision(offer.name, pilots.group, 0, 0, 0, 0 if may_cancel else None, 0, reason)


def _summary(reasons: Sequence[tuple[str, str]]) -> str:
    if len({text for _, text in reasons}) == 1:
        return reasons[0][1]
    return "; ".join(f"group {group}: {text}" for group, text in reasons)


def _unmatched(snapshot: Snapshot, matches: Matches, teams: Sequence[Team]) -> list[Unmatched]:
    stuck = np.where(matches.group < 0, matches.jobs, 0)
    for team in teams:
        stuck[team.shapes] = np.where(team.runnable, 0, team.demand.left)
    merged: dict[str, tuple[int, str]] = {}
    for index in stuck.nonzero()[0].tolist():
        reason = matches.reason(index)
        jobs, example = merged.get(reason, (0, snapshot.shapes[index].example))
        merged[reason] = jobs + int(stuck[index]), example
    found = [Unmatched(jobs, reason, example) for reason, (jobs, example) in merged.items()]
    return sorted(found, key=lambda unmatched: -unmatched.jobs)
