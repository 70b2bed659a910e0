"""Kuntur's draining against condor_defrag and Fallow: idle core-hours at the same multi-core throughput."""

import argparse
import copy
import math
import sys
from collections.abc import Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from typing import NamedTuple

from bench.drain_clusters import CLUSTERS
from bench.drain_cycle import time_a_cycle
from bench.drain_rivals import Defrag, Fallow, defrags, fallows
from kuntur.policy.drain.config import DrainConfig
from kuntur.simulate.cluster import Controller, Drainer, Farm

# By whom the negotiator serves first. The planner was developed on 101 and 102.
SEEDS = {"widest first": (1, 2, 3), "fair share": (1,)}
WARM_UP, HOURS = 24, 72
TARGET = 0.5
LEGEND = """Core-hours, summed over the seeds. Idle is all unclaimed time, the wait for the negotiator included.
A tuned rival's figure is the least that its settings reach at Kuntur's throughput, on these same seeds,
with any two settings mixed. The target is judged with the widest jobs served first, as at Liverpool."""


class Point(NamedTuple):
    wide: float
    idle: float


def measure(cluster: str, drainer: Drainer, order: str) -> Point:
    runs = [
        Farm(CLUSTERS[cluster], copy.deepcopy(drainer), s, order).run(WARM_UP, HOURS) for s in SEEDS[order]
    ]
    return Point(sum(run.wide for run in runs), sum(run.idle for run in runs))


def least_idle(points: Sequence[Point], wide: float) -> float:
    """Infinite if no setting reaches that throughput."""
    above = [point for point in points if point.wide >= wide]
    mixed = [
        low.idle + (high.idle - low.idle) * (wide - low.wide) / (high.wide - low.wide)
        for high in above
        for low in points
        if low.wide < wide
    ]
    return min([*(point.idle for point in above), *mixed], default=math.inf)


def contenders(cluster: str) -> dict[str, list[Drainer]]:
    return {
        "Kuntur": [Controller(DrainConfig(share=CLUSTERS[cluster].share))],
        "condor_defrag, defaults": [Defrag()],
        "Fallow, defaults": [Fallow()],
        "condor_defrag, tuned": [*defrags(CLUSTERS[cluster])],
        "Fallow, tuned": [*fallows(CLUSTERS[cluster])],
    }


def compare(title: str, runs: dict[str, list[Future[Point]]]) -> float:
    points = {name: [run.result() for run in each] for name, each in runs.items()}
    (ours,), best = points["Kuntur"], math.inf
    print(f"\n{title:34}{'multi-core':>12}{'idle':>10}")
    for name, found in points.items():
        if name.endswith("tuned"):
            idle = least_idle([*found, *points[name.replace("tuned", "defaults")]], ours.wide)
            found, best = [max(found) if math.isinf(idle) else Point(ours.wide, idle)], min(best, idle)
            name += ", at most" * math.isinf(idle)
        print(f"  {name:32}{found[0].wide:12,.0f}{found[0].idle:10,.0f}")
    verdict = f"{ours.idle / best:.2f} of the better rival's" if best < math.inf else "no rival gets this far"
    print(f"  Kuntur's idle time: {verdict}", flush=True)
    return ours.idle / best


def main() -> int:
    argparse.ArgumentParser(description=__doc__).parse_args()
    print(LEGEND)
    with ProcessPoolExecutor() as pool:
        runs = {
            (cluster, order): {
                name: [pool.submit(measure, cluster, drainer, order) for drainer in drainers]
                for name, drainers in contenders(cluster).items()
            }
            for order in SEEDS
            for cluster in CLUSTERS
        }
        ratios = {case: compare(", ".join(case), each) for case, each in runs.items()}
    time_a_cycle(1000)
    time_a_cycle(10_000)
    missed = [cluster for cluster in CLUSTERS if ratios[cluster, "widest first"] > TARGET]
    print(f"\nTarget, at most {TARGET}: " + (f"missed on {', '.join(missed)}" if missed else "met"))
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
