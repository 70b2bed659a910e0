"""The controller's own work in one cycle, from the collector's answer to the plan, with half the pool to win."""

import json
import random
import resource
import time

from kuntur.policy.drain.config import DrainConfig
from kuntur.policy.drain.model import Demand, Snapshot
from kuntur.policy.drain.nodes import to_nodes
from kuntur.policy.drain.planner import plan
from kuntur.policy.drain.runtimes import Kind, RunTimes

CORES, USERS, LIMIT = 32, 200, 86400


def node_ads(count: int, now: int) -> list[dict[str, object]]:
    draw = random.Random(1)
    return [
        {
            "Name": f"slot1@node{n}",
            "MyAddress": f"<127.0.0.1:1?sock=node{n}>",
            "SlotID": 1,
            "Start": "MY.KunturDrainAdmits",
            "TotalSlotCpus": CORES,
            "TotalSlotMemory": CORES * 2000,
            "Cpus": 0,
            "Memory": 0,
            "ChildCpus": [1] * CORES,
            "ChildMemory": [2000] * CORES,
            "ChildRemoteUser": [f"user{draw.randrange(USERS)}" for _ in range(CORES)],
            "ChildKunturDrainLimit": [LIMIT] * CORES,
            "ChildJobStart": [now - draw.randrange(20000) for _ in range(CORES)],
        }
        for n in range(count)
    ]


def time_a_cycle(count: int) -> None:
    now, draw = int(time.time()), random.Random(2)
    kinds = [Kind(f"user{n}", LIMIT, 1) for n in range(USERS)]
    times = RunTimes(
        (k, [int(draw.expovariate(1 / (300 + 150 * n))) for _ in range(200)]) for n, k in enumerate(kinds)
    )
    demands = [
        Demand(f"{cpus} {n}", "wide", cpus, cpus * 2000, 5000) for cpus in (4, 8, 16) for n in range(5)
    ]
    text, began = json.dumps(node_ads(count, now)), time.process_time()
    nodes, _ = to_nodes(json.loads(text), (), now)
    decided = plan(Snapshot(nodes, demands, kinds, times), DrainConfig(), now)
    seconds, peak = time.process_time() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
    print(f"{count:,} nodes, {len(decided.decisions):,} to drain: {seconds:.1f} s of CPU, {peak} MB")
