"""Where Kuntur's idle core-hours go, and how many would be left if it knew when each running job ends."""

import argparse
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace

import numpy as np

from bench.drain import HOURS, WARM_UP, Point, least_idle
from bench.drain_clusters import CLUSTERS
from bench.drain_rivals import fallows
from kuntur.policy.drain.config import DrainConfig
from kuntur.policy.drain.model import Node
from kuntur.policy.drain.runtimes import STEPS, Floats, Kind, RunTimes
from kuntur.simulate.cluster import Controller, Farm, Machine
from kuntur.simulate.cluster_model import HOUR, Queue

SEED, ORDER = 101, "widest first"
CAUSES = ("first drains", "drained again", "given up", "other", "latency")


class AuditedFarm(Farm):
    """A core that a negotiation leaves free stays so until the next. All other idle time is the wait for one."""

    def __init__(self, cluster: str, controller: Controller) -> None:
        super().__init__(CLUSTERS[cluster], controller, SEED, ORDER)
        self.causes, self._controller = defaultdict[str, float](float), controller
        self._sunk = defaultdict[Machine, float](float)
        self._most = Counter[Queue]()  # cores, in the present campaign

    def _start(self, machine: Machine, queue: Queue, now: float, claimed: float) -> None:
        super()._start(machine, queue, now, claimed)
        if queue.cpus > 1:
            cause = "first drains" if queue.cores > self._most[queue] else "drained again"
            self.causes[cause] += self._sunk.pop(machine, 0)
            self._most[queue] = max(self._most[queue], queue.cores)

    def _negotiate(self, now: float) -> None:
        super()._negotiate(now)
        self._most = Counter({queue: cores for queue, cores in self._most.items() if queue.waiting})
        for machine in self.machines if now >= WARM_UP * HOUR else ():
            idle = machine.free_cpus * self._cluster.negotiation / HOUR
            reservation = self._controller._reservations.get(machine.name)
            if reservation and reservation.drain:
                self._sunk[machine] += idle
            else:
                self.causes["other"] += idle
                self.causes["given up"] += self._sunk.pop(machine, 0)

    def audit(self) -> Point:
        outcome = self.run(WARM_UP, HOURS)
        self.causes["given up"] += sum(self._sunk.values())
        self.causes["latency"] = outcome.idle - sum(self.causes.values())
        return Point(outcome.wide, outcome.idle)


class ExactTimes(RunTimes):
    """A kind without a user runs for just its limit."""

    def quantiles(self, kind: Kind) -> Floats:
        return super().quantiles(kind) if kind.user else np.full(STEPS + 1, float(kind.limit))


class Seer(Controller):
    def __init__(self, config: DrainConfig) -> None:
        super().__init__(config)
        self._times, self._ends = ExactTimes(), dict[int, float]()

    def look(self, farm: Farm, now: float) -> None:
        self._ends = {job: end for end, job, *_ in farm._ends}
        super().look(farm, now)

    def _node(self, m: Machine) -> Node:
        known, node = m.seen_as, super()._node(m)
        if node is not known:
            jobs = tuple(
                job._replace(kind=Kind("", int(self._ends[number] - job.started) + 1, job.cpus))
                for number, job in m.jobs.items()
            )
            node = m.seen_as = replace(node, jobs=jobs)
        return node


def examine(name: str) -> str:
    cluster, config = CLUSTERS[name], DrainConfig(share=CLUSTERS[name].share)
    farm = AuditedFarm(name, Controller(config))
    ours = farm.audit()
    runs = [
        Farm(cluster, each, SEED, ORDER).run(WARM_UP, HOURS) for each in (Seer(config), *fallows(cluster))
    ]
    seer, *rival = (Point(run.wide, run.idle) for run in runs)
    parts = "".join(f"{farm.causes[cause] / ours.idle:15.0%}" for cause in CAUSES)
    ratios = "".join(f"{each.idle / least_idle(rival, each.wide):15.2f}" for each in (ours, seer))
    return f"{name:15}{ours.idle:15,.0f}{parts}{ratios}"


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    print(" " * 15 + "".join(f"{title:>15}" for title in ("idle", *CAUSES, "of Fallow's", "knowing ends")))
    with ProcessPoolExecutor() as pool:
        for line in pool.map(examine, CLUSTERS):
            print(line, flush=True)


if __name__ == "__main__":
    main()
