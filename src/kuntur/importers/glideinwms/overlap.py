"""Whether queries can be true of the same job. Where that cannot be told, they can."""

from collections.abc import Iterator, Sequence
from functools import lru_cache

from kuntur.condor.ads import Value
from kuntur.condor.expr import evaluate
from kuntur.condor.expr_bulk import TRUE, is_clock, truth
from kuntur.condor.expr_syntax import COMPARISONS, IDENTITIES, outline, scan

_PLAIN = {
    *COMPARISONS,
    *IDENTITIES,
    "&&",
    "||",
    "!",
    "?:",
    "(",
    ")",
    "isundefined",
    "isstring",
    "true",
    "false",
    "undefined",
}


def can_all_hold(clauses: Sequence[str]) -> bool:
    names = {name for clause in clauses if (name := _tested(clause))}
    return "false" not in clauses and all(any(True for _ in _passing(name, clauses)) for name in names)


def implies(clauses: Sequence[str], other: str) -> bool:
    if other in clauses:
        return True
    if name := _tested(other):
        return all(_holds(other, name, value) for value in _passing(name, clauses, other))
    operator, operands = outline(other)
    return operator == "||" and implies(clauses, operands[0])


@lru_cache(maxsize=4096)
def _tested(clause: str) -> str:
    """The one attribute that the clause only compares with constants, so that a few values try all its cases."""
    tokens = [token for token in scan(clause).tokens if token.text.lower() not in _PLAIN]
    names = {token.reference.name.lower() for token in tokens if token.reference}
    constants = [token.text for token in tokens if not token.reference]
    texts = [text for text in constants if text.startswith('"')]
    orders_text = texts and any(token.text[0] in "<>" for token in scan(clause).tokens)
    plain = all(text in texts or text.replace(".", "", 1).isdecimal() for text in constants)
    timeless = not any(map(is_clock, scan(clause).references))
    return names.pop() if len(names) == 1 and plain and timeless and not orders_text else ""


def _passing(name: str, clauses: Sequence[str], *others: str) -> Iterator[Value]:
    """A value from each range between the constants, for which the clauses about this attribute hold."""
    own = [clause for clause in clauses if _tested(clause) == name]
    tokens = {token.text for clause in (*own, *others) for token in scan(clause).tokens}
    texts = [str(evaluate(text, {})) for text in tokens if text.startswith('"')]
    numbers = sorted({0.0, 1.0, *(float(text) for text in tokens if text[0] in ".0123456789")})
    between = [(a + b) / 2 for a, b in zip([-2.0, *numbers], [*numbers, numbers[-1] + 2], strict=True)]
    values: list[Value] = [None, True, False, "".join(texts) + "?", *numbers, *between]
    values += [int(number) + step for number in numbers if number < 2**62 for step in (-1, 0, 1)]
    values += [spelled for text in texts for spelled in (text, text.upper(), text.lower(), text.swapcase())]
    return (value for value in values if all(_holds(clause, name, value) for clause in own))


@lru_cache(maxsize=65536, typed=True)
def _holds(clause: str, name: str, value: Value) -> bool:
    return truth(evaluate(clause, {} if value is None else {name: value})) == TRUE
