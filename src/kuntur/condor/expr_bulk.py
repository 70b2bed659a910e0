"""One expression over many pairs of ads, by HTCondor's evaluator, at a given time."""

import time
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

from kuntur.condor.ads import Ad, Expr, Value
from kuntur.condor.expr import checked, to_classad, value_of
from kuntur.condor.expr_literals import record
from kuntur.condor.expr_syntax import Reference, Token, joined, quoted_name, rewritten, scan

import classad2  # isort: skip

FALSE, TRUE, UNDEFINED, ERROR = range(4)

_PATIENCE = 0.02  # CPU seconds for one ad's pairs,
_PATIENCE_PER_PAIR = 0.0002  # and this much more for each; an ordinary one takes 0.00001


def truth(value: Value) -> int:
    """How && and || see a value."""
    if value is None:
        return UNDEFINED
    return ERROR if isinstance(value, str | Expr) else TRUE if value else FALSE


def pair_by_pair(
    text: str, mine: Sequence[Ad], targets: Sequence[Ad], now: float
) -> Iterator[list[Value] | None]:
    """For each of `mine`, its value with each target; None if that takes unreasonably long."""
    tree = classad2.ExprTree(_text_at(text, now))
    others = [to_classad(_ad_at(target, now)) if target else None for target in targets]
    for ad in mine:
        my = to_classad(_ad_at(ad, now))
        values = _in_good_time(tree, my, others)
        # Once more, so that a pause of this process is not blamed on the ad.
        yield _in_good_time(tree, my, others) if values is None else values


def _in_good_time(tree: Any, my: Any, others: Sequence[Any]) -> list[Value] | None:
    values = []
    deadline = time.thread_time() + _PATIENCE
    for other in others:
        values.append(value_of(tree, my, other))
        deadline += _PATIENCE_PER_PAIR
        if time.thread_time() > deadline:
            return None
    return values


def row_by_row(text: str, mine: Sequence[Ad], targets: Sequence[Ad], now: float) -> Iterator[bytes]:
    """For each of `mine`, its truth with each target, from one call of the evaluator.

    Only for ads with folded names whose own expressions do not look at the other ad.
    """
    contexts = ", ".join(f"[_target = {record(_ad_at(target, now))}]" for target in targets)
    holder = classad2.ClassAd(f"[_targets = {{{contexts}}}]")
    text = _text_at(text, now)
    trees: dict[tuple[str, ...], Any] = {}
    for ad in mine:
        if (names := tuple(ad)) not in trees:
            trees[names] = _over_contexts(text, names)
        holder["_my"] = classad2.ClassAd(record(_ad_at(ad, now)))
        row = trees[names].eval(holder)
        yield bytes([_RAW_TRUTHS[id(cell)] for cell in row])


_RAW_TRUTHS = {
    id(raw): truth for truth, raw in enumerate((False, True, classad2.Value.Undefined, classad2.Value.Error))
}


def _over_contexts(text: str, my_names: Sequence[str]) -> Any:
    def in_holder(reference: Reference) -> str:
        mine = reference.scope == "my" or (reference.scope == "bare" and reference.name.lower() in my_names)
        return f"{'_my' if mine else '_target'}.{quoted_name(reference.name)}"

    return classad2.ExprTree(f"evalInEachContext(({rewritten(text, in_holder)}) && true, _targets)")


def _ad_at(ad: Ad, now: float) -> Ad:
    return {name: Expr(_text_at(v.text, now)) if isinstance(v, Expr) else v for name, v in ad.items()}


def _text_at(text: str, now: float) -> str:
    return f"({int(now)})".join(_around_the_clock(text))


@lru_cache(maxsize=4096)
def _around_the_clock(text: str) -> tuple[str, ...]:
    """The pieces of the text between its uses of time() and CurrentTime."""
    tokens = scan(checked(text)).tokens
    pieces: list[Sequence[Token]] = []
    start = 0
    for index, token in enumerate(tokens):
        called = token.function == "time" and tokens[index + 2].text == ")"
        if called or (token.reference and is_clock(token.reference)):
            pieces.append(tokens[start:index])
            start = index + (3 if called else 1)
    return tuple(map(joined, [*pieces, tokens[start:]]))


def is_clock(reference: Reference) -> bool:
    return reference.scope != "selected" and reference.name.lower() == "currenttime"
