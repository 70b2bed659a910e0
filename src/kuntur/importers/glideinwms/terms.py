"""Python's values and operators, as ClassAd source with the same meaning.

Where Python would raise an exception, a term has a guard that is false. None is `undefined`.
"""

import ast
import re
from dataclasses import dataclass, replace
from typing import Literal

from kuntur.condor.expr_literals import literal
from kuntur.importers.glideinwms.logic import all_of, any_of, choice, negated, tight

Kind = Literal["text", "int", "number", "bool", "any"]

_NUMERIC = ("int", "number", "bool")
_ORDER = {ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">="}


class UntranslatableError(ValueError):
    pass


@dataclass(frozen=True)
class Term:
    source: str
    kind: Kind
    guards: tuple[str, ...] = ()  # each is true or false, if those before it are true
    may_be_none: bool = False
    declared: str = ""  # "text" or "number": what the configuration says that a term of any kind is
    known: tuple[object] | None = None  # its value, if it is a constant

    def guarded(self, *guards: str) -> "Term":
        return replace(self, guards=(*self.guards, *guards))


RAISES = Term("0", "int", ("false",))


def constant(value: object) -> Term:
    kinds: dict[type, Kind] = {str: "text", int: "int", float: "number", bool: "bool", type(None): "any"}
    if not isinstance(value, str | int | float | None) or (
        isinstance(value, str) and not value.isprintable()
    ):
        raise UntranslatableError
    return Term(literal(value), kinds[type(value)], may_be_none=value is None, known=(value,))


def derived(source: str, kind: Kind, *operands: Term) -> Term:
    return Term(source, kind, tuple(dict.fromkeys(guard for term in operands for guard in term.guards)))


def as_text(term: Term) -> Term:
    if term.kind == "any":
        return derived(term.source, "text", term).guarded(f"isString({term.source})")
    return term if term.kind == "text" else Term('""', "text", ("false",))


def as_number(term: Term) -> Term:
    if term.kind == "any":
        return derived(term.source, "number", _not_none(term)).guarded(f"!isString({term.source})")
    return RAISES if term.kind == "text" else term


def _not_none(term: Term) -> Term:
    return term.guarded(f"{tight(term.source)} =!= undefined") if term.may_be_none else term


def truth(term: Term) -> Term:
    it = tight(term.source)
    if term.known:
        return derived(literal(bool(term.known[0])), "bool", term)
    if term.kind == "any":
        there = f"{it} =!= undefined" if term.may_be_none else "true"
        return derived(all_of([there, choice(f"isString({it})", f'{it} =!= ""', f"{it} != 0")]), "bool", term)
    return derived({"bool": term.source, "text": f'{it} =!= ""'}.get(term.kind, f"{it} != 0"), "bool", term)


def either(test: Term, then: Term, otherwise: Term) -> Term:
    """Only the side that is taken can raise."""
    if test.source in ("true", "false"):
        taken = then if test.source == "true" else otherwise
        return replace(taken, guards=(*test.guards, *taken.guards))
    kinds = {then.kind, otherwise.kind}
    kind: Kind = then.kind if len(kinds) == 1 else "number" if kinds <= set(_NUMERIC) else "any"
    guards = [choice(test.source, all_of(then.guards), all_of(otherwise.guards))]
    return Term(
        choice(test.source, then.source, otherwise.source),
        kind,
        (*test.guards, *(guards if then.guards or otherwise.guards else ())),
        then.may_be_none or otherwise.may_be_none,
    )


def equal(a: Term, b: Term) -> Term:
    if a.known and b.known:
        return derived(literal(a.known == b.known), "bool", a, b)
    if a.kind == b.kind == "any" and "text" in (a.declared, b.declared):
        # One test in place of three, which the matcher can index.
        side = a if a.declared == "text" else b
        optional = f"{tight(side.source)} =?= undefined" if side.may_be_none else "false"
        a = a.guarded(any_of([optional, f"isString({side.source})"]))
        return derived(f"{tight(a.source)} =?= {tight(b.source)}", "bool", a, b)
    same, alike = (f"{tight(a.source)} {operator} {tight(b.source)}" for operator in ("=?=", "=="))
    if "text" in (a.kind, b.kind) or (None,) in (a.known, b.known):
        return derived(same, "bool", a, b)
    if a.kind == b.kind == "any":
        return derived(f"{same} || (!isString({a.source}) && ({alike}) =?= true)", "bool", a, b)
    return derived(f"({alike}) =?= true" if "any" in (a.kind, b.kind) else alike, "bool", a, b)


def _operands(a: Term, b: Term) -> str:
    """Whether an operator that takes two texts or two numbers has "text", "number", or "any" of the two."""
    said = ["number" if kind in _NUMERIC else kind for kind in (a.kind, b.kind, a.declared, b.declared)]
    return next((kind for kind in said if kind in ("text", "number")), "any")


def _by_kind(a: Term, b: Term, of_texts: str, of_numbers: str, kinds: tuple[Kind, Kind, Kind]) -> Term:
    if (operands := _operands(a, b)) == "text":
        return derived(of_texts, kinds[0], as_text(a), as_text(b))
    if operands == "number":
        return derived(of_numbers, kinds[1], as_number(a), as_number(b))
    result = derived(
        choice(f"isString({a.source})", of_texts, of_numbers), kinds[2], _not_none(a), _not_none(b)
    )
    return result.guarded(f"isString({a.source}) == isString({b.source})")


