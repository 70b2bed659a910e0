"""ClassAd expressions, checked and evaluated by HTCondor's own library."""

from functools import lru_cache
from typing import Any

# First, for it registers functions such as stringListMember, and what is parsed earlier never gets them.
import htcondor2  # noqa: F401  # isort: skip
import classad2

from kuntur.condor.ads import Ad, Expr, Value
from kuntur.condor.expr_literals import ERROR, literal, record
from kuntur.condor.expr_syntax import Reference, joined, scan
from kuntur.core.spelling import odd_character

__all__ = ["ERROR", "checked", "evaluate", "literal", "references"]


@lru_cache(maxsize=4096)
def checked(text: str) -> str:
    """The text on one line, without comments. Raises ValueError unless it is exactly one expression.

    The message is the rest of a sentence about the text. The limits are those of `expr_syntax.scan`.
    """
    line = joined(scan(text).tokens)
    if not line:
        raise ValueError("is empty; an expression is needed")
    try:
        classad2.ExprTree(f"({line})")  # without the brackets, whatever follows a ";" is ignored
    except (classad2.ClassAdException, ValueError):
        hint = '; compare with "==", not "="' if any(t.text == "=" for t in scan(text).tokens) else ""
        raise ValueError(f"is not a valid ClassAd expression{hint or odd_character(text)}") from None
    return line


def references(text: str) -> tuple[Reference, ...]:
    """The attributes that the text itself names, each once, with its `scope` and `name`."""
    return scan(text).references


def evaluate(text: str, my: Ad, target: Ad | None = None) -> Value:
    """The value of the text. An error is `ERROR`; a list or a nested ad is an `Expr`.

    For trusted ads: nothing here bounds the time that their expressions take.
    """
    return value_of(classad2.ExprTree(checked(text)), to_classad(my), to_classad(target) if target else None)


def to_classad(ad: Ad) -> Any:
    return classad2.ClassAd(
        record({n: Expr(checked(v.text)) if isinstance(v, Expr) else v for n, v in ad.items()})
    )


def value_of(tree: Any, my: Any, target: Any) -> Value:
    try:
        result = tree.eval(my, target)
        if isinstance(result, classad2.Value):
            return None if result is classad2.Value.Undefined else ERROR
        if isinstance(result, bool | int | float | str):
            return result
        return Expr(repr(tree.simplify(my, target)))
    except (classad2.ClassAdException, ValueError, OverflowError):  # such as a string cut within a character
        return ERROR
