"""Kuntur's own frontend and factory rules, acting on the model."""

import math
from typing import Protocol

from kuntur.core.messages import Request, Size
from kuntur.factory.obey import obey
from kuntur.frontend.model import Shape, Slot, Snapshot
from kuntur.frontend.planner import plan
from kuntur.simulate.grid import Grid
from kuntur.simulate.pilots import Pilot
from kuntur.simulate.scenario import Scenario


class Policy(Protocol):
    idle_timeouts: tuple[float, float]  # before a pilot's first job, and after its last

    def act(self, grid: Grid) -> float:
        """Submits and cancels pilots. Returns how many seconds it may sleep, if nothing happens."""


class Planner:
    def __init__(self, scenario: Scenario) -> None:
        self.ads, self.config = scenario.ads, scenario.config
        self.idle_timeouts: tuple[float, float] = (self.config.pilot_idle_timeout,) * 2
        self.warm = any(group.min_pilots for group in self.config.all_groups.values())
        self.site = {site.offer.name: index for index, site in enumerate(scenario.sites)}

    def act(self, grid: Grid) -> float:
        pool, now, config = grid.pool, grid.clock.now, self.config
        if not (pool.waiting or grid.queued_cores or self.warm):
            return math.inf
        offers = [cluster.offer(now) for cluster in grid.clusters]
        shapes = [Shape(self.ads[i], len(jobs), since=pool.since[i]) for i, jobs in pool.waiting.items()]
        lines = [line for cluster in grid.clusters for line in cluster.lines.values()]
        slots = [_slot(pilot) for line in lines for pilot in line.joined]
        for line in lines:
            line.warm = 0
        requests = []
        for asked in plan(Snapshot(now, offers, shapes, slots), config).decisions:
            grid.clusters[self.site[asked.entry]].lines[asked.group].warm = asked.warm
            requests.append(
                Request(
                    config.vo,
                    asked.group,
                    asked.entry,
                    asked.pressure,
                    asked.max_pilots,
                    asked.keep_queued,
                    group_limit=config.all_groups[asked.group].max_pilots,
                    pool_limit=config.max_pilots,
                )
            )
        orders = obey(offers, requests, now)
        for request, submit, cancel in orders:
            grid.cancel_newest(self.site[request.entry], request.group, cancel)
            grid.submit(self.site[request.entry], request.group, submit)
        # Lateness, back-off, pauses and the retirement of warm pilots come about by the clock alone.
        troubled = any(o.health.failures or any(p.unused for p in o.pilots) for o in offers)
        return 0 if orders else 30 if grid.queued_cores or troubled or self.warm else 3600


def _slot(pilot: Pilot) -> Slot:
    offer = pilot.offer
    return Slot(
        pilot.record.id,
        offer.name,
        pilot.group,
        Size(*pilot.free),
        pilot.accepts_until,
        pilot.runs_until,
        bool(pilot.jobs),
        offer.attrs,
    )
