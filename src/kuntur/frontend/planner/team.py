"""One group's part of the problem: its shapes, its lanes, and which shape should go down which lane."""

from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import groupby

import numpy as np

from kuntur.core.messages import Pilots, Size
from kuntur.frontend.matching import Matches
from kuntur.frontend.model import Snapshot
from kuntur.frontend.planner.bins import Bins
from kuntur.frontend.planner.demand import Demand
from kuntur.frontend.planner.lanes import Lane, Outlook
from kuntur.frontend.planner.sizes import Ints, Mask, Sizes

WASTEFUL = 1.2  # a pilot suits a job that costs at most this much more there than at its best entry

Chooser = Callable[[Lane], Mask]


class Team:
    """Masks and `demand` are over `shapes`, which holds indices into the snapshot's."""

    def __init__(
        self, name: str, shapes: Ints, snapshot: Snapshot, matches: Matches, outlooks: list[Outlook]
    ):
        self.name = name
        self.lanes = [
            Lane(index, offer, outlook, next((p for p in offer.pilots if p.group == name), Pilots(name)))
            for index, (offer, outlook) in enumerate(zip(snapshot.offers, outlooks, strict=True))
        ]
        self.ranked = sorted(self.lanes, key=lambda lane: lane.outlook.rank)
        sizes = Sizes(matches.need[shapes], matches.runtime[shapes])
        fits = matches.fits[shapes]
        usable = np.array([not outlook.closed for outlook in outlooks], bool)
        options = np.bitwise_count(np.packbits(fits, axis=1) & np.packbits(usable)).sum(axis=1)
        order = np.lexsort((sizes.of_shape, options))
        self.shapes: Ints = shapes[order]
        self.fits: Mask = _by_entry(fits, order)
        self.choosy: Mask = options[order] < options.max(initial=0)
        self.demand = Demand(matches.jobs[self.shapes], sizes.of_shape[order], sizes)
        self.jobs: Ints = matches.jobs[self.shapes]  # 0 for a shape that only came of late
        self.cores: Ints = np.maximum(matches.need[self.shapes, 0], 1)
        self.plain: Mask = matches.need[self.shapes, 3] == 0
        self.busy_cores = 0  # in pilots without GPUs
        self.rooms: list[
            tuple[str, Bins, Mask]
        ] = []  # free in running pilots, and the shapes that they accept
        self.trials: dict[int, Mask] = {}  # by entry: the shapes that it is worth one pilot to find out about
        self.paused: dict[int, np.ndarray] = {}  # by entry: until when each shape gets no such pilot
        for index in np.flatnonzero(matches.maybe.any(axis=0)).tolist():
            self.trials[index] = matches.maybe[self.shapes, index]
        self.runnable: Mask = np.logical_or.reduce([self.fits.any(axis=0), *self.trials.values()])
        self._suited: dict[Size, Mask] = {}

    def into_rooms(self, demand: Demand) -> None:
        for entry, bins, accepted in self.rooms:
            if demand.total:
                demand.into_slots(entry, bins, accepted)

    def choices(self, lanes: list[Lane]) -> Iterator[tuple[list[Lane], Chooser]]:
        """Sets of lanes to fill in turn, each with the shapes that may open pilots there.

        Within a priority, jobs with few entries to choose from go first, and each job to pilots that suit it.
        """
        for _, level in groupby(lanes, key=lambda lane: lane.offer.priority):
            peers = list(level)
            if self.choosy.any():
                yield peers, lambda lane: self.suited(lane) & self.choosy
            yield peers, self.suited
            yield peers, self.allowed

    def suited(self, lane: Lane) -> Mask:
        size = lane.offer.size
        if size not in self._suited:
            self._suited[size] = self._cost(size) <= WASTEFUL * self._best_cost
        return self.allowed(lane) & self._suited[size]

    def allowed(self, lane: Lane) -> Mask:
        """A GPU pilot is for jobs that need a GPU, or that no other entry can run."""
        return self.able(lane) & self._gpu_only if lane.offer.size.gpus else self.able(lane)

    def able(self, lane: Lane) -> Mask:
        able: Mask = self.fits[lane.index]
        return able

    def _cost(self, size: Size) -> np.ndarray:
        cost: np.ndarray = self.demand.sizes.on(size).cost[self.demand.size]
        return cost

    @cached_property
    def _best_cost(self) -> np.ndarray:
        alike: dict[Size, list[int]] = {}
        for lane in self.lanes:
            if not lane.outlook.closed:
                alike.setdefault(lane.offer.size, []).append(lane.index)
        best = np.full(len(self.shapes), np.inf)
        for size, entries in alike.items():
            best = np.minimum(best, np.where(self.fits[entries].any(axis=0), self._cost(size), np.inf))
        return best

    @cached_property
    def _gpu_only(self) -> Mask:
        plain = [lane.index for lane in self.lanes if not lane.offer.size.gpus]
        return np.logical_not(self.fits[plain].any(axis=0))


def _by_entry(fits: Mask, order: Ints) -> Mask:
    """The transpose, in blocks that stay in the cache."""
    rows = np.empty(fits.shape[::-1], bool)
    for start in range(0, len(order), 256):
        rows[:, start : start + 256] = fits[order[start : start + 256]].T
    return rows
