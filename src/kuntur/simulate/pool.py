"""The modelled HTCondor pool: a queue of jobs, the pilots that have joined, and a negotiator."""

from collections import deque
from collections.abc import Callable

import numpy as np

from kuntur.simulate.clock import Clock
from kuntur.simulate.matched import Matched
from kuntur.simulate.pilots import UNUSED, Pilot
from kuntur.simulate.scenario import Scenario


class Pool:
    def __init__(
        self,
        scenario: Scenario,
        clock: Clock,
        on_first_job: Callable[[Pilot], None],
        on_empty: Callable[[Pilot], None],
    ) -> None:
        self.jobs, self.clock = scenario.jobs, clock
        self.on_first_job, self.on_empty = on_first_job, on_empty
        offers = [site.offer for site in scenario.sites]
        self.matched = Matched(scenario)
        matches = self.matched.all
        groups = list(scenario.config.all_groups)
        self.group: list[str] = [groups[index] for index in matches.group.tolist()]
        self.need: list[list[int]] = np.maximum(matches.need, [1, 0, 0, 0]).tolist()
        self.runtime: list[int] = matches.runtime.tolist()
        self.fits: list[list[bool]] = matches.fits.tolist()
        longest = (matches.fits * [offer.runs_for for offer in offers]).max(axis=1, initial=-1).tolist()
        self.to_come = deque(i for i, job in enumerate(self.jobs) if job.duration < longest[job.shape])
        self.runnable = list(self.to_come)
        self.waiting: dict[int, deque[int]] = {}  # by shape; never an empty queue
        self.since: dict[int, float] = {}
        self.queued_at = [job.submitted for job in self.jobs]
        self.waited = [0.0] * len(self.jobs)
        self.open: dict[Pilot, None] = {}  # joined pilots with a free core
        self.core_seconds = dict.fromkeys(["used", "lost", *UNUSED], 0.0)
        self.busy_cores = self.finished = 0
        self.progress_at = 0.0

    def admit(self) -> None:
        while self.to_come and self.jobs[self.to_come[0]].submitted <= self.clock.now:
            job = self.to_come.popleft()
            self._queue_of(job).append(job)
            self.progress_at = self.clock.now

    def negotiate(self) -> None:
        """The oldest job's shape first, and into the fullest pilots first, as HTCondor does by default."""
        if not self.waiting or not self.open:
            return
        now = self.clock.now
        self.open = dict.fromkeys(pilot for pilot in self.open if now < pilot.accepts_until)
        for shape in sorted(self.waiting, key=lambda shape: self.waiting[shape][0]):
            fits, group, need, runtime = (
                self.fits[shape],
                self.group[shape],
                self.need[shape],
                self.runtime[shape],
            )
            able = [
                p for p in self.open if fits[p.site] and p.group == group and p.can_take(need, runtime, now)
            ]
            for pilot in sorted(able, key=lambda pilot: pilot.free[:2]):
                while shape in self.waiting and pilot.can_take(need, runtime, now):
                    self._start(shape, pilot)

    def evict(self, pilot: Pilot) -> None:
        now = self.clock.now
        for job, started in pilot.jobs.items():
            cores = self.need[self.jobs[job].shape][0]
            self.core_seconds["lost"] += cores * (now - started)
            self.busy_cores -= cores
            self.queued_at[job] = now
            self._queue_of(job).appendleft(job)
        pilot.jobs = {}
        self.open.pop(pilot, None)

    def _queue_of(self, job: int) -> deque[int]:
        shape = self.jobs[job].shape
        if shape not in self.waiting:
            self.waiting[shape], self.since[shape] = deque(), self.clock.now
        return self.waiting[shape]

    def _start(self, shape: int, pilot: Pilot) -> None:
        now, queue = self.clock.now, self.waiting[shape]
        job = queue.popleft()
        if not queue:
            del self.waiting[shape]
        pilot.settle(now, self.core_seconds)
        pilot.claim(self.need[shape], 1)
        pilot.jobs[job] = now
        if not pilot.used:
            self.on_first_job(pilot)
        if not pilot.free[0]:
            del self.open[pilot]
        self.busy_cores += self.need[shape][0]
        self.waited[job] += now - self.queued_at[job]
        self.clock.at(now + self.jobs[job].duration, self._finish, job, pilot)

    def _finish(self, job: int, pilot: Pilot) -> None:
        if job not in pilot.jobs:
            return
        now, shape = self.clock.now, self.jobs[job].shape
        need = self.need[shape]
        pilot.settle(now, self.core_seconds)
        self.core_seconds["used"] += need[0] * (now - pilot.jobs.pop(job))
        pilot.claim(need, -1)
        self.open[pilot] = None
        self.busy_cores -= need[0]
        self.finished += 1
        self.progress_at = now
        # The schedd reuses the claim for a like job, without waiting for the negotiator.
        if shape in self.waiting and pilot.can_take(need, self.runtime[shape], now):
            self._start(shape, pilot)
        elif not pilot.jobs:
            self.on_empty(pilot)
