"""Partitionable slots, a negotiator and reused claims, event by event, under some way of draining."""

import heapq
import itertools
import math
from collections import Counter
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Protocol

from kuntur.policy.drain.config import DrainConfig
from kuntur.policy.drain.model import Demand, Node, Reservation, Running, Snapshot
from kuntur.policy.drain.planner import plan
from kuntur.policy.drain.runtimes import Kind, RunTimes
from kuntur.simulate.cluster_model import HOUR, Cluster, Queue

# Whom the negotiator serves first. Among equals it is the user with the fewest cores for their weight.
_ORDERS = {"widest first": -1, "fair share": 0, "narrowest first": 1}


@dataclass(eq=False)
class Machine:
    name: str
    cpus: int
    memory: int
    free_cpus: int
    free_memory: int
    jobs: dict[int, Running] = field(default_factory=dict)
    seen_as: Node | None = None  # until it changes


class Drainer(Protocol):
    interval: int

    def look(self, farm: "Farm", now: float) -> None: ...

    def admits(self, machine: Machine, queue: Queue, now: float) -> bool: ...

    def keeps_claim(self, machine: Machine, queue: Queue, now: float) -> bool: ...


@dataclass(frozen=True)
class Outcome:
    """In core-hours."""

    idle: float
    by_width: dict[int, float]

    @property
    def wide(self) -> float:
        return sum(hours for width, hours in self.by_width.items() if width > 1)


class Farm:
    def __init__(self, cluster: Cluster, drainer: Drainer, seed: int, order: str) -> None:
        sizes = [(cpus, memory) for count, cpus, memory in cluster.nodes for _ in range(count)]
        self.machines = [Machine(f"node{n}", *size, *size) for n, size in enumerate(sizes)]
        self.queues = [Queue(user, seed) for user in cluster.users]
        self.history: list[tuple[Kind, int]] = []
        self._cluster, self._drainer, self._order = cluster, drainer, _ORDERS[order]
        self._ends: list[tuple[float, int, Machine, Queue, float]] = []
        self._ids = itertools.count()
        self._used = Counter[int]()
        self._window = (0.0, 0.0)

    def run(self, warm_up: float, hours: float) -> Outcome:
        """It fills with single-core jobs. The first `warm_up` hours are not counted."""
        first, last = self._window = warm_up * HOUR, (warm_up + hours) * HOUR
        negotiation, look = 0.0, self._cluster.negotiation / 2
        while (now := min(negotiation, look)) < last:
            while self._ends and self._ends[0][0] <= now:
                self._end(*heapq.heappop(self._ends))
            if now == negotiation:
                self._negotiate(now)
                negotiation += self._cluster.negotiation
            else:
                self._drainer.look(self, now)
                look += self._drainer.interval
        whole = sum(machine.cpus for machine in self.machines) * (last - first)
        used = {width: seconds / HOUR for width, seconds in self._used.items()}
        return Outcome(whole / HOUR - sum(used.values()), used)

    def _negotiate(self, now: float) -> None:
        for queue in self.queues:
            queue.advance(now)
        machines = sorted([each for each in self.machines if each.free_cpus], key=attrgetter("free_cpus"))
        widest = machines[-1].free_cpus if machines else 0
        asking = [q for q in self.queues if q.waiting and q.cpus <= widest and (now or q.cpus == 1)]
        admits = self._drainer.admits
        while asking and machines:
            queue = min(asking, key=lambda each: (self._order * each.cpus, each.cores / each.user.weight))
            for machine in machines:
                fits = machine.free_cpus >= queue.cpus and machine.free_memory >= queue.memory
                if fits and admits(machine, queue, now):
                    self._start(machine, queue, now, now)
                    if not machine.free_cpus:
                        machines.remove(machine)
                    break
            else:
                asking.remove(queue)

    def _start(self, machine: Machine, queue: Queue, now: float, claimed: float) -> None:
        job, end = next(self._ids), now + queue.run_time()
        machine.jobs[job] = Running(queue.kind, queue.cpus, queue.memory, now)
        self._take(machine, queue, 1)
        self._used[queue.cpus] += int(
            queue.cpus * max(min(end, self._window[1]) - max(now, self._window[0]), 0)
        )
        heapq.heappush(self._ends, (end, job, machine, queue, claimed))

    def _end(self, now: float, job: int, machine: Machine, queue: Queue, claimed: float) -> None:
        self.history.append((queue.kind, int(now - machine.jobs.pop(job).started)))
        self._take(machine, queue, -1)
        is_young = now - claimed <= self._cluster.claim_worklife
        if is_young and queue.waiting and self._drainer.keeps_claim(machine, queue, now):
            self._start(machine, queue, now, claimed)

    @staticmethod
    def _take(machine: Machine, queue: Queue, jobs: int) -> None:
        machine.free_cpus -= jobs * queue.cpus
        machine.free_memory -= jobs * queue.memory
        machine.seen_as = None
        queue.cores += jobs * queue.cpus


class Controller:
    """Kuntur's planner, told only what the service reads: the ads, the queue, and the history of ended jobs."""

    def __init__(self, config: DrainConfig) -> None:
        self.interval, self._config = config.interval, config
        self._reservations: dict[str, Reservation | None] = {}
        self._times = RunTimes()

    def look(self, farm: Farm, now: float) -> None:
        for kind, seconds in farm.history:
            self._times.add(kind, seconds)
        farm.history.clear()
        waiting = [queue for queue in farm.queues if queue.waiting]
        demands = [Demand(q.kind.user, q.kind.user, q.cpus, q.memory, q.DEPTH) for q in waiting if q.cpus > 1]
        nodes = [self._node(machine) for machine in farm.machines]
        snapshot = Snapshot(nodes, demands, [queue.kind for queue in waiting], self._times)
        for decision in plan(snapshot, self._config, now).decisions:
            self._reservations[decision.node] = decision.reservation

    def _node(self, m: Machine) -> Node:
        reservation = self._reservations.get(m.name)
        if m.seen_as is None or m.seen_as.reservation is not reservation:
            jobs = tuple(m.jobs.values())
            m.seen_as = Node(m.name, m.cpus, m.memory, m.free_cpus, m.free_memory, jobs, True, reservation)
        return m.seen_as

    def admits(self, machine: Machine, queue: Queue, now: float) -> bool:
        reservation = self._reservations.get(machine.name)
        free = (machine.free_cpus, machine.free_memory)
        return not reservation or start_admits(reservation, free, queue.kind, queue.memory)

    def keeps_claim(self, machine: Machine, queue: Queue, now: float) -> bool:
        reservation = self._reservations.get(machine.name)
        return not (reservation and (reservation.drain or queue.cpus > 1))


def start_admits(reservation: Reservation, free: tuple[int, int], kind: Kind, memory: int) -> bool:
    """What a startd makes of `hook.admits`. A test compares the two."""
    for hold in reservation.holds:
        whole = min(hold.rooms, free[0] // hold.cpus, free[1] // hold.memory)
        rooms = min(hold.rooms, whole + hold.draining)
        if kind.cpus >= hold.cpus and memory >= hold.memory:
            continue
        if free[0] - kind.cpus >= rooms * hold.cpus and free[1] - memory >= rooms * hold.memory:
            continue
        backfills = free[0] - kind.cpus >= dict(reservation.backfill).get(kind, math.inf)
        if not (hold.draining and not whole and backfills):
            return False
    return True
