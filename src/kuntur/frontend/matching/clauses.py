"""Everything that must hold between a job and a slot, split so that each piece is judged once."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from kuntur.condor.expr import checked, literal
from kuntur.condor.expr_syntax import conjuncts
from kuntur.frontend.config import FrontendConfig
from kuntur.frontend.matching.grid import Grid, grid, rows_by_class
from kuntur.frontend.matching.logic import TOO_SLOW
from kuntur.frontend.matching.table import Absent, Indices, Mask, Table
from kuntur.frontend.promises import image_rule


class Clause(NamedTuple):
    origin: str  # in words, such as "its Requirements"
    text: str
    rows: Indices  # the jobs that it applies to, in order


class Verdict(NamedTuple):
    clause: Clause
    grid: Grid  # over the clause's rows

    def too_slow(self) -> Indices:
        slow = np.asarray(self.grid.outcomes.max(axis=1, initial=0) >= TOO_SLOW)
        return self.clause.rows[slow[self.grid.job_class]] if slow.any() else self.clause.rows[:0]


def clauses(jobs: Table, groups: Indices, config: FrontendConfig) -> Iterator[Clause]:
    """For the jobs that have a group."""
    rows = np.flatnonzero(groups >= 0)
    if not len(rows):
        return
    yield from _split("the pool's match rule", config.match, rows)
    yield from _split("the rule on container images", image_rule(config), rows)
    for index, (name, group) in enumerate(config.all_groups.items()):
        if len(members := np.flatnonzero(groups == index)):
            yield from _split(f"the match rule of group {name}", group.match, members)
    column = jobs["requirements"]
    sharing = defaultdict(list)
    for code, alike in enumerate(rows_by_class(column.codes[rows])):
        if len(alike) and not isinstance(requirements := column.cells[code], Absent):
            for text in conjuncts(checked(literal(requirements))):
                sharing[text].append(rows[alike])
    for text, parts in sharing.items():
        yield from _split("its Requirements", text, np.sort(np.concatenate(parts)))


def _split(origin: str, text: str, rows: Indices) -> Iterator[Clause]:
    return (Clause(origin, part, rows) for part in conjuncts(checked(text)) if part.lower() != "true")


def judged(clause: Clause, jobs: Table, slots: Table, now: float) -> Verdict:
    concerned = jobs if len(clause.rows) == jobs.length else jobs.take(clause.rows)
    return Verdict(clause, grid(clause.text, concerned, slots, now))


class Agreement:
    """Which job accepts which slot, as one condition after another is imposed. Eight slots to a byte."""

    def __init__(self, candidates: Mask, slots: int) -> None:
        self._slots = slots
        self._bits = np.zeros((len(candidates), (slots + 7) // 8), np.uint8)
        self._bits[candidates] = 0xFF

    def require(
        self, accepted: Mask, job_class: Indices, slot_class: Indices, rows: Indices | None = None
    ) -> None:
        if accepted.all():
            return
        bits = np.packbits(accepted.take(slot_class, axis=1), axis=1).take(job_class, axis=0)
        self._bits[slice(None) if rows is None or len(rows) == len(self._bits) else rows] &= bits

    def mask(self) -> Mask:
        return np.unpackbits(self._bits, axis=1, count=self._slots).view(np.bool_)
