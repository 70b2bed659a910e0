"""What each job asks for, as whole numbers."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kuntur.condor.ads import Expr, Value
from kuntur.condor.expr import literal
from kuntur.condor.expr_bulk import pair_by_pair
from kuntur.condor.expr_syntax import sole_reference
from kuntur.frontend.matching.grid import one_sided
from kuntur.frontend.matching.reach import JOB, SLOT, reach
from kuntur.frontend.matching.table import Table

_ABSURD = 2**40
_TOO_SLOW = Expr("an expression that takes too long to evaluate")


class Request(NamedTuple):
    attribute: str
    resource: str  # the slot attribute that it is taken from
    default: str  # for a job that lacks it
    least: int = 0
    per_unit: int = 1

    @property
    def text(self) -> str:
        return f"MY.{self.attribute} ?: ({self.default})"


REQUESTS = (
    Request("RequestCpus", "Cpus", "1", least=1),
    Request("RequestMemory", "Memory", "MY.MemoryUsage ?: ((MY.ImageSize + 1023) / 1024)", least=1),
    Request("RequestDisk", "Disk", "MY.DiskUsage", per_unit=1024),
    Request("RequestGPUs", "GPUs", "0"),
    Request("MaxRuntime", "", "0"),
)


def needs(jobs: Table, slots: Table, now: float) -> tuple[NDArray[np.int64], dict[int, str]]:
    """A column for each of REQUESTS; and by row, what is wrong with an absurd request."""
    amounts = np.zeros((jobs.length, len(REQUESTS)), np.int64)
    absurd = {}
    for place, request in enumerate(REQUESTS):
        column = jobs[request.attribute.lower()]
        stated = column.everywhere and None not in column.values
        text = f"MY.{request.attribute}" if stated and not column.expressions else request.text
        of_row, examples = jobs.classes(reach(text, (jobs, slots)).names[JOB])
        values = _values(text, examples, slots, now)
        rounded = np.array([_amount(value, request) for value in values], np.int64)[of_row]
        for row in np.flatnonzero(rounded < 0).tolist():
            shown = literal(values[of_row[row]])[:60]
            absurd[row] = f"{request.attribute} is {shown}, which is not an amount that a slot can provide"
        amounts[:, place] = np.maximum(rounded, request.least)
    return amounts, absurd


def _values(text: str, jobs: Table, slots: Table, now: float) -> list[Value]:
    """A request that adapts to the slot counts as the least that it would ask of any entry."""
    read = reach(text, (jobs, slots))
    if sole_reference(text):
        return one_sided(text, JOB, (jobs, slots), now)
    targets = slots.classes(read.names[SLOT]).examples.ads(read.names[SLOT]) or [{}]
    return [
        _TOO_SLOW if row is None else _least(row)
        for row in pair_by_pair(text, jobs.ads(read.names[JOB]), targets, now)
    ]


def _least(values: list[Value]) -> Value:
    return min(
        (value for value in values if isinstance(value, int | float) and value >= 0), default=values[0]
    )


def _amount(value: Value, request: Request) -> int:
    if value is None:
        return 0
    if isinstance(value, int | float) and 0 <= value / request.per_unit <= _ABSURD:
        return math.ceil(value / request.per_unit)
    return -1
