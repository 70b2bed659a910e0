"""Why a job cannot run at an entry, or at any, in words that its owner can act on."""

from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from operator import and_
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kuntur.core.units import format_duration, format_size, plural
from kuntur.frontend.matching.clauses import Verdict
from kuntur.frontend.matching.entries import Entries
from kuntur.frontend.matching.evidence import Evidence
from kuntur.frontend.matching.logic import could_hold, holds
from kuntur.frontend.matching.table import Mask, Table

Rows = int  # a set of the rows of Entries, a bit for each


class _Wording(NamedTuple):
    amount: Callable[[int], str]
    of: str = ""
    most: str = "largest"
    offers: str = "offers"


_WORDINGS = (  # in the order of REQUESTS
    _Wording(lambda cores: plural(cores, "core")),
    _Wording(format_size),
    _Wording(format_size, of=" of disk"),
    _Wording(lambda gpus: plural(gpus, "GPU")),
    _Wording(format_duration, of=" of run time", most="longest-running", offers="ends jobs after"),
)
_RUNTIME = 4


class _Outcome(NamedTuple):
    verdict: int
    job_class: int
    holds: Rows
    could_hold: Rows


def _as_rows(mask: Mask) -> Rows:
    return int.from_bytes(np.packbits(mask, bitorder="little").tobytes(), "little")


def _all_of(sets: Iterable[Rows], rows: Rows) -> Rows:
    return reduce(and_, sets, rows)


class Reasons:
    """Works on bit sets and remembers its pieces, for there may be thousands of shapes to explain."""

    def __init__(
        self, jobs: Table, amounts: NDArray[np.int64], entries: Entries, verdicts: Sequence[Verdict]
    ) -> None:
        self._amounts = amounts
        self._entries = entries
        self._verdicts = verdicts
        self._evidence = Evidence(jobs, entries.slots)
        self._every_row = (1 << entries.slots.length) - 1
        self._rooms: dict[tuple[int, int], Rows] = {}
        self._outcomes: dict[tuple[int, int], _Outcome] = {}
        self._sentences: dict[tuple[int, int, Rows], str] = {}
        # For each shape, its verdicts and its class in each: one sorted list, and where each shape starts.
        nothing = [np.zeros(0, np.intp)]
        shapes = np.concatenate([verdict.clause.rows for verdict in verdicts] or nothing, dtype=np.int32)
        order = np.argsort(shapes, kind="stable")
        numbers = np.repeat(np.arange(len(verdicts), dtype=np.int32), [len(v.clause.rows) for v in verdicts])
        self._numbers = numbers[order]
        self._classes = np.concatenate([v.grid.job_class for v in verdicts] or nothing, dtype=np.int32)[order]
        self._starts = np.searchsorted(shapes[order], np.arange(jobs.length + 1))

    def everywhere(self, shape: int) -> str:
        if not self._entries.offers:
            return "no factory offers any entry"
        return self._among(shape, self._every_row, "")

    def at(self, shape: int, entry: int) -> str:
        return self._among(shape, _as_rows(self._entries.entry == entry), self._entries.offers[entry].name)

    def _among(self, shape: int, rows: Rows, only: str) -> str:
        amounts = self._amounts[shape].tolist()
        rooms = [self._room(place, amount) for place, amount in enumerate(amounts)]
        for place, room in enumerate(rooms):
            if not room & rows:
                return self._too_small(place, amounts[place], rows, only, "")
        span = slice(self._starts[shape], self._starts[shape + 1])
        outcomes = list(map(self._outcome, self._numbers[span].tolist(), self._classes[span].tolist()))
        roomy = _all_of(rooms, rows)
        if _all_of((outcome.holds for outcome in outcomes), roomy):
            return ""
        if hopeful := _all_of((outcome.could_hold for outcome in outcomes), roomy):
            open_question = next(outcome for outcome in outcomes if hopeful & ~outcome.holds)
            names = self._evidence.unknown(self._verdicts[open_question.verdict].clause.text, shape)
            where = f"; none has run at {only} yet" if only else ""
            return f"depends on {names}, which only a running pilot can tell{where}"
        for outcome in outcomes:
            if not outcome.could_hold & rows:
                return self._refused(outcome, shape, rows, f"{only} fails" if only else "every entry fails")
        # No one condition rules out all. Narrow down, and name the one that rules out the last.
        others = (outcome.could_hold for outcome in outcomes if outcome.could_hold not in rooms)
        if allowed := _all_of(others, rows):
            for place, room in enumerate(rooms):
                if not room & allowed:
                    return self._too_small(place, amounts[place], allowed, only, " that suits it otherwise")
                allowed &= room
        rows = roomy or rows
        for outcome in outcomes:
            if not outcome.could_hold & rows:
                break
            rows &= outcome.could_hold
        return self._refused(
            outcome, shape, rows, f"{only} fails" if only else "every entry that suits it otherwise fails"
        )

    def _room(self, place: int, amount: int) -> Rows:
        if (place, amount) not in self._rooms:
            self._rooms[place, amount] = _as_rows(self._entries.capacity[:, place] >= amount)
        return self._rooms[place, amount]

    def _outcome(self, verdict: int, job_class: int) -> _Outcome:
        if (verdict, job_class) not in self._outcomes:
            grid = self._verdicts[verdict].grid
            outcomes = grid.outcomes[job_class][grid.slot_class]
            sets = _as_rows(holds(outcomes)), _as_rows(could_hold(outcomes))
            self._outcomes[verdict, job_class] = _Outcome(verdict, job_class, *sets)
        return self._outcomes[verdict, job_class]

    def _listed(self, rows: Rows) -> NDArray[np.intp]:
        packed = np.frombuffer(rows.to_bytes(self._entries.slots.length // 8 + 1, "little"), np.uint8)
        return np.flatnonzero(np.unpackbits(packed, bitorder="little"))

    def _too_small(self, place: int, amount: int, rows: Rows, only: str, which: str) -> str:
        listed = self._listed(rows)
        row = listed[self._entries.capacity[listed, place].argmax()]
        most = int(self._entries.capacity[row, place]) + (place == _RUNTIME)
        wording = _WORDINGS[place]
        asked, offered = wording.amount(amount), wording.amount(most)
        if asked == offered and amount != most:
            unit = "s" if place == _RUNTIME else "MB"
            asked, offered = f"{amount:,} {unit}", f"{most:,} {unit}"
        if not most:
            return f"needs {asked}{wording.of}; " + (
                f"{only} offers none" if only else f"no entry{which} offers any"
            )
        name = self._entries.offers[self._entries.entry[row]].name
        entry = only or f"the {wording.most} entry{which}, {name},"
        return f"needs {asked}{wording.of}; {entry} {wording.offers} {offered}"

    def _refused(self, outcome: _Outcome, shape: int, rows: Rows, who_fails: str) -> str:
        key = outcome.verdict, outcome.job_class, rows
        if key not in self._sentences:
            origin, text, _ = self._verdicts[outcome.verdict].clause
            self._sentences[key] = f"{origin}: {self._evidence.about(text, shape, self._listed(rows))}"
        return f"{who_fails} {self._sentences[key]}"
