"""What draining a node would cost, averaged over ways in which its jobs may end."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain
from typing import NamedTuple

import numpy as np

from kuntur.policy.drain.model import Node, Running
from kuntur.policy.drain.runtimes import STEPS, Floats, RunTimes

_HASTE = 0.05  # the idle core-hours that it is worth to have a core-hour of multi-core work sooner
_BATCH = 256  # nodes, which bounds the memory
_NEVER = 1e12


class Cost(NamedTuple):
    idle: float  # core-seconds
    wait: float


@dataclass(frozen=True)
class Forecast:
    """For freeing this many cores and megabytes."""

    cpus: int
    memory: int
    kept: Collection[int]  # a job this large, of one of these widths, leaves its room to its like
    times: RunTimes
    now: float

    def price(self, cost: Cost) -> float:
        return cost.idle + _HASTE * self.cpus * cost.wait

    def costs(self, nodes: Sequence[Node], futures: int, longest_gap: float = math.inf) -> list[Cost]:
        """A core that is free for longer than `longest_gap` is taken to be backfilled for the rest."""
        batches = (nodes[first : first + _BATCH] for first in range(0, len(nodes), _BATCH))
        return [cost for batch in batches for cost in self._costs(batch, futures, longest_gap)]

    def remaining(self, jobs: Sequence[Running]) -> list[float]:
        quantiles = np.array([self.times.quantiles(job.kind) for job in jobs]).reshape(-1, STEPS + 1)
        age, limit = np.array([(self.now - job.started, job.kind.limit) for job in jobs]).reshape(-1, 2).T
        return list(_remaining(quantiles, np.maximum(age, 0), limit, _draws(16)[:1]).mean(axis=1))

    def _costs(self, nodes: Sequence[Node], futures: int, longest_gap: float) -> list[Cost]:
        jobs = np.concatenate([node.table for node in nodes])
        at = np.repeat(np.arange(len(nodes)), [len(node.jobs) for node in nodes])
        each_kind = list(chain.from_iterable(node.kinds for node in nodes))
        kinds = {kind: number for number, kind in enumerate(set(each_kind))}
        kind = list(map(kinds.__getitem__, each_kind))
        quantiles = np.array([self.times.quantiles(each) for each in kinds]).reshape(-1, STEPS + 1)[kind]
        place, cpus, memory, started, limit = jobs.T
        frees = (cpus < self.cpus) | (memory < self.memory) | (cpus[:, None] != list(self.kept)).all(axis=1)

        # By node, future and job. Place 0 is what is free already.
        shape = (len(nodes), place.max(initial=0) + 1)
        ends = np.full((shape[0], futures, shape[1]), _NEVER)
        ends[:, :, 0] = 0
        draws = _draws(futures)
        draws = draws[(started + 31 * place) % len(draws)]
        ends[at, :, place] = _remaining(quantiles, np.maximum(self.now - started, 0), limit, draws)
        cores, megabytes = np.zeros(shape), np.zeros(shape)
        cores[at, place], megabytes[at, place] = cpus * frees, memory * frees
        cores[:, 0], megabytes[:, 0] = [n.free_cpus for n in nodes], [n.free_memory for n in nodes]

        order = ends.argsort(axis=2) + shape[1] * np.arange(len(nodes))[:, None, None]
        ends.sort(axis=2)
        freed = cores.take(order)
        enough = (freed.cumsum(axis=2) >= self.cpus) & (megabytes.take(order).cumsum(axis=2) >= self.memory)
        ready = np.where(enough, ends, _NEVER).min(axis=2)
        idle = (freed * (ready[:, :, None] - ends).clip(0, longest_gap)).sum(axis=2)
        return list(map(Cost, idle.mean(axis=1).tolist(), ready.mean(axis=1).tolist()))


@cache
def _draws(futures: int) -> Floats:
    """Evenly spread in each row, and fixed, so that the same pool gets the same plan."""
    draws: Floats = (np.random.default_rng(0).random((1021, futures)).argsort() + 0.5) / futures
    return draws


def _remaining(quantiles: Floats, age: Floats, limit: Floats, draws: Floats) -> Floats:
    """For each job, draws from the part of its kind's record that is longer than it has run."""
    row = (STEPS + 1) * np.arange(len(age))[:, None]  # `take` is several times quicker than two indices
    age = age[:, None]
    step = (quantiles[:, 1:-1] <= age).sum(axis=1, keepdims=True)
    low, high = quantiles.take(row + step), quantiles.take(row + step + 1)
    passed = step + ((age - low) / np.maximum(high - low, 1e-9)).clip(0, 1)
    level = passed + draws * (STEPS - passed)
    step = np.minimum(level.astype(np.int64), STEPS - 1)
    low, high = quantiles.take(row + step), quantiles.take(row + step + 1)
    left = low + (level - step) * (high - low) - age
    # Past its whole record, a job may run as long again. A limit that it has passed is not being enforced.
    most = np.where(limit[:, None] > age, np.minimum(limit[:, None] - age, age), age)
    return np.maximum(np.where(age < quantiles[:, -1:], left, draws * most), 1)
