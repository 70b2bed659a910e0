"""Counts jobs by shape. Python code runs for each new case; a known case costs a few look-ups in C."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import repeat
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from kuntur.condor.ads import Ad, Expr, Value
from kuntur.frontend.matching.significance import Form, Significance, of_job
from kuntur.frontend.matching.table import MISSING, NUMBERS, Cell, Indices, cells_of, spellings
from kuntur.frontend.model import Shape

_MOST_COLUMNS = 64
_SPARE_CASES = 50_000
_MOST_JOBS = 2**40

_Types = tuple[tuple[str, frozenset[type]], ...]  # the kinds of number in each column where that matters


class _Recipe(NamedTuple):
    """How to make a shape of any job whose attributes have the same forms."""

    spelled: tuple[str, ...]
    folded: tuple[str, ...]
    types: tuple[type, ...]
    needs: Significance
    covered: bool  # whether a case holds all that the shape does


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
        self._cases: dict[_Types, dict[object, int]] = {}
        self._recipes: dict[tuple[Form, ...], _Recipe] = {}

    def add(self, jobs: Sequence[Ad]) -> None:
        # One job that refers to its ProcId makes a case of every later job. Start afresh now and then.
        if sum(map(len, self._cases.values())) > 2 * len(self._ads) + _SPARE_CASES:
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
            types = self._number_types(jobs)
            known = self._cases.setdefault(types, {})
            shapes = np.fromiter(
                map(known.get, self._case_of_each(jobs, types), repeat(-1)), np.intp, len(jobs)
            )
        except KeyError as lacking:
            self._optional.add(lacking.args[0])
            return None
        rows = np.flatnonzero(shapes < 0).tolist()
        strangers = [jobs[row] for row in rows]
        for row, job, case in zip(rows, strangers, self._case_of_each(strangers, types), strict=True):
            if (shape := known.get(case)) is None:
                recipe = self._recipe(job)
                if not recipe.covered and self._widen(recipe.needs, spelled):
                    return None
                shape = self._shape(job, recipe, spelled)
                if recipe.covered:
                    known[case] = shape
            shapes[row] = shape
        return shapes

    def _widen(self, needs: Significance, spelled: Mapping[str, list[str]]) -> bool:
        """Not for a job that reads very many attributes, which is cheaper to take on its own."""
        wider = self._reading.including(needs)
        if affordable := len(wider.names & spelled.keys()) <= _MOST_COLUMNS:
            self._reading = wider
        return affordable

    def _column(self, jobs: Sequence[Ad], name: str) -> Iterable[object]:
        return cells_of(jobs, [name]) if name in self._optional else map(itemgetter(name), jobs)

    def _number_types(self, jobs: Sequence[Ad]) -> _Types:
        typed = (spelling for spelling, name in self._spelled.items() if name in self._reading.typed)
        return tuple((name, NUMBERS.intersection(set(map(type, self._column(jobs, name))))) for name in typed)

    def _case_of_each(self, jobs: Sequence[Ad], types: _Types) -> Iterable[object]:
        always = [name for name in self._spelled if name not in self._optional]
        columns = [
            map(itemgetter(*always), jobs) if always else repeat((), len(jobs)),
            *(self._column(jobs, name) for name in self._spelled if name in self._optional),
            *(map(type, self._column(jobs, name)) for name, found in types if len(found) > 1),
        ]
        return zip(*columns, strict=True) if len(columns) > 1 else columns[0]

    def _recipe(self, job: Ad) -> _Recipe:
        forms = tuple(map(_form, map(job.get, self._spelled, repeat(MISSING))))
        if recipe := self._recipes.get(forms):
            return recipe
        spelling = {name.lower(): name for name in job}
        needs = of_job({name: _form(job[spelled]) for name, spelled in spelling.items()}, self._common)
        folded = tuple(sorted(needs.names & spelling.keys()))
        recipe = _Recipe(
            tuple(spelling[name] for name in folded),
            folded,
            tuple(type(job[spelling[name]]) for name in folded if name in needs.typed),
            needs,
            covered=self._reading.including(needs) == self._reading,
        )
        if recipe.covered:
            self._recipes[forms] = recipe
        return recipe

    def _shape(self, job: Ad, recipe: _Recipe, spelled: Mapping[str, list[str]]) -> int:
        values = tuple(map(job.__getitem__, recipe.spelled))
        shape = self._shapes.setdefault((recipe.folded, recipe.types, values), len(self._ads))
        if shape == len(self._ads):
            self._ads.append(dict(zip(recipe.spelled, values, strict=True)))
            self._examples.append(_job_id(job, spelled))
        return shape


def _form(cell: Cell) -> Form:
    return cell if type(cell) is Expr else type(cell)


def _job_count(count: object) -> int:
    return int(count) if isinstance(count, int | float) and 0 <= count <= _MOST_JOBS else 1


def _job_id(job: Ad, spelled: Mapping[str, list[str]]) -> str:
    def stated(name: str) -> Value:
        for spelling in spelled.get(name, ()):
            if spelling in job:
                return job[spelling]
        return None

    cluster, proc = stated("clusterid"), stated("procid") or 0
    if isinstance(cluster, int | float) and isinstance(proc, int | float):
        return f"{cluster:.0f}.{proc:.0f}"
    return str(stated("jobids") or "").partition(" ")[0]
