"""A failing clause in words, with the values that it read on both sides."""

import numpy as np

from kuntur.condor.expr import literal
from kuntur.frontend.matching.reach import SLOT, attribute_references, reach
from kuntur.frontend.matching.table import UNKNOWN, Absent, Cell, Indices, Table

_MOST_VALUES = 4
_MOST_ATTRIBUTES = 4
_HINTS = {
    "filesystemdomain": "pilots share no file system with the schedd; set should_transfer_files = YES",
    **dict.fromkeys(
        ("hasdocker", "hascontainer", "hasjava", "hasvm", "hassif", "hasdockerurl", "hassandboximage"),
        "an entry that has it must say so in its attrs",
    ),
}


def _short(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 3] + "..."


def _shown(cell: Cell) -> str:
    return "undefined" if isinstance(cell, Absent) else _short(literal(cell), 80)


class Evidence:
    def __init__(self, jobs: Table, slots: Table) -> None:
        self._jobs = jobs
        self._slots = slots
        self._offers: dict[tuple[str, bytes], str] = {}

    def about(self, text: str, shape: int, rows: Indices) -> str:
        of_job, of_slots, hints = {}, {}, []
        for scope, spelled in attribute_references(text):
            name = spelled.lower()
            column = self._jobs[name]
            cell = column.cells[column.codes[shape]]
            held = not isinstance(cell, Absent)
            if scope == "my" or (scope == "bare" and held):
                of_job[name] = f"{spelled} = {_shown(cell)}" if held else f"no {spelled}"
            else:
                if (key := (spelled, rows.tobytes())) not in self._offers:
                    self._offers[key] = self._offered(spelled, rows)
                of_slots[name] = self._offers[key]
                hints += [_HINTS[name]] if name in _HINTS else []
        facts = [
            f"{side} has {', '.join(list(found.values())[:_MOST_ATTRIBUTES])}"
            for side, found in (("the job", of_job), ("the slot", of_slots))
            if found
        ]
        return "; ".join([_short(text, 240) + (f" ({'; '.join(facts)})" if facts else ""), *hints[:1]])

    def _offered(self, spelled: str, rows: Indices) -> str:
        column = self._slots[spelled.lower()]
        cells = [column.cells[code] for code in dict.fromkeys(column.codes[rows].tolist())]
        if all(isinstance(cell, Absent) for cell in cells):
            return f"no {spelled}"
        shown = list(dict.fromkeys(map(_shown, cells[:_MOST_VALUES])))
        more = [f"{len(cells) - _MOST_VALUES} more"] if len(cells) > _MOST_VALUES else []
        return f"{spelled} = {' or '.join(shown + more)}"

    def unknown(self, text: str, shape: int) -> str:
        """The attributes in the clause that only a running pilot can tell."""
        names = reach(text, (self._jobs.take(np.array([shape])), self._slots)).names[SLOT]
        unknown = [spelled for name, spelled in names.items() if UNKNOWN.value in self._slots[name].used]
        return " and ".join(unknown[:_MOST_ATTRIBUTES])
