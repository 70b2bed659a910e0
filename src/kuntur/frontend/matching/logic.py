"""The outcome of a clause for one job and one slot, and how outcomes combine.

An outcome is a byte: one of the evaluator's four truths, and flags.
"""

from collections.abc import Sequence
from functools import cache
from itertools import product

import numpy as np
from numpy.typing import NDArray

from kuntur.condor.expr import evaluate
from kuntur.condor.expr_bulk import FALSE, TRUE, truth

Outcomes = NDArray[np.uint8]

TRUTH = 0b11
COULD_BE_TRUE = 4  # if attributes that only a running pilot can tell turn out so
COULD_BE_FALSE = 8
TOO_SLOW = 16
_STATES = 32

_SOURCES = ("false", "true", "undefined", "error")
_TEMPLATES = {
    ("&&", 2): "{} && {}",
    ("||", 2): "{} || {}",
    ("!", 1): "!{}",
    ("?", 3): "{} ? {} : {}",
    ("ifthenelse", 3): "ifThenElse({}, {}, {})",
}


def is_logical(operator: str, operands: int) -> bool:
    return operator in ("&&", "||") or (operator, operands) in _TEMPLATES


def holds(outcomes: Outcomes) -> NDArray[np.bool_]:
    return np.asarray(outcomes & TRUTH == TRUE)


def could_hold(outcomes: Outcomes) -> NDArray[np.bool_]:
    return holds(outcomes) | (outcomes & COULD_BE_TRUE).astype(np.bool_)


def combined(operator: str, operands: Sequence[Outcomes]) -> Outcomes:
    """Looks each cell up in the operator's table, which the evaluator fills."""
    cases = operands[0].astype(np.uint16)
    for operand in operands[1:]:
        cases = cases * np.uint16(_STATES) + operand
    seen = np.zeros(_STATES ** len(operands), np.bool_)
    seen[cases] = True
    table = np.zeros(len(seen), np.uint8)
    for case in np.flatnonzero(seen).tolist():
        table[case] = _outcome(operator, len(operands), case)
    return table[cases]


@cache
def _outcome(operator: str, count: int, case: int) -> int:
    operands: list[int] = [case // _STATES**place % _STATES for place in reversed(range(count))]

    def result(truths: Sequence[int]) -> int:
        return truth(evaluate(_TEMPLATES[operator, count].format(*(_SOURCES[t] for t in truths)), {}))

    actual = result([operand & TRUTH for operand in operands])
    others = set(map(result, product(*map(_possible, operands)))) - {actual}
    flags = COULD_BE_TRUE * (TRUE in others) | COULD_BE_FALSE * (FALSE in others)
    return actual | flags | max(operand & TOO_SLOW for operand in operands)


def _possible(outcome: int) -> set[int]:
    return {
        outcome & TRUTH,
        *(t for t, flag in ((TRUE, COULD_BE_TRUE), (FALSE, COULD_BE_FALSE)) if outcome & flag),
    }
