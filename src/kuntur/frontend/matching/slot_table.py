"""A table of slots in which an attribute that is unfit to evaluate reads as an error."""

from collections.abc import Callable, Sequence

import numpy as np

from kuntur.condor.ads import Ad
from kuntur.condor.expr import ERROR
from kuntur.condor.expr_syntax import quoted_name
from kuntur.frontend.matching.screen import are_sound, flaws
from kuntur.frontend.matching.table import Column, Mask, Table


def slot_table(ads: Sequence[Ad], unknown: Callable[[str], Mask] | None = None) -> Table:
    """So that one bad slot is not blamed on the jobs that look at it."""
    raw = Table.of(ads, unknown)
    no_job = Table.of([{}])

    def screened(name: str) -> Column:
        column = raw[name]
        if not column.expressions and are_sound(column.values):
            return column
        if not (unfit := flaws([f"MY.{quoted_name(name)}"], raw, no_job)):
            return column
        codes = column.codes.copy()
        codes[np.array(list(unfit))] = len(column.cells)
        return Column(codes, [*column.cells, ERROR])

    return Table(len(ads), screened)
