"""Which attributes an expression can read, directly or through other attributes."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache

from kuntur.condor.expr_bulk import is_clock
from kuntur.condor.expr_syntax import CONTEXT_FUNCTIONS, Reference, scan
from kuntur.frontend.matching.table import Table

JOB, SLOT = 0, 1
Sides = tuple[Table, Table]


@dataclass
class Reach:
    names: tuple[dict[str, str], dict[str, str]] = field(default_factory=lambda: ({}, {}))  # folded: spelled
    functions: set[str] = field(default_factory=set)
    tangled: bool = False  # some attribute's own expression may read the other ad

    def held(self, side: int, sides: Sides) -> list[str]:
        """The names that some ad of that side has."""
        return [name for name in self.names[side] if sides[side][name].values]


@lru_cache(maxsize=4096)
def attribute_references(text: str) -> tuple[Reference, ...]:
    """None for a text that cannot be read: screening reports those, and they are never evaluated."""
    try:
        return tuple(reference for reference in scan(text).references if not is_clock(reference))
    except ValueError:
        return ()


def sides_of(reference: Reference, home: int, sides: Sides, loose: bool) -> Iterator[int]:
    """Where a reference in an expression of the `home` side may be looked up."""
    anywhere = loose or reference.scope == "selected"
    if anywhere or reference.scope != "target":
        yield home
    if (
        anywhere
        or reference.scope == "target"
        or (reference.scope == "bare" and not sides[home][reference.name.lower()].everywhere)
    ):
        yield 1 - home


def reach(text: str, sides: Sides, loose: bool = False) -> Reach:
    """For a screened text in which MY is the job."""
    found = Reach()
    pending = [(text, JOB, False)]
    while pending:
        source, home, inner = pending.pop()
        found.functions |= scan(source).functions
        if not loose and found.functions & CONTEXT_FUNCTIONS:
            return reach(text, sides, loose=True)
        for reference in attribute_references(source):
            name = reference.name.lower()
            for side in sides_of(reference, home, sides, loose):
                column = sides[side][name]
                if reference.scope == "selected" or (inner and side != home and column.values):
                    found.tangled = True
                if name not in found.names[side]:
                    found.names[side][name] = reference.name
                    pending += [(expression.text, side, True) for expression in column.expressions]
    return found
