"""Counts jobs by shape. Python code runs for each new case; a known case costs a few look-ups in C."""

from collections.abc import Mapping, Sequence
from itertools import repeat
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from kuntur.condor.ads import Ad, Expr
from kuntur.frontend.matching.significance import Form, Significance, of_job
from kuntur.frontend.matching.table import MISSING, Absent, Indices, cells_of, spellings
from kuntur.frontend.model import Shape

_SPARE_CASES = 50_000
_MOST_JOBS = 2**40


class _Recipe(NamedTuple):
    """How to make a shape of any job whose attributes have the same forms."""

    spelled: tuple[str, ...]
    folded: tuple[str, ...]
    types: tuple[Form, ...]


class Tally:
    def __init__(self, common: Significance) -> None:
        self._common = common
        self._ads: list[Ad] = []
        self._examples: list[str] = []
        self._jobs = np.zeros(0, np.int64)
        self._shapes: dict[object, int] = {}
        self._optional: set[str] = set()  # spellings that some ad has lacked
        self._read_only(common._replace(typed=frozenset()))

    def _read_only(self, significance: Significance) -> None:
        self._reading = significance
        self._spelled: dict[str, str] = {}  # the columns of a case: each spelling, and its folded name
        self._forget_cases()

    def _forget_cases(self) -> None:
        self._cases: dict[object, int] = {}
        self._recipes: dict[tuple[Form, ...], _Recipe] = {}

    def add(self, jobs: Sequence[Ad]) -> None:
        # One job that refers to its ProcId makes a case of every later job. Start afresh now and then.
        if len(self._cases) > 2 * len(self._ads) + _SPARE_CASES:
            self._read_only(self._common._replace(typed=frozenset()))
        spelled = spellings(jobs)
        while (shapes := self._shape_of_each(jobs, spelled)) is None:
            self._forget_cases()
        if len(self._ads) > len(self._jobs):
            self._jobs = np.pad(self._jobs, (0, len(self._ads)))
        counts = list(map(_job_count, cells_of(jobs, spelled["jobcount"]))) if "jobcount" in spelled else 1
        np.add.at(self._jobs, shapes, counts)

    def shapes(self) -> list[Shape]:
        return list(map(Shape, self._ads, self._jobs.tolist(), self._examples))

    def _shape_of_each(self, jobs: Sequence[Ad], spelled: Mapping[str, list[str]]) -> Indices | None:
        """None if the columns of a case have had to change."""
        present = {s: name for name in sorted(self._reading.names & spelled.keys()) for s in spelled[name]}
        if not present.keys() <= self._spelled.keys():
            self._spelled |= present
            return None
        try:
            cases = self._case_of_each(jobs)
        except KeyError as lacking:
            self._optional.add(lacking.args[0])
            return None
        shapes = np.fromiter(map(self._cases.get, cases, repeat(-1)), np.intp, len(jobs))
        new = np.flatnonzero(shapes < 0).tolist()
        for row in new:
            if cases[row] not in self._cases:
                if (recipe := self._recipe(jobs[row])) is None:
                    return None
                self._cases[cases[row]] = self._shape(jobs[row], recipe, spelled)
        shapes[new] = [self._cases[cases[row]] for row in new]
        return shapes

    def _case_of_each(self, jobs: Sequence[Ad]) -> list[object]:
        always = [name for name in self._spelled if name not in self._optional]
        columns = [
            map(itemgetter(*always), jobs) if always else repeat((), len(jobs)),
            *(cells_of(jobs, [name]) for name in self._spelled if name in self._optional),
            *(
                map(type, cells_of(jobs, [s]))
                for s, name in self._spelled.items()
                if name in self._reading.typed
            ),
        ]
        return list(zip(*columns, strict=True) if len(columns) > 1 else columns[0])

    def _recipe(self, job: Ad) -> _Recipe | None:
        """None if the job needs more columns than cases have."""
        cells = map(job.get, self._spelled, repeat(MISSING))
        forms = tuple([cell if type(cell) is Expr else type(cell) for cell in cells])
        if forms not in self._recipes:
            held = {
                name: (spelling, form)
                for (spelling, name), form in zip(self._spelled.items(), forms, strict=True)
                if form is not Absent
            }
            needed = of_job({name: form for name, (_, form) in held.items()}, self._common)
            if (wider := self._reading.including(needed)) != self._reading:
                self._reading = wider
                return None
            folded = tuple(sorted(needed.names & held.keys()))
            self._recipes[forms] = _Recipe(
                tuple(held[name][0] for name in folded),
                folded,
                tuple(held[name][1] for name in folded if name in needed.typed),
            )
        return self._recipes[forms]

    def _shape(self, job: Ad, recipe: _Recipe, spelled: Mapping[str, list[str]]) -> int:
        values = tuple(map(job.__getitem__, recipe.spelled))
        shape = self._shapes.setdefault((recipe.folded, recipe.types, values), len(self._ads))
        if shape == len(self._ads):
            self._ads.append(dict(zip(recipe.spelled, values, strict=True)))
            self._examples.append(_job_id(job, spelled))
        return shape


def _job_count(count: object) -> int:
    return int(count) if isinstance(count, int | float) and 0 <= count <= _MOST_JOBS else 1


def _job_id(job: Ad, spelled: Mapping[str, list[str]]) -> str:
    def stated(name: str) -> str:
        for spelling in spelled.get(name, ()):
            if spelling in job:
                return str(job[spelling])
        return ""

    if cluster := stated("clusterid"):
        return f"{cluster}.{stated('procid') or 0}"
    return stated("jobids").partition(" ")[0]
