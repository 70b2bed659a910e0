"""Runs a scenario to its end, and sums up wait and waste."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kuntur.simulate.grid import Grid
from kuntur.simulate.pilots import UNUSED
from kuntur.simulate.policy import Planner, Policy
from kuntur.simulate.scenario import Scenario

GIVE_UP = 86400  # seconds in which no job comes, runs or ends
PILOT_COUNTS = ("submitted", "cancelled", "started", "failed", "preempted", "unused")


class Sample(NamedTuple):
    time: float
    waiting_jobs: int
    queued_cores: int
    running_cores: int
    busy_cores: int


@dataclass(frozen=True)
class Summary:
    workload: str
    jobs: int
    finished: int
    unrunnable: int  # match no entry, or outlast every pilot that they match; left out of the other figures
    seconds: float  # until the last job ended
    wait_seconds: dict[str, float]  # all of a job's time in the queue: mean, median, p95, max
    core_hours: dict[str, float]  # used by jobs that finished, lost with jobs that were ended, unused
    unused_core_hours: dict[str, float]
    jobless_core_hours: float  # the part of those in pilots that never ran a job
    pilots: dict[str, int]
    peak_cores: int

    @property
    def unused_share(self) -> float:
        return self.core_hours["unused"] / (sum(self.core_hours.values()) or 1)


class Outcome(NamedTuple):
    summary: Summary
    samples: list[Sample]
    waits: list[float]


def simulate(
    scenario: Scenario, policy: Policy | None = None, progress: Callable[[float], None] | None = None
) -> Outcome:
    policy = policy or Planner(scenario)
    grid = Grid(scenario, policy.idle_timeouts)
    pool, clock, cycle = grid.pool, grid.clock, scenario.cycle
    longest_life = max((site.offer.runs_for for site in scenario.sites), default=0)
    samples, turn = [], 0
    while True:
        clock.advance(turn * cycle)
        pool.admit()
        pool.negotiate()
        sleep = policy.act(grid)
        waiting = sum(map(len, pool.waiting.values()))
        samples.append(Sample(clock.now, waiting, grid.queued_cores, grid.running_cores, pool.busy_cores))
        if progress:
            progress(pool.finished / max(len(pool.runnable), 1))
        quiet = clock.now - pool.progress_at
        if not (waiting or pool.busy_cores or pool.to_come) and _settled(grid, quiet, policy):
            break
        if not pool.to_come and quiet > GIVE_UP + (longest_life if pool.busy_cores else 0):
            break
        arrival = scenario.jobs[pool.to_come[0]].submitted if pool.to_come else math.inf
        wake = min(clock.now + sleep, clock.next_event, arrival, clock.now + 3600)
        turn = max(turn + 1, math.ceil(wake / cycle))
    for job in (job for queue in pool.waiting.values() for job in queue):
        pool.waited[job] += clock.now - pool.queued_at[job]
    for line in (line for cluster in grid.clusters for line in cluster.lines.values()):
        for pilot in [*line.starting, *line.joined]:
            pilot.settle(clock.now, pool.core_seconds)
    waits = [pool.waited[job] for job in pool.runnable]
    return Outcome(_summarise(scenario, grid, samples, waits), samples, waits)


def _settled(grid: Grid, quiet: float, policy: Policy) -> bool:
    """Whether the pilots have left too. Warm ones never do."""
    warm = any(line.warm for cluster in grid.clusters for line in cluster.lines.values())
    return quiet > max(policy.idle_timeouts) if warm else not grid.queued_cores + grid.running_cores


def _summarise(scenario: Scenario, grid: Grid, samples: list[Sample], waits: list[float]) -> Summary:
    hours = {kind: seconds / 3600 for kind, seconds in grid.pool.core_seconds.items()}
    unused = {kind: hours[kind] for kind in UNUSED}
    median, p95, most = np.percentile(waits or [0], [50, 95, 100]).tolist()
    return Summary(
        workload=scenario.name,
        jobs=len(scenario.jobs),
        finished=grid.pool.finished,
        unrunnable=len(scenario.jobs) - len(waits),
        seconds=grid.pool.progress_at,
        wait_seconds={"mean": float(np.mean(waits or [0])), "median": median, "p95": p95, "max": most},
        core_hours={"used": hours["used"], "lost": hours["lost"], "unused": sum(unused.values())},
        unused_core_hours=unused,
        jobless_core_hours=grid.jobless_core_seconds / 3600,
        pilots={kind: grid.pilots[kind] for kind in PILOT_COUNTS},
        peak_cores=max(sample.running_cores for sample in samples),
    )
