"""One group's waiting jobs, as they are poured into bins. Each job is taken once."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kuntur.frontend.planner.bins import Bins, Need, Run
from kuntur.frontend.planner.lanes import Lane
from kuntur.frontend.planner.sizes import Ints, Mask, Sizes


class Poured(NamedTuple):
    stage: str
    entry: str
    shapes: Ints
    jobs: Ints


class Demand:
    """Shapes come in order of how few entries can run them, and the first are served first."""

    def __init__(self, jobs: Ints, size: Ints, sizes: Sizes) -> None:
        self.left = jobs.copy()
        self.waiting: Mask = jobs > 0
        self.total = int(jobs.sum())
        self.size = size
        self.sizes = sizes
        self.log: list[Poured] = []
        self.stage = ""

    def again(self, jobs: Ints) -> "Demand":
        """Some of the same jobs, to be given a second pilot."""
        return Demand(jobs, self.size, self.sizes)

    def into_pilots(self, lane: Lane, most: int, openers: Mask, riders: Mask) -> None:
        """Opens pilots for `openers` until the lane has `most`, and gives the room left to `riders`."""
        shapes = (openers & self.waiting).nonzero()[0]
        if not len(shapes):
            return
        size, bins, entry = lane.offer.size, lane.bins, lane.offer.name
        fit = self.sizes.on(size)
        empty = (size.cpus, size.memory, size.disk, size.gpus, math.inf, most)
        while len(shapes) and bins.opened < most:
            before = self.total
            self._pour(entry, bins, fit.needs, *self._first(shapes, fit.share, most - bins.opened), empty)
            shapes = shapes[self.waiting[shapes]] if self.total < before else shapes[:0]
        self._top_up(entry, bins, fit.needs, riders, fit.table)

    def into_slots(self, entry: str, bins: Bins, accepted: Mask) -> None:
        shapes = self._small_enough(bins, accepted, self.sizes.table)
        if len(shapes):
            cores = sum(run[0] * run[5] for run in bins.runs)
            self._pour(entry, bins, self.sizes.needs, *self._first(shapes, self.sizes.table[:, 0], cores))
            self._top_up(entry, bins, self.sizes.needs, accepted, self.sizes.table)

    def take(self, entry: str, shapes: Ints, jobs: Ints) -> None:
        self.left[shapes] -= jobs
        self.waiting[shapes] = self.left[shapes] > 0
        self.total -= int(jobs.sum())
        self.log.append(Poured(self.stage, entry, shapes, jobs))

    def _top_up(self, entry: str, bins: Bins, needs: Sequence[Need], riders: Mask, table: Ints) -> None:
        shapes = self._small_enough(bins, riders, table)
        if len(shapes):
            self._pour(entry, bins, needs, shapes, self.left[shapes])

    def _small_enough(self, bins: Bins, among: Mask, table: Ints) -> Ints:
        if not bins.runs or not self.total:
            return self.left[:0]
        shapes = (among & self.waiting).nonzero()[0]
        if not len(shapes):
            return shapes
        rooms = np.array(bins.runs).T[:5, :, None]
        fitting = np.logical_and.reduce(
            [need <= room for need, room in zip(table.T, rooms, strict=True)]
        ).any(axis=0)
        small: Ints = shapes[fitting[self.size[shapes]]]
        return small

    def _first(self, shapes: Ints, weight: np.ndarray, budget: float) -> tuple[Ints, Ints]:
        """The first jobs, up to a total weight. Packed by size alone, flexible jobs could crowd them out."""
        jobs, weights = self.left[shapes], weight[self.size[shapes]]
        load = (jobs * weights).cumsum()
        last = int(load.searchsorted(budget))
        if last < len(shapes):
            jobs[last] -= min(int((load[last] - budget) / weights[last] + 1e-6), jobs[last] - 1)
        return shapes[: last + 1], jobs[: last + 1]

    def _pour(
        self,
        entry: str,
        bins: Bins,
        needs: Sequence[Need],
        shapes: Ints,
        jobs: Ints,
        empty: Run | None = None,
    ) -> None:
        size = self.size[shapes]
        offered = np.bincount(size, jobs).astype(np.int64)
        present = offered.nonzero()[0]
        placed, short = [], False
        for kind, count in zip(present.tolist(), offered[present].tolist(), strict=True):
            done = bins.top_up(needs[kind], count) if bins.runs else 0
            if empty and done < count and bins.opened < empty[5]:
                done += bins.open((*empty[:5], empty[5] - bins.opened), needs[kind], count - done)
            placed.append(done)
            short = short or done < count
        if short:
            quota = np.zeros_like(offered)
            quota[present] = placed
            shapes, jobs = _share_out(shapes, jobs, size, quota)
        if len(shapes):
            self.take(entry, shapes, jobs)


def _share_out(shapes: Ints, jobs: Ints, size: Ints, quota: Ints) -> tuple[Ints, Ints]:
    """Gives each size's quota to the first shapes of that size."""
    order = quota[size].nonzero()[0]
    order = order[size[order].argsort(kind="stable")]
    size, jobs = size[order], jobs[order]
    before = jobs.cumsum() - jobs
    given = np.minimum(quota[size] - (before - before[size.searchsorted(size)]), jobs)
    some = given > 0
    return shapes[order[some]], given[some]
