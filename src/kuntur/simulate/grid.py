"""The modelled sites: each pilot's way from submission to its end, and what a factory would see of it."""

import math
import random
from collections import Counter, defaultdict, deque
from dataclasses import dataclass, field, replace
from typing import Any

from kuntur.core.messages import Offer, Pilots
from kuntur.factory import records
from kuntur.factory.health import TrackRecord, after_change
from kuntur.simulate.clock import Clock
from kuntur.simulate.pilots import Pilot
from kuntur.simulate.pool import Pool
from kuntur.simulate.scenario import Scenario, Site

SPELL = 1800  # seconds for which a site's queue stays as fast or as slow as it is
_ENDINGS = {
    "done": records.Phase.DONE,
    "unused": records.Phase.DONE,
    "failed": records.Phase.FAILED,
    "cancelled": records.Phase.CANCELLED,
    "preempted": records.Phase.LOST,
}


@dataclass
class Line:
    """One group's pilots at one site, oldest first."""

    queued: dict[Pilot, None] = field(default_factory=dict)
    starting: dict[Pilot, None] = field(default_factory=dict)
    joined: dict[Pilot, None] = field(default_factory=dict)
    warm: int = 0

    def counts(self, group: str, track: TrackRecord) -> Pilots:
        unused, last_unused = track.unused.get(group, (0, 0))
        return Pilots(
            group,
            queued=len(self.queued),
            running=len(self.starting) + len(self.joined),
            starting=tuple(pilot.record.id for pilot in self.starting),
            oldest_queued=next((pilot.record.submitted for pilot in self.queued), None),
            unused=unused,
            last_unused=last_unused,
        )


class Cluster:
    """A site as it runs."""

    def __init__(self, site: Site, seed: int) -> None:
        self.site, self.seed = site, f"{seed} {site.offer.name}"
        self.random = random.Random(self.seed)
        self.lines: defaultdict[str, Line] = defaultdict(Line)
        self.ready: deque[Pilot] = deque()  # have waited their turn, and start when there is room
        self.running = 0
        self.track = TrackRecord()
        self.last_offer: Offer | None = None  # until a pilot changes

    def usual_wait(self, now: float) -> float:
        """The same at the same time, whatever the policy did before."""
        return self.site.queue_wait * random.Random(f"{self.seed} {now // SPELL}").lognormvariate(0, 0.5)

    def offer(self, now: float) -> Offer:
        down = "announced by the site" if self.site.outage(now) == "downtime" else ""
        if self.last_offer is None or self.last_offer.down != down:
            pilots = tuple(line.counts(group, self.track) for group, line in self.lines.items())
            self.last_offer = replace(self.site.offer, down=down, health=self.track.health, pilots=pilots)
        return self.last_offer