def ordered(a: Term, operator: ast.cmpop, b: Term) -> Term:
    sign = _ORDER[type(operator)]
    of_numbers = f"{tight(a.source)} {sign} {tight(b.source)}"
    return _by_kind(a, b, f"strcmp({a.source}, {b.source}) {sign} 0", of_numbers, ("bool", "bool", "bool"))


def arithmetic(a: Term, operator: ast.operator, b: Term) -> Term:
    x, y = tight(a.source), tight(b.source)
    whole: Kind = "int" if {a.kind, b.kind} <= {"int", "bool"} else "number"
    if isinstance(operator, ast.Add):
        return _by_kind(a, b, f"strcat({a.source}, {b.source})", f"{x} + {y}", ("text", whole, "any"))
    if isinstance(operator, ast.Mult | ast.Mod) and {"text"} & {a.kind, b.kind, a.declared, b.declared}:
        raise UntranslatableError  # repetition and formatting
    a, b = as_number(a), as_number(b)
    if isinstance(operator, ast.Sub | ast.Mult):
        return derived(f"{x} {'-' if isinstance(operator, ast.Sub) else '*'} {y}", whole, a, b)
    b, quotient = b.guarded(truth(b).source), f"real({a.source}) / {y}"
    match operator:
        case ast.Div():
            return derived(quotient, "number", a, b)
        case ast.FloorDiv():
            return derived(f"floor({quotient})", whole, a, b)
        case ast.Mod():
            return derived(f"{x} - {y} * floor({quotient})", whole, a, b)
    raise UntranslatableError


def converted(function: str, term: Term) -> Term:
    """int() or float()."""
    if function == "int" and (whole := re.fullmatch(r"string\(([\w.]+)\)", term.source)) and term.declared:
        return derived(whole[1], "int", term)
    if function == "int" and term.kind == "int":
        return term
    digits = r"\d+" if function == "int" else r"(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"
    readable = matches(rf"^ *[-+]?{digits} *\z", term.source)
    guard = {"text": readable, "any": f"!isString({term.source}) || {readable}"}.get(term.kind, "true")
    if function == "int":
        return derived(f"int({term.source})", "int", _not_none(term)).guarded(guard)
    return derived(f"real({term.source})", "number", _not_none(term)).guarded(guard)


def spelled(term: Term) -> Term:
    """str(). HTCondor writes fractions in another way, so they match nothing."""
    if term.kind == "text":
        return term
    source, it = f"string({term.source})", tight(term.source)
    if term.kind == "int":
        return derived(source, "text", term)
    for value in (True, False, *([None] if term.may_be_none else [])):
        source = choice(f"{it} =?= {literal(value)}", f'"{value}"', source)
    return derived(source, "text", term).guarded(f"!isReal({term.source})")


def matches(pattern: str, source: str) -> str:
    return f"regexp({literal(pattern)}, {source})"


def contains(whole: Term, part: Term, before: str = "", after: str = "") -> Term:
    """Whether the text has the part, with these patterns around it."""
    whole, part = as_text(whole), as_text(part)
    if part.known:
        source = matches(before + re.escape(str(part.known[0])) + after, whole.source)
    else:
        pattern = rf'replaceAll("\\W", {part.source}, "\\\\0")'
        if before or after:
            pattern = f"strcat({literal(before)}, {pattern}, {literal(after)})"
        source = f"regexp({pattern}, {whole.source})"
    return derived(source, "bool", part, whole)


def among_pieces(item: Term, text: Term, separator: str | None) -> Term:
    """item in text.split(separator). Nothing is trimmed, unlike in a ClassAd's string list."""
    text = as_text(text)
    if item.kind not in ("text", "any"):
        return derived("false", "bool", item, text)
    is_text = f"isString({item.source})" if item.kind == "any" else "true"
    item = replace(item, kind="text")
    if separator in (",", ";") and not item.known:
        # A form that the matcher indexes. The angle brackets keep the spaces, and the dashes the empty ends.
        pieces = f'split(strcat("-{separator}", {text.source}, "{separator}-"), "{separator}")'
        listed = f'stringListMember(strcat("<", {item.source}, ">"), join(">{separator}<", {pieces}), "{separator}")'
        return derived(all_of([is_text, listed]), "bool", item, text)
    gap = re.escape(separator or " ")
    unfit = gap if separator else f"{gap}|^$"
    fits = (
        literal(not re.search(unfit, str(item.known[0])))
        if item.known
        else negated(matches(unfit, item.source))
    )
    found = contains(text, item, f"(^|{gap})", rf"({gap}|\z)")
    return derived(all_of([is_text, fits, found.source]), "bool", found)


def sliced(text: Term, start: int, end: int | None) -> Term:
    if start < 0 and end is not None:
        raise UntranslatableError
    length = "" if end is None else f", {end if end < 0 else max(end - start, 0)}"
    return derived(f"substr({text.source}, {start}{length})", "text", as_text(text))
