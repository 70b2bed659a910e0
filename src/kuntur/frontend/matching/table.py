"""Ads as columns of small integers, so that alike ads are found without looking at each."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from enum import Enum
from functools import cached_property
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kuntur.condor.ads import Ad, Expr, Value

Indices = NDArray[np.intp]
Mask = NDArray[np.bool_]


class Absent(Enum):
    MISSING = 0
    UNKNOWN = 1  # only a running pilot can tell

    __hash__ = object.__hash__  # Enum's own is written in Python


Cell = Value | Absent
MISSING, UNKNOWN = Absent
PRESENT = len(Absent)  # the first code of a value
NUMBERS: frozenset[type] = frozenset({bool, int, float})


def _distinguishable(cells: Sequence[Cell]) -> Sequence[object]:
    """Keys that differ wherever ClassAd values do: Python takes 1, 1.0 and True for one."""
    types = set(map(type, cells))
    if float in types or len(types & NUMBERS) > 1:
        return [(type(cell), repr(cell)) if isinstance(cell, bool | float) else cell for cell in cells]
    return cells


def numbered(keys: Iterable[object]) -> Indices:
    """A number for each key, the same for equal keys, counting up from 0."""
    numbers: dict[object, int] = defaultdict(count().__next__)
    return np.fromiter(map(numbers.__getitem__, keys), np.intp)


def classes_of(columns: Sequence[Indices], length: int) -> tuple[Indices, Indices]:
    """The class of each row, where a class is alike in all columns; and one row of each class."""
    if not columns or length <= 1:
        return np.zeros(length, np.intp), np.arange(min(length, 1))
    if length < 200:
        classes = numbered(zip(*[column.tolist() for column in columns], strict=True))
    else:
        classes, bound = np.zeros(length, np.intp), 1
        for column in columns:
            radix = int(column.max()) + 1
            if bound * radix > 2**62:
                classes, bound = np.unique(classes, return_inverse=True)[1], length
            classes, bound = classes * radix + column, bound * radix
        if bound < 8 * length:
            classes = (np.cumsum(np.bincount(classes) > 0) - 1)[classes]
        else:
            classes = np.unique(classes, return_inverse=True)[1]
    examples = np.empty(classes.max() + 1, np.intp)
    examples[classes[::-1]] = np.arange(length)[::-1]
    return classes, examples


class Column:
    def __init__(self, codes: Indices, cells: Sequence[Cell]) -> None:
        self.codes = codes
        self.cells = cells  # by code

    @cached_property
    def used(self) -> list[int]:
        if len(self.codes) < 200:
            return sorted(set(self.codes.tolist()))
        used: list[int] = np.flatnonzero(np.bincount(self.codes)).tolist()
        return used

    @cached_property
    def values(self) -> list[Value]:
        """Each distinct value once."""
        return [cell for code in self.used if not isinstance(cell := self.cells[code], Absent)]

    @cached_property
    def expressions(self) -> list[Expr]:
        return [value for value in self.values if isinstance(value, Expr)]

    @property
    def everywhere(self) -> bool:
        return not self.used or self.used[0] >= PRESENT

    def listed(self) -> list[Cell]:
        return list(map(self.cells.__getitem__, self.codes.tolist()))


class Classes(NamedTuple):
    of_row: Indices
    examples: "Table"


class _Columns(dict[str, Column]):
    def __init__(self, build: Callable[[str], Column]) -> None:
        self._build = build

    def __missing__(self, name: str) -> Column:
        self[name] = self._build(name)
        return self[name]


class Table:
    """Columns are named in lower case, and built when first read."""

    def __init__(self, length: int, build: Callable[[str], Column]) -> None:
        self.length = length
        self._columns = _Columns(build)
        self._classes: dict[tuple[str, ...], Classes] = {}

    @classmethod
    def of(cls, ads: Sequence[Ad], unknown: Callable[[str], Mask] | None = None) -> "Table":
        """`unknown` tells, for a name, which ads may turn out to have it though they lack it now."""
        spelled = spellings(ads)

        def build(name: str) -> Column:
            column = _encoded(cells_of(ads, spelled[name])) if name in spelled else _absent(len(ads))
            if unknown:
                column.codes[(column.codes == MISSING.value) & unknown(name)] = UNKNOWN.value
            return column

        return cls(len(ads), build)

    def __getitem__(self, name: str) -> Column:
        return self._columns[name]

    def take(self, rows: Indices) -> "Table":
        columns = self._columns  # not self, which keeps its classes: that cycle would hold on to memory
        return Table(len(rows), lambda name: Column(columns[name].codes[rows], columns[name].cells))

    def classes(self, names: Iterable[str]) -> Classes:
        varying = tuple(name for name in names if len(self[name].used) > 1)
        if varying not in self._classes:
            of_row, rows = classes_of([self[name].codes for name in varying], self.length)
            if len(rows) == self.length:
                return Classes(np.arange(self.length), self)
            self._classes[varying] = Classes(of_row, self.take(rows))
        return self._classes[varying]

    def ads(self, names: Iterable[str]) -> list[Ad]:
        ads: list[dict[str, Value]] = [{} for _ in range(self.length)]
        for name in names:
            for ad, cell in zip(ads, self[name].listed(), strict=True):
                if not isinstance(cell, Absent):
                    ad[name] = cell
        return list(ads)


def spellings(ads: Sequence[Ad]) -> dict[str, list[str]]:
    """The ways in which the ads spell each folded name."""
    spelled = defaultdict(list)
    for name in sorted(set[str]().union(*ads)):
        spelled[name.lower()].append(name)
    return dict(spelled)


def cells_of(ads: Sequence[Ad], names: Sequence[str]) -> list[Cell]:
    """Each ad's value under whichever of the names it has."""
    name, *others = names
    cells: list[Any] = [ad.get(name, MISSING) for ad in ads]
    for other in others:
        cells = [ad.get(other, cell) for ad, cell in zip(ads, cells, strict=True)]
    return cells


def _encoded(cells: list[Cell]) -> Column:
    cells = [*Absent, *cells]
    codes = numbered(_distinguishable(cells))
    by_code = dict(zip(codes.tolist(), cells, strict=True))
    return Column(codes[PRESENT:], list(by_code.values()))


def _absent(length: int) -> Column:
    return Column(np.zeros(length, np.intp), list(Absent))
