"""How long jobs really run. Limits overstate, so they only stand in until a kind has a record."""

from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

STEPS = 32
_LEVELS = np.linspace(0, 1, STEPS + 1)
_FEWEST, _KEPT, _MOST_KINDS = 5, 200, 2000
_UNKNOWN = np.geomspace(10, 2 * 86400, STEPS + 1)  # a job that has run for long is likely to run on


class Kind(NamedTuple):
    user: str
    limit: int  # MaxRuntime, or 0
    cpus: int


class RunTimes:
    def __init__(self, records: Iterable[tuple[Kind, Iterable[int]]] = ()) -> None:
        self.records = {kind: deque(times, _KEPT) for kind, times in records}
        self._quantiles: dict[Kind, Floats] = {}
        self._means: dict[Kind, float] = {}

    def add(self, kind: Kind, seconds: int) -> None:
        times = self.records[kind] = self.records.pop(kind, deque(maxlen=_KEPT))
        times.append(seconds)
        self._quantiles.pop(kind, None)
        self._means.pop(kind, None)
        if len(self.records) > _MOST_KINDS:
            stalest = next(iter(self.records))
            del self.records[stalest]
            self._quantiles.pop(stalest, None)
            self._means.pop(stalest, None)

    def knows(self, kind: Kind) -> bool:
        return len(self.records.get(kind, ())) >= _FEWEST

    def quantiles(self, kind: Kind) -> Floats:
        """From the shortest run to the longest, in `STEPS` steps."""
        if not self.knows(kind):
            return _LEVELS * kind.limit if kind.limit else _UNKNOWN
        if kind not in self._quantiles:
            times = sorted(self.records[kind])
            # None has run so long yet, but one may.
            times.append(max(min(times[-1] * 3 // 2, kind.limit or 2**40), times[-1]))
            self._quantiles[kind] = np.interp(_LEVELS * (len(times) - 1), np.arange(len(times)), times)
        return self._quantiles[kind]

    def mean(self, kind: Kind) -> float:
        if kind not in self._means:
            self._means[kind] = float(self.quantiles(kind).mean())
        return self._means[kind]
