"""Models of condor_defrag and of Liverpool's Fallow, and the settings over which each is searched."""

import itertools
import random
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from kuntur.simulate.cluster import Farm, Machine
from kuntur.simulate.cluster_model import HOUR, Cluster, Queue


@dataclass
class Fallow:
    """Its 8 becomes each waiting width in turn, widest first, and they split the setpoint evenly."""

    setpoint: int = 250
    interval: int = 300
    flags: dict[Machine, int] = field(default_factory=dict, repr=False)
    leaving: dict[Machine, float] = field(default_factory=dict, repr=False)

    def look(self, farm: Farm, now: float) -> None:
        for machine, width in list(self.flags.items()):
            if self.leaving.get(machine, now + 1) <= now:
                del self.flags[machine], self.leaving[machine]
            elif machine.free_cpus >= width:
                self.leaving.setdefault(machine, now + 61)
        waiting = {queue.cpus for queue in farm.queues if queue.waiting}
        widths = sorted(waiting - {1}, reverse=True) if 1 in waiting else []
        self.flags = {machine: width for machine, width in self.flags.items() if width in widths}
        running = Counter[int]()
        for queue in farm.queues:
            running[queue.cpus] += queue.cores // queue.cpus
        for width in widths:
            self._steer(farm, width, round(self.setpoint / len(widths) / width) - running[width])
        self.leaving = {machine: at for machine, at in self.leaving.items() if machine in self.flags}

    def _steer(self, farm: Farm, width: int, missing: int) -> None:
        flagged = [machine for machine, each in self.flags.items() if each == width]
        draining = [machine for machine in flagged if machine not in self.leaving]
        shortfall = missing - len(flagged)

        def narrow(machine: Machine) -> int:
            return sum(job.cpus for job in machine.jobs.values() if job.cpus < width)

        def score(machine: Machine) -> float:
            return machine.free_cpus + narrow(machine) / (width - machine.free_cpus)

        if shortfall > 0:
            others = [machine for machine in farm.machines if machine not in self.flags]
            candidates = [m for m in others if m.free_cpus < width <= m.free_cpus + narrow(m)]
            self.flags |= dict.fromkeys(sorted(candidates, key=score, reverse=True)[:shortfall], width)
        elif shortfall < 0:
            for machine in sorted(draining, key=score)[:-shortfall]:
                del self.flags[machine]

    def admits(self, machine: Machine, queue: Queue, now: float) -> bool:
        return queue.cpus >= self.flags.get(machine, 0) or now >= self.leaving.get(machine, now + 1)

    keeps_claim = admits


@dataclass
class Defrag:
    """Jobs are given all the retirement time they need, so none is evicted and no work is lost."""

    per_hour: float = 0
    interval: int = 600
    concurrent: int = 10**6
    most_whole: int = 10**6
    whole: int = 0  # the free cores that make a machine whole, and cancel its drain; 0 is all
    rank: str = "badput"
    draining: set[Machine] = field(default_factory=set, repr=False)
    credit: float = field(default=0, repr=False)

    def _is_whole(self, machine: Machine) -> bool:
        return machine.free_cpus >= min(self.whole or machine.cpus, machine.cpus)

    def look(self, farm: Farm, now: float) -> None:
        busy, whole = len(self.draining), {machine for machine in farm.machines if self._is_whole(machine)}
        self.draining -= whole
        count, self.credit = divmod(self.credit + self.per_hour * self.interval / HOUR, 1)
        if not count or busy >= self.concurrent or len(whole) >= self.most_whole:
            return

        def badness(machine: Machine) -> float:
            if self.rank == "badput":
                return sum(job.cpus * (now - job.started) for job in machine.jobs.values())
            singles = sum(job.cpus == 1 for job in machine.jobs.values())
            return -singles / ((self.whole or machine.cpus) - machine.free_cpus)

        others = [
            machine for machine in farm.machines if machine not in whole and machine not in self.draining
        ]
        self.draining |= set(sorted(others, key=badness)[: int(count)])

    def admits(self, machine: Machine, queue: Queue, now: float) -> bool:
        if machine.free_cpus == machine.cpus:
            self.draining.discard(machine)  # it resumes by itself
        return machine not in self.draining

    def keeps_claim(self, machine: Machine, queue: Queue, now: float) -> bool:
        return machine not in self.draining


def fallows(cluster: Cluster) -> Iterator[Fallow]:
    cores = sum(count * cpus for count, cpus, _ in cluster.nodes)
    for part, interval in itertools.product((0.4, 0.55, 0.7, 0.85, 1, 1.2, 1.5), (60, 300)):
        yield Fallow(round(part * cluster.share * cores), interval)


def defrags(cluster: Cluster, count: int = 24) -> Iterator[Defrag]:
    draw, widths = random.Random(0), sorted({user.cpus for user in cluster.users} - {1})
    for _ in range(count):
        yield Defrag(
            per_hour=round(2 ** draw.uniform(-1, 5), 1),
            interval=draw.choice((60, 60, 300, 600)),
            concurrent=draw.choice((1, 2, 4, 8, 16, 10**6)),
            most_whole=draw.choice((1, 4, 10**6)),
            whole=draw.choice((*widths, widths[-1], widths[-1])),
            rank=draw.choice(("badput", "nearest", "nearest")),
        )
