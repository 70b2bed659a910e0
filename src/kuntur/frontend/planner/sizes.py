"""Job sizes: the few distinct needs among many shapes, and how well each suits a pilot."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from kuntur.core.messages import Size
from kuntur.frontend.planner.bins import Need

Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]

MOST_SIZES = 100
_STEPS = (1024, 32, 16, 8, 4, 2, 1)  # to a doubling of memory, tried in turn


class Sizes:
    """Largest first. Beyond MOST_SIZES, close sizes count as the largest among them."""

    def __init__(self, need: Ints, runtime: Ints) -> None:
        needs = np.maximum(np.column_stack([need, runtime]), [1, 0, 0, 0, 0])
        label, count = _label(needs)
        table = np.zeros((count, 5), np.int64)
        for resource in range(5):
            np.maximum.at(table[:, resource], label, needs[:, resource])
        cpus, memory, disk, gpus, seconds = table.T
        bulk = np.maximum.reduce([cpus, memory / 2048, disk / 20480])
        order = np.lexsort((-seconds, -memory, -bulk, -gpus))
        self.table = table[order]
        self.of_shape: Ints = np.argsort(order)[label]
        self._fits: dict[Size, Fit] = {}

    @cached_property
    def needs(self) -> list[Need]:
        return [tuple(row) for row in self.table.tolist()]

    def on(self, size: Size) -> "Fit":
        if size not in self._fits:
            self._fits[size] = Fit(self.table, size)
        return self._fits[size]


class Fit:
    """Every job size on a fresh pilot of one size. Matching has said which of them it can really run."""

    def __init__(self, table: Ints, size: Size) -> None:
        room = np.array([size.cpus, size.memory, size.disk, size.gpus, 0])
        self.table = np.minimum(table, room)  # a merged size may be larger than the job, and than the pilot
        asked = self.table > 0
        self.share = 1 / np.where(asked, room // np.maximum(self.table, 1), size.cpus).min(axis=1)
        self.cost = self.share * price(size)

    @cached_property
    def needs(self) -> list[Need]:
        return [tuple(row) for row in self.table.tolist()]


def price(size: Size) -> float:
    """In cores, with roughly the weights that clouds charge by."""
    return size.cpus + size.memory / 8192 + 16 * size.gpus


def _label(needs: Ints) -> tuple[Ints, int]:
    exact = _numbered(needs[:, 0]) * len(needs) + _numbered(needs[:, 3])
    keys = exact
    for resource in 1, 2, 4:
        keys = _numbered(keys) * len(needs) + _numbered(needs[:, resource])
    label = _numbered(keys)
    for steps in _STEPS:
        if label.max(initial=0) < MOST_SIZES:
            break
        keys = exact
        # Disk and time seldom decide how many jobs fit, so they lose precision first.
        for resource, fineness in (1, steps), (2, steps / 32), (4, steps / 16):
            keys = keys * 65536 + np.ceil(np.log2(np.maximum(needs[:, resource], 1)) * fineness).astype(
                np.int64
            )
            keys = _numbered(keys)
        label = keys
    return label, int(label.max(initial=-1)) + 1


def _numbered(values: Ints) -> Ints:
    return np.unique(values, return_inverse=True)[1]
