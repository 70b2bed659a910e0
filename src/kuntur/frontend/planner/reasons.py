"""Why an entry gets the pilots that it gets, and above all why it gets none."""

from collections import Counter
from functools import cached_property

import numpy as np

from kuntur.core.messages import Offer
from kuntur.core.units import format_duration, plural
from kuntur.frontend.matching import Matches
from kuntur.frontend.model import Snapshot
from kuntur.frontend.planner.lanes import NOISE, Lane
from kuntur.frontend.planner.sizes import Mask
from kuntur.frontend.planner.team import Team

_ELSEWHERE = {
    "slot": "fit in free slots at {}",
    "starting": "fit in pilots that are starting at {}",
    "queued": "fit in pilots that are queued at {}",
    "new": "go to new pilots at {}",
    "scout": "wait for the scout at {}",
}


class Reasons:
    def __init__(self, team: Team, snapshot: Snapshot, matches: Matches) -> None:
        self.team, self.matches = team, matches
        self.now, self.shapes = snapshot.now, snapshot.shapes
        self.lane_at = {lane.offer.name: lane for lane in team.lanes}
        self.jobs: Counter[tuple[str, str]] = Counter()
        self.present = team.jobs > 0
        self.last_poured = np.full(len(team.shapes), -1)
        for turn, (stage, entry, shapes, jobs) in enumerate(team.demand.log):
            self.jobs[entry, stage] += int(jobs.sum())
            self.last_poured[shapes] = turn

    def of(self, lane: Lane) -> str:
        if lane.offer.down:
            return trouble(lane.offer, self.now)
        hopeful = (self.team.able(lane) | self.team.trials.get(lane.index, False)) & self.present
        stranded = hopeful & self.team.demand.waiting
        parts = self._asked_for(lane)
        if stranded.any():
            more = "more " if parts else ""
            jobs = plural(int(self.team.demand.left @ stranded), more + "job")
            parts.append(f"{jobs} must wait: {obstacle(self.team, lane, stranded, self.now)}")
        else:
            parts = parts or [self._none_needed(lane, hopeful)]
            parts.append(trouble(lane.offer, self.now))
        if lane.outlook.late and lane.queued:
            parts.append(delay(lane))
        return "; ".join(part for part in parts if part)

    def _asked_for(self, lane: Lane) -> list[str]:
        name, parts = lane.offer.name, []
        if lane.scouts:
            retry = lane.index in self.team.paused and self.team.paused[lane.index].any()
            parts.append(
                "1 pilot, to try again jobs that earlier pilots did not run"
                if retry
                else "1 scout, for jobs that ask about something that only a running pilot can tell"
            )
        elif lane.wanted:
            parts.append(
                f"{plural(lane.wanted, 'new pilot')} for {plural(self.jobs[name, 'new'], 'waiting job')}"
            )
        if jobs := self.jobs[name, "starting"] + self.jobs[name, "queued"]:
            parts.append(f"pilots on their way will take {plural(jobs, 'job')}")
        if lane.hedges:
            parts.append(f"{plural(lane.hedges, 'pilot')} in case those at a slower entry do not start")
        if lane.spares:
            parts.append(f"keeping {plural(lane.spares, 'queued pilot')} while jobs wait")
        if lane.held:
            parts.append(held_back(lane))
        if lane.reserve:
            parts.append(f"{plural(lane.reserve, 'pilot')} in reserve, as jobs have kept coming")
        if lane.survey:
            parts.append("1 pilot to find out how long the site's queue is")
        if lane.warm:
            parts.append(f"{plural(lane.warm, 'pilot')} kept warm (min_pilots)")
        return parts

    def _none_needed(self, lane: Lane, hopeful: Mask) -> str:
        if self._commonest is None:
            return "no jobs are waiting"
        if not hopeful.any():
            example = self.shapes[self._commonest].example
            why = self.matches.reason_at(self._commonest, lane.index)
            return f"no waiting job can run here ({f'job {example}' if example else 'the commonest'}: {why})"
        stage, entry, *_ = self.team.demand.log[self.last_poured[hopeful].max()]
        text = f"the jobs that can run here {_ELSEWHERE[stage].format(entry)}"
        if lane.limit:
            return f"{lane.limit}; {text}"
        return f"{text}, {_advantage(self.lane_at[entry], lane)}" if stage == "new" else text

    @cached_property
    def _commonest(self) -> int | None:
        """The group's shape with the most jobs, or else that of the jobs in no group."""
        jobs = self.matches.jobs
        shapes = (
            self.team.shapes if self.present.any() else np.flatnonzero((self.matches.group < 0) & (jobs > 0))
        )
        return int(shapes[jobs[shapes].argmax()]) if len(shapes) else None


def obstacle(team: Team, lane: Lane, shapes: Mask, now: float) -> str:
    """Why jobs of these shapes, which the entry could or might run, get no further pilot there."""
    if lane.outlook.closed or lane.offer.health.probing:
        return trouble(lane.offer, now)
    until = team.paused[lane.index][shapes] if lane.index in team.paused else np.zeros(1)
    if until.all():
        retry = (
            f"the next try is in {format_duration(until.min() - now)}" if until.min() > now else "trying one"
        )
        return (
            f"{plural(lane.pilots.unused, 'pilot')} in a row left without being given a job, and {retry} "
            "(`condor_q -better-analyze` may tell why HTCondor does not start them)"
        )
    return lane.limit or "a first pilot has to report what the entry's machines offer"


def trouble(offer: Offer, now: float) -> str:
    health = offer.health
    if offer.down:
        return f"in a downtime: {offer.down}"
    if not health.probing and now >= health.retry_at:
        return ""
    cause = f" (the last: {health.last_failure})" if health.last_failure else ""
    retry = f"the next try is in {format_duration(health.retry_at - now)}"
    return (
        f"{plural(health.failures, 'pilot')} failed in a row{cause}, "
        f"so {retry if now < health.retry_at else 'one is sent at a time'}"
    )


def held_back(lane: Lane) -> str:
    return f"{plural(lane.held, 'pilot')} held back, as running jobs are ending fast enough to make room"


def delay(lane: Lane) -> str:
    note = f" ({lane.pilots.queue_note})" if lane.pilots.queue_note else ""
    return f"the oldest pilot has been queued for {format_duration(lane.outlook.waited)}{note}"


def _advantage(chosen: Lane, lane: Lane) -> str:
    if chosen.offer.priority > lane.offer.priority:
        return "which has a higher priority"
    if lane.offer.size.gpus > chosen.offer.size.gpus:
        return "so that these GPUs stay free"
    if lane.outlook.closed or lane.offer.health.failures > chosen.offer.health.failures:
        return "where fewer pilots fail"
    if lane.outlook.late or chosen.outlook.expected + NOISE <= lane.outlook.expected:
        return "where pilots start sooner"
    if chosen.offer.size.cpus < lane.offer.size.cpus:
        return "whose smaller pilots leave fewer cores unused"
    return "which suits them at least as well"
