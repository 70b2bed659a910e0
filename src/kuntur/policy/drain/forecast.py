"""What draining a node would cost, averaged over ways in which its jobs may end."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from kuntur.policy.drain.model import Node
from kuntur.policy.drain.runtimes import STEPS, Floats, Kind, RunTimes

_FUTURES = 16
_BATCH = 256  # nodes, which bounds the memory
_DRAWS = (np.random.default_rng(0).random((1021, _FUTURES)).argsort() + 0.5) / _FUTURES
_NEVER = 1e12


class Cost(NamedTuple):
    idle: float  # core-seconds
    wait: float


def costs(
    nodes: Sequence[Node],
    size: tuple[int, int],
    kept: Collection[int],
    filler: float,
    times: RunTimes,
    now: float,
) -> list[Cost]:
    """To free this many cores and megabytes on each node.

    Jobs that large, if their width is `kept`, free nothing: their room goes to their like. `filler` is how long
    the shortest waiting jobs run, and so the longest that a core stays idle.
    """
    found: list[Cost] = []
    for first in range(0, len(nodes), _BATCH):
        found += _costs(nodes[first : first + _BATCH], size, kept, filler, times, now)
    return found


def _costs(
    nodes: Sequence[Node],
    size: tuple[int, int],
    kept: Collection[int],
    filler: float,
    times: RunTimes,
    now: float,
) -> list[Cost]:
    kinds: dict[Kind, int] = {}
    rows = [
        (at, place, kinds.setdefault(job.kind, len(kinds)), job.cpus, job.memory, job.started, job.kind.limit)
        for at, node in enumerate(nodes)
        for place, job in enumerate(node.jobs, start=1)
        if job.cpus < size[0] or job.memory < size[1] or job.cpus not in kept
    ]
    at, place, kind, cpus, memory, started, limit = np.array(rows, dtype=np.int64).reshape(-1, 7).T
    quantiles = np.array([times.quantiles(each) for each in kinds]).reshape(-1, STEPS + 1)[kind]

    # By node, future and job. Place 0 is what is free already.
    shape = (len(nodes), place.max(initial=0) + 1)
    ends = np.full((shape[0], _FUTURES, shape[1]), _NEVER)
    ends[:, :, 0] = 0
    draws = _DRAWS[(started + 31 * place) % len(_DRAWS)]
    ends[at, :, place] = _remaining(quantiles, np.maximum(now - started, 0), limit, draws)
    cores, megabytes = np.zeros(shape), np.zeros(shape)
    cores[at, place], megabytes[at, place] = cpus, memory
    cores[:, 0], megabytes[:, 0] = [n.free_cpus for n in nodes], [n.free_memory for n in nodes]

    order, each = ends.argsort(axis=2), np.arange(len(nodes))[:, None, None]
    ends.sort(axis=2)
    freed = cores[each, order]
    enough = (freed.cumsum(axis=2) >= size[0]) & (megabytes[each, order].cumsum(axis=2) >= size[1])
    ready = np.where(enough, ends, _NEVER).min(axis=2)
    idle = (freed * np.clip(ready[:, :, None] - ends, 0, filler)).sum(axis=2)
    return list(map(Cost, idle.mean(axis=1).tolist(), ready.mean(axis=1).tolist()))


def _remaining(quantiles: Floats, age: Floats, limit: Floats, draws: Floats) -> Floats:
    """For each job, draws from the part of its kind's record that is longer than it has run."""
    job = np.arange(len(age))[:, None]
    age = age[:, None]
    step = np.clip((quantiles <= age).sum(axis=1, keepdims=True) - 1, 0, STEPS - 1)
    low, high = quantiles[job, step], quantiles[job, step + 1]
    passed = step + np.clip((age - low) / np.maximum(high - low, 1e-9), 0, 1)
    level = passed + draws * (STEPS - passed)
    step = np.minimum(level.astype(np.int64), STEPS - 1)
    low, high = quantiles[job, step], quantiles[job, step + 1]
    left = low + (level - step) * (high - low) - age
    # Past its whole record, a job may run as long again. A limit that it has passed is not being enforced.
    most = np.where(limit[:, None] > age, np.minimum(limit[:, None] - age, age), age)
    return np.maximum(np.where(age < quantiles[:, -1:], left, draws * most), 1)
