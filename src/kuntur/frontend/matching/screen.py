"""Finds the ads whose expressions are unfit to evaluate: malformed, cyclic or explosive.

HTCondor's evaluator remembers no result, so `A = B + B; B = C + C; ...` takes for ever, and it cannot be
interrupted. We therefore bound an expression's size with every reference written out.
"""

import re
from collections.abc import Sequence
from itertools import filterfalse
from typing import NamedTuple

import numpy as np

from kuntur.condor.ads import Value
from kuntur.condor.expr import checked, literal
from kuntur.condor.expr_syntax import (
    CLOSING,
    CONTEXT_FUNCTIONS,
    MAX_LENGTH,
    MAX_TOKENS,
    OPENING,
    Reference,
    scan,
)
from kuntur.frontend.matching.reach import JOB, Sides, sides_of
from kuntur.frontend.matching.table import Indices, Table

MAX_WEIGHT = 10_000_000
MAX_CHAIN = 50
_TOO_LARGE = "is too large or costly to evaluate, with the attributes that it refers to"

# The result of these, or the work, can be the product of their arguments' sizes.
_MULTIPLYING = {*CONTEXT_FUNCTIONS, "join", "regexps", "replace", "replaceall"}
# A pattern that repeats a group can backtrack for a tenth of a second at each character of its subject.
_REPEATED_GROUP = re.compile(r"\)[*+{]")
_WEIGHT_OF_BACKTRACKING = 20_000


class Size(NamedTuple):
    weight: int  # characters
    depth: int  # at least the depth of the evaluator's recursion


_ABSENT = Size(len("undefined"), 0)


class FlawError(Exception):
    pass


class _NeedsLooseLookupError(Exception):
    pass


class _Scales:
    """Weighs an expression with the heaviest value that any of the ads has for each attribute."""

    def __init__(self, sides: Sides, consulted: set[str], loose: bool) -> None:
        self._consulted = consulted  # gains each job attribute that is read
        self._sides = sides
        self._loose = loose
        self._sizes: dict[tuple[int, str], Size] = {}
        self._chain: list[tuple[int, str]] = []
        self._strings: list[str] = []  # any of them may be a pattern

    def expression(self, text: str, home: int) -> Size:
        source = scan(text)
        if not self._loose and source.functions & CONTEXT_FUNCTIONS:
            raise _NeedsLooseLookupError
        sizes = {reference: self._reference(reference, home) for reference in source.references}
        self._strings += [token.text for token in source.tokens if token.text[0] == '"']
        calls, arguments, function = [], [0], ""
        for token in source.tokens:
            if token.text in OPENING:
                calls.append((function or token.text, arguments))
                arguments = [0]
            elif token.text in CLOSING:
                (called, outer), inner = calls.pop(), arguments
                arguments = outer
                arguments[-1] += min(self._call_weight(called, inner), MAX_WEIGHT + 1)
            elif token.text == ",":
                arguments.append(0)
            else:
                arguments[-1] += sizes[token.reference].weight + 1 if token.reference else len(token.text)
            function = token.function
        return Size(sum(arguments), len(source.tokens) + max((s.depth for s in sizes.values()), default=0))

    def _reference(self, reference: Reference, home: int) -> Size:
        found = [
            self._attribute(side, reference.name)
            for side in sides_of(reference, home, self._sides, self._loose)
        ]
        return _largest(found)

    def _attribute(self, side: int, spelled: str) -> Size:
        key = side, spelled.lower()
        column = self._sides[side][key[1]]
        if not column.values:
            return _ABSENT
        if side == JOB:
            self._consulted.add(key[1])
        if key in self._chain:
            raise FlawError(f"{spelled} refers to itself")
        if len(self._chain) >= MAX_CHAIN:
            raise FlawError(f"{spelled} is at the end of a chain of more than {MAX_CHAIN} references")
        if key not in self._sizes:
            self._chain.append(key)
            strings = [value for value in column.values if isinstance(value, str)]
            self._strings += strings
            try:
                _refuse_unwritable(column.values)
                sizes = [self.expression(checked(value.text), side) for value in column.expressions]
                self._sizes[key] = _bounded(_largest([*sizes, Size(max(map(len, strings), default=20), 0)]))
            except ValueError as error:
                raise FlawError(f"{spelled} {error}") from None
            self._chain.pop()
        return self._sizes[key]

    def _call_weight(self, called: str, arguments: list[int]) -> int:
        weight = sum(arguments) + len(arguments)
        if ("regexp" in called or "replace" in called) and any(map(_REPEATED_GROUP.search, self._strings)):
            weight += sum(arguments[1:2]) * _WEIGHT_OF_BACKTRACKING
        if called in _MULTIPLYING:
            *_, second, first = sorted([1, *arguments])
            return weight + first * second
        # Turning a list into a string escapes its quotes, which can double it.
        return weight * 2 if called.startswith(("{", "split")) else weight


def are_sound(constants: Sequence[Value]) -> bool:
    try:
        _refuse_unwritable(constants)
    except ValueError:
        return False
    return True


def _refuse_unwritable(values: Sequence[Value]) -> None:
    strings = [value for value in values if isinstance(value, str)]
    if max(map(len, strings), default=0) > MAX_LENGTH:
        raise ValueError(f"is longer than {MAX_LENGTH:,} characters")
    integers = [value for value in values if isinstance(value, int)] or [0]
    literal(min(integers))
    literal(max(integers))
    for string in filterfalse(str.isprintable, strings):
        literal(string)


def _largest(sizes: Sequence[Size]) -> Size:
    return Size(*map(max, zip(*sizes, strict=True)))


def _bounded(size: Size) -> Size:
    if size.weight > MAX_WEIGHT or size.depth > MAX_TOKENS:
        raise ValueError(_TOO_LARGE)
    return size


def weight(text: str, sides: Sides) -> int:
    """Raises FlawError if some pair of the ads may be unfit to evaluate the text with."""
    return _weight(text, sides, set())


def _weight(text: str, sides: Sides, consulted: set[str]) -> int:
    try:
        size = _Scales(sides, consulted, loose=False).expression(text, JOB)
    except _NeedsLooseLookupError:
        size = _Scales(sides, consulted, loose=True).expression(text, JOB)
    if size.weight > MAX_WEIGHT:
        raise FlawError(f"{text[:60]} {_TOO_LARGE}")
    return size.weight


def flaws(texts: Sequence[str], ads: Table, others: Table) -> dict[int, str]:
    """By row, what is wrong with each unfit ad (MY in the texts). Sound ads are cleared in bulk."""
    found: dict[int, str] = {}
    pending: list[Indices] = [np.arange(ads.length)] if ads.length else []
    while pending:
        rows = pending.pop()
        some = ads if len(rows) == ads.length else ads.take(rows)
        try:
            for text in texts:
                _weight(text, (some, others), consulted := set[str]())
        except FlawError as flaw:
            of_row, examples = some.classes(sorted(consulted))
            if examples.length == 1:
                found |= dict.fromkeys(rows.tolist(), str(flaw))
            else:
                first_half = of_row < examples.length // 2
                pending += [rows[first_half], rows[~first_half]]
    return found
