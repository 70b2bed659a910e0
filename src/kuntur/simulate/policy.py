"""Kuntur's own frontend and factory rules, acting on the model."""

from typing import Protocol

from kuntur.factory.obey import obey
from kuntur.frontend.history import History
from kuntur.frontend.model import Shape, Snapshot
from kuntur.frontend.planner import plan
from kuntur.frontend.requests import request_for
from kuntur.simulate.grid import Grid
from kuntur.simulate.matched import Excerpt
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
        self.history = History()

    def act(self, grid: Grid) -> float:
        pool, now, config = grid.pool, grid.clock.now, self.config
        site = pool.matched.site
        offers = [cluster.offer(now) for cluster in grid.clusters]
        shapes = [Shape(self.ads[i], len(jobs), since=pool.since[i]) for i, jobs in pool.waiting.items()]
        lines = [line for cluster in grid.clusters for line in cluster.lines.values()]
        slots = [pilot.slot for line in lines for pilot in line.joined]
        for line in lines:
            line.warm = 0
        snapshot = Snapshot(now, offers, shapes, slots, trends=self.history.trends(now))
        decided = plan(snapshot, config, lambda seen, _: Excerpt(pool.matched, seen))
        self.history.note(now, decided.loads)
        for asked in decided.decisions:
            grid.clusters[site[asked.entry]].lines[asked.group].warm = asked.warm
        orders = obey(offers, [request_for(asked, config) for asked in decided.decisions], now)
        for request, submit, cancel in orders:
            grid.cancel_newest(site[request.entry], request.group, cancel)
            grid.submit(site[request.entry], request.group, submit)
        # Lateness, back-off, pauses, forecasts and the retirement of warm pilots come about by the clock alone.
        troubled = any(o.health.failures or any(p.unused for p in o.pilots) for o in offers)
        return (
            0
            if orders
            else 30
            if grid.queued_cores or (troubled and shapes) or snapshot.trends or self.warm
            else 3600
        )
