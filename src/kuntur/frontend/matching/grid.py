"""One expression's outcome for every job with every slot, evaluated once for each distinct case."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kuntur.condor.ads import Expr, Value
from kuntur.condor.expr_bulk import ERROR, pair_by_pair, row_by_row, truth
from kuntur.condor.expr_syntax import CONTEXT_FUNCTIONS, outline, scan, sole_reference
from kuntur.frontend.matching.logic import (
    COULD_BE_FALSE,
    COULD_BE_TRUE,
    TOO_SLOW,
    Outcomes,
    combined,
    is_logical,
)
from kuntur.frontend.matching.reach import (
    JOB,
    SLOT,
    Reach,
    Sides,
    attribute_references,
    reach,
)
from kuntur.frontend.matching.screen import FlawError, weight
from kuntur.frontend.matching.shortcuts import shortcut_for
from kuntur.frontend.matching.table import UNKNOWN, Absent, Column, Indices, Table, classes_of, numbered

FEW_PAIRS = 16  # up to here, asking the evaluator for each pair is the cheapest way
_LIGHT = 20_000  # a weight that cannot make a whole row of pairs slow
# Functions that may be slow on small input, read source text, or give values that Python has no type for.
_DELICATE = re.compile(rf"regexp|replace|unparse|unresolved|abstime|reltime|{'|'.join(CONTEXT_FUNCTIONS)}")


class Grid(NamedTuple):
    job_class: Indices
    slot_class: Indices
    outcomes: Outcomes  # job classes by slot classes

    def expanded(self) -> Outcomes:
        return self.outcomes.take(self.slot_class, axis=1).take(self.job_class, axis=0)


def grid(text: str, jobs: Table, slots: Table, now: float) -> Grid:
    """For screened ads. MY is the job."""
    read = reach(text, (jobs, slots))
    job_class, jobs = jobs.classes(read.names[JOB])
    slot_class, slots = slots.classes(read.names[SLOT])
    if not jobs.length or not slots.length:
        return Grid(job_class, slot_class, np.zeros((jobs.length, slots.length), np.uint8))
    operator, operands = outline(text)
    undecided = any(UNKNOWN.value in slots[name].used for name in read.names[SLOT])
    if is_logical(operator, len(operands)) and (undecided or jobs.length * slots.length > FEW_PAIRS):
        outcomes = _logical(operator, operands, jobs, slots, now)
    else:
        outcomes = _by_form(text, read, jobs, slots, now)
    return Grid(job_class, slot_class, outcomes)


def _logical(operator: str, operands: Sequence[str], jobs: Table, slots: Table, now: float) -> Outcomes:
    parts = (grid(operand, jobs, slots, now).expanded() for operand in operands)
    if operator not in ("&&", "||"):
        return combined(operator, list(parts))
    outcomes = next(parts)
    for part in parts:
        outcomes = combined(operator, [outcomes, part])
    return outcomes


def _by_form(text: str, read: Reach, jobs: Table, slots: Table, now: float) -> Outcomes:
    """Jobs that read different attributes are judged apart, so that an odd one affects only itself."""
    forms = [
        _forms(jobs[name]) for name in read.names[JOB] if jobs[name].expressions or not jobs[name].everywhere
    ]
    form, examples = classes_of([column for column in forms if column.any()], jobs.length)
    if len(examples) == 1:
        return _term(text, read, jobs, slots, now)
    outcomes = np.empty((jobs.length, slots.length), np.uint8)
    for rows in rows_by_class(form):
        outcomes[rows] = grid(text, jobs.take(rows), slots, now).expanded()
    return outcomes


def rows_by_class(classes: Indices) -> list[Indices]:
    """The rows of class 0, of class 1, and so on."""
    return np.split(np.argsort(classes, kind="stable"), np.cumsum(np.bincount(classes))[:-1])


def _forms(column: Column) -> Indices:
    cells = [column.cells[code] for code in column.used]
    forms = numbered(
        (attribute_references(cell.text), scan(cell.text).functions)
        if isinstance(cell, Expr)
        else isinstance(cell, Absent)
        for cell in cells
    )
    return forms[np.searchsorted(column.used, column.codes)]


def _term(text: str, read: Reach, jobs: Table, slots: Table, now: float) -> Outcomes:
    plain = not read.tangled and not any(map(_DELICATE.search, read.functions))
    outcomes = None
    if plain and jobs.length * slots.length > FEW_PAIRS:
        outcomes = _by_shortcut(text, read, jobs, slots, now)
    if outcomes is None:
        outcomes = _by_evaluator(text, read, jobs, slots, now, plain)
    for name in read.names[SLOT]:
        if UNKNOWN.value in slots[name].used and not _belongs_to_job(name, read, jobs):
            outcomes[:, slots[name].codes == UNKNOWN.value] |= COULD_BE_TRUE | COULD_BE_FALSE
    return outcomes


def _belongs_to_job(name: str, read: Reach, jobs: Table) -> bool:
    """No reason for a scout: a custom resource that the job requests, or its own limit in require_gpus."""
    own = [f"request{name}", name] if read.functions & CONTEXT_FUNCTIONS else [f"request{name}"]
    return any(held in read.names[JOB] and jobs[held].everywhere for held in own)


def _by_evaluator(text: str, read: Reach, jobs: Table, slots: Table, now: float, plain: bool) -> Outcomes:
    ads = jobs.ads(read.names[JOB]), slots.ads(read.names[SLOT])
    if (
        plain
        and slots.length > 1
        and jobs.length * slots.length > FEW_PAIRS
        and _is_light(text, (jobs, slots))
    ):
        rows = row_by_row(text, *ads, now)
    else:
        too_slow = bytes([ERROR | TOO_SLOW] * slots.length)
        rows = (too_slow if row is None else bytes(map(truth, row)) for row in pair_by_pair(text, *ads, now))
    return np.frombuffer(bytearray().join(rows), np.uint8).reshape(jobs.length, slots.length)


def _is_light(text: str, sides: Sides) -> bool:
    try:
        return weight(text, sides) <= _LIGHT
    except FlawError:  # in ads taken together that are each sound
        return False


def _by_shortcut(text: str, read: Reach, jobs: Table, slots: Table, now: float) -> Outcomes | None:
    shortcut = shortcut_for(outline(text))
    if not shortcut:
        return None
    sides = jobs, slots
    left, right = outline(text).operands[:2]
    for left_side in (JOB, SLOT):
        if not reach(left, sides).held(1 - left_side, sides) and not reach(right, sides).held(
            left_side, sides
        ):
            break
    else:
        return None
    holds, *plain = shortcut(
        one_sided(left, left_side, sides, now), one_sided(right, 1 - left_side, sides, now)
    )
    outcomes = np.array(holds if left_side == JOB else holds.T, np.uint8, order="C")
    odd_jobs, odd_slots = (np.flatnonzero(~mask) for mask in (plain if left_side == JOB else plain[::-1]))
    if len(odd_jobs) == jobs.length or len(odd_slots) == slots.length:
        return None
    if len(odd_jobs):
        outcomes[odd_jobs] = _by_evaluator(text, read, jobs.take(odd_jobs), slots, now, plain=True)
    if len(odd_slots):
        outcomes[:, odd_slots] = _by_evaluator(text, read, jobs, slots.take(odd_slots), now, plain=True)
    return outcomes


def one_sided(text: str, side: int, sides: Sides, now: float) -> list[Value]:
    """The text's value for each ad of one side, with nothing on the other. Undefined where too slow."""
    names = reach(text, sides).names[side]
    reference = sole_reference(text)
    if reference and (name := reference.name.lower()) in names and not sides[side][name].expressions:
        return [None if isinstance(cell, Absent) else cell for cell in sides[side][name].listed()]
    of_row, examples = sides[side].classes(names)
    if side == JOB:
        values = [row[0] if row else None for row in pair_by_pair(text, examples.ads(names), [{}], now)]
    else:
        [row] = pair_by_pair(text, [{}], examples.ads(names), now)
        values = row or [None] * examples.length
    return [values[index] for index in of_row.tolist()]
