"""Comparisons and list membership between a value of the job and a value of the slot, for all pairs at once.

A shortcut answers only for plain values, where the answer is beyond doubt. The evaluator gets the rest.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from kuntur.condor.ads import Value
from kuntur.condor.expr_syntax import COMPARISONS, IDENTITIES, Outline
from kuntur.frontend.matching.table import Mask, numbered

_COMPARE = dict(
    zip(
        COMPARISONS,
        (np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal),
        strict=True,
    )
)
_SEPARATORS: dict[tuple[str, ...], str] = {(): "[, ]", ('", "',): "[, ]", ('","',): ",", ('";"',): ";"}


class Answers(NamedTuple):
    holds: Mask  # left values by right values; meaningful where both are plain
    plain_left: Mask
    plain_right: Mask


Shortcut = Callable[[Sequence[Value], Sequence[Value]], Answers]


def shortcut_for(outline: Outline) -> Shortcut | None:
    """A function of the values of the first two operands."""
    operator, operands = outline
    if operator in _COMPARE or operator in IDENTITIES:
        return partial(_compare, operator)
    if (
        operator in ("stringlistmember", "stringlistimember")
        and len(operands) > 1
        and operands[2:] in _SEPARATORS
    ):
        return partial(_member, re.compile(_SEPARATORS[operands[2:]]), operator == "stringlistimember")
    return None


def _compare(operator: str, left: Sequence[Value], right: Sequence[Value]) -> Answers:
    if operator in IDENTITIES or (operator in ("==", "!=") and str in set(map(type, left))):
        return _compare_strings(operator, left, right)
    a, b = (
        np.array(
            [v if isinstance(v, int | float) and not isinstance(v, bool) else np.nan for v in values], float
        )
        for values in (left, right)
    )
    exact = 2.0**53
    return Answers(_COMPARE[operator](a[:, None], b), np.abs(a) < exact, np.abs(b) < exact)


def _compare_strings(operator: str, left: Sequence[Value], right: Sequence[Value]) -> Answers:
    codes = numbered(["", *_plain([*left, *right], any_case=operator not in IDENTITIES)])
    a, b = codes[1 : len(left) + 1], codes[len(left) + 1 :]
    compare = np.equal if operator in ("==", "=?=", "is") else np.not_equal
    return Answers(compare(a[:, None], b), a > 0, b > 0)


def _plain(values: Sequence[Value], any_case: bool) -> list[str]:
    """The printable ASCII strings, and "" in place of any other value."""
    strings = [v if isinstance(v, str) and v.isascii() and v.isprintable() else "" for v in values]
    return list(map(str.lower, strings)) if any_case else strings


def _member(
    separator: re.Pattern[str], any_case: bool, items: Sequence[Value], lists: Sequence[Value]
) -> Answers:
    words, texts = _plain(items, any_case), _plain(lists, any_case)
    numbers: dict[str, int] = defaultdict(lambda: len(numbers))
    word_numbers = [numbers[word] for word in words]
    rows, columns = [], []
    for column, text in enumerate(texts):
        found = [numbers[word] for word in map(str.strip, separator.split(text)) if word in numbers]
        rows += found
        columns += [column] * len(found)
    holds = np.zeros((len(numbers), len(texts)), np.bool_)
    holds[rows, columns] = True
    return Answers(holds[word_numbers], *(np.array(list(map(bool, strings))) for strings in (words, texts)))