class Grid:
    def __init__(self, scenario: Scenario, idle_timeouts: tuple[float, float]) -> None:
        self.idle_timeouts = idle_timeouts  # before a pilot's first job, and after its last
        self.clock = Clock()
        self.pool = Pool(scenario, self.clock, lambda pilot: self._note(pilot, used=True), self._emptied)
        self.clusters = [Cluster(site, scenario.seed) for site in scenario.sites]
        self.pilots: Counter[str] = Counter()  # submitted, cancelled, started, failed, unused, preempted
        self.queued_cores = self.running_cores = 0
        self.jobless_core_seconds = 0.0
        for cluster in self.clusters:
            for kind, start, end in cluster.site.outages:
                if kind != "broken":
                    self.clock.at(start, self._lose_all, cluster)
                    self.clock.at(end, self._schedule, cluster)

    def submit(self, site: int, group: str, count: int) -> None:
        cluster, now = self.clusters[site], self.clock.now
        wait, cluster.last_offer = cluster.usual_wait(now), None
        line, offer = cluster.lines[group], cluster.site.offer
        lacking_warm = line.warm and line.warm - sum(
            p.record.warm for p in line.queued | line.starting | line.joined
        )
        for turn in range(count):
            self.pilots["submitted"] += 1
            record = records.Pilot(
                str(self.pilots["submitted"]), offer.name, "", group, "", now, turn < lacking_warm
            )
            pilot = Pilot(record, site, offer, group)
            line.queued[pilot] = None
            self.queued_cores += pilot.offer.size.cpus
            self.clock.at(now + wait * cluster.random.uniform(0.75, 1.25), self._ready, pilot)

    def cancel_newest(self, site: int, group: str, count: int) -> None:
        for pilot in list(self.clusters[site].lines[group].queued)[::-1][:count]:
            self.end(pilot, "cancelled")

    def end(self, pilot: Pilot, how: str) -> None:
        if pilot.state == "gone":
            return
        cluster, line, now = self.clusters[pilot.site], self._line(pilot), self.clock.now
        self.pilots[how] += 1
        if pilot.state == "queued":
            del line.queued[pilot]
            self.queued_cores -= pilot.offer.size.cpus
        else:
            del (line.joined if pilot.state == "joined" else line.starting)[pilot]
            pilot.settle(now, self.pool.core_seconds)
            self.pool.evict(pilot)
            cluster.running -= 1
            self.jobless_core_seconds += (
                0 if pilot.used else pilot.offer.size.cpus * (now - (pilot.record.started or 0))
            )
            self.running_cores -= pilot.offer.size.cpus
            self.clock.at(now, self._schedule, cluster)
        self._note(pilot, phase=_ENDINGS[how], farewell=how if how in ("done", "unused") else "")
        pilot.state = "gone"

    def _line(self, pilot: Pilot) -> Line:
        return self.clusters[pilot.site].lines[pilot.group]

    def _ready(self, pilot: Pilot) -> None:
        self.clusters[pilot.site].ready.append(pilot)
        self._schedule(self.clusters[pilot.site])

    def _schedule(self, cluster: Cluster) -> None:
        site, now = cluster.site, self.clock.now
        while cluster.ready and cluster.running < site.capacity and site.outage(now) in ("", "broken"):
            pilot = cluster.ready.popleft()
            if pilot.state == "queued":
                self._start(pilot, cluster)

    def _start(self, pilot: Pilot, cluster: Cluster) -> None:
        site, line, now = cluster.site, self._line(pilot), self.clock.now
        line.starting[pilot] = line.queued.pop(pilot)
        pilot.start(now)
        cluster.running += 1
        self._note(pilot, started=now or math.ulp(0))  # the factory reads 0 as "not yet"
        self.pilots["started"] += 1
        self.queued_cores -= site.offer.size.cpus
        self.running_cores += site.offer.size.cpus
        if site.outage(now) == "broken" or cluster.random.random() < site.failing:
            self.clock.at(now + site.startup, self.end, pilot, "failed")
        self.clock.at(now + site.startup, self._join, pilot)
        self.clock.at(pilot.runs_until, self.end, pilot, "done")
        if site.preemptions:
            self.clock.at(
                now + 3600 * cluster.random.expovariate(site.preemptions), self.end, pilot, "preempted"
            )

    def _join(self, pilot: Pilot) -> None:
        if pilot.state == "starting":
            line = self._line(pilot)
            pilot.settle(self.clock.now, self.pool.core_seconds)
            pilot.state = "joined"
            line.joined[pilot] = self.pool.open[pilot] = line.starting.pop(pilot)
            self._note(pilot, joined=self.clock.now)
            self._emptied(pilot)

    def _emptied(self, pilot: Pilot) -> None:
        now = self.clock.now
        patience = math.inf if pilot.record.warm else self.idle_timeouts[pilot.used]
        self.clock.at(
            max(now, min(now + patience, pilot.accepts_until)), self._leave_if_idle, pilot, pilot.changed
        )

    def _leave_if_idle(self, pilot: Pilot, since: float) -> None:
        if not pilot.jobs and pilot.changed == since:
            self.end(pilot, "done" if pilot.used else "unused")

    def _note(self, pilot: Pilot, **news: Any) -> None:
        cluster, before = self.clusters[pilot.site], pilot.record
        pilot.record, cluster.last_offer = replace(before, **news), None
        cluster.track = after_change(cluster.track, before, pilot.record, self.clock.now)

    def _lose_all(self, cluster: Cluster) -> None:
        for line in cluster.lines.values():
            for pilot in [*line.starting, *line.joined]:
                self.end(pilot, "preempted")
