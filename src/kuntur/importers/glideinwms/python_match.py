"""A match_expr as a ClassAd expression, where MY is the job and TARGET the entry. It is parsed, never run."""

import ast
import re
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import TypeVar

from kuntur.condor.expr_literals import literal
from kuntur.condor.expr_syntax import MAX_LENGTH, quoted_name
from kuntur.importers.glideinwms import terms
from kuntur.importers.glideinwms.logic import all_of, any_of, choice, negated, tight
from kuntur.importers.glideinwms.terms import RAISES, Term, UntranslatableError, constant, derived

T = TypeVar("T")

# What every entry has in Kuntur: numbers, with the type that they usually have in glideinWMS, and texts.
_NUMBERS = {"GLIDEIN_CPUS": "string", "GLIDEIN_MaxMemMBs": "int", "GLIDEIN_Max_Walltime": "int"}
_TEXTS = {
    "GLIDEIN_Site": Term("TARGET.GLIDEIN_Site", "text"),
    "EntryName": Term("TARGET.GLIDEIN_Entry_Name", "text"),
    "GLIDEIN_In_Downtime": constant("False"),  # an entry that is down gets no pilots anyway
}
_ALWAYS_FETCHED = {
    **dict.fromkeys(("RequestCpus", "JobStatus", "EnteredCurrentStatus"), "int"),
    **dict.fromkeys(("x509UserProxyFirstFQAN", "x509UserProxyFQAN", "x509userproxy"), "string"),
}
_DECLARED = {"string": "text", "int": "number", "real": "number", "bool": "number"}


def supplied(entry_types: Mapping[str, str]) -> dict[str, Term]:
    return _TEXTS | {
        name: Term(f"string(TARGET.{name})", "text", declared="text")
        if entry_types.get(name, usual) == "string"
        else Term(f"TARGET.{name}", "int")
        for name, usual in _NUMBERS.items()
    }


@dataclass
class Translator:
    job_types: Mapping[str, str]  # of the declared attributes; glideinWMS fetches no others
    entry_types: Mapping[str, str]
    attr_dict: Mapping[str, str | int]
    untranslated: list[str] = field(default_factory=list)
    undeclared: list[str] = field(default_factory=list)
    entry_keys: list[str] = field(default_factory=list)

    def translate(self, python: str) -> str:
        """True where the Python is. A part that cannot be translated is an error, which matches nothing."""
        try:
            if len(python) > MAX_LENGTH:
                raise UntranslatableError
            with warnings.catch_warnings(action="ignore"):
                return self._condition(ast.parse(f"({python}\n)", mode="eval").body, last=True)
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            self.untranslated.append(python)
            return "error"

    def _condition(self, node: ast.expr, last: bool) -> str:
        """An exception is `error`, which && and || pass on. Where nothing could undo a `false`, it is that."""
        match node:
            case ast.BoolOp(ast.And(), values):
                return all_of(self._condition(value, last) for value in values)
            case ast.BoolOp(ast.Or(), values):
                return any_of(self._condition(value, last and value is values[-1]) for value in values)
            case ast.UnaryOp(ast.Not(), operand):
                return negated(self._condition(operand, last=False))
        try:
            test = terms.truth(self._value(node))
        except UntranslatableError:
            self.untranslated.append(ast.unparse(node))
            return "error"
        return (
            all_of([*test.guards, test.source]) if last else choice(all_of(test.guards), test.source, "error")
        )

    def _value(self, node: ast.expr) -> Term:
        match node:
            case ast.Constant(value):
                return constant(value)
            case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as number)):
                return constant(-number)
            case ast.UnaryOp(ast.USub(), operand):
                return terms.arithmetic(constant(0), ast.Sub(), self._value(operand))
            case ast.UnaryOp(ast.Not(), operand):
                return _not(terms.truth(self._value(operand)))
            case ast.BinOp(left, operator, right):
                return terms.arithmetic(self._value(left), operator, self._value(right))
            case ast.BoolOp(operator, values):
                return reduce(_and if isinstance(operator, ast.And) else _or, map(self._value, values))
            case ast.IfExp(test, then, otherwise):
                return terms.either(terms.truth(self._value(test)), self._value(then), self._value(otherwise))
            case ast.Compare(left, operators, others):
                return reduce(_and, map(self._comparison, [left, *others], operators, others))
            case ast.Subscript(text, ast.Slice(start, end, None)):
                first, after = (self._known(bound, int) if bound else None for bound in (start, end))
                return terms.sliced(self._value(text), first or 0, after)
            case ast.Subscript(table, key):
                there, found = self._lookup(table, key)
                return replace(found, may_be_none=False).guarded(there)
            case ast.Call(ast.Attribute(table, "get"), [key, *rest], []) if len(rest) < 2:
                return _with_default(
                    *self._lookup(table, key), self._value(rest[0]) if rest else constant(None)
                )
            case ast.Call(ast.Name("getGlideinCpusNum"), [ast.Name("glidein")], []):
                return Term("TARGET.GLIDEIN_CPUS", "int")
            case ast.Call(ast.Name(name), arguments, []):
                return _function(name, list(map(self._value, arguments)))
            case ast.Call(ast.Attribute(text, name), arguments, []):
                return _method(terms.as_text(self._value(text)), name, list(map(self._value, arguments)))
        raise UntranslatableError

    def _known(self, node: ast.expr, kind: type[T]) -> T:
        term = self._value(node)
        if not term.known or not isinstance(term.known[0], kind) or all_of(term.guards) != "true":
            raise UntranslatableError
        return term.known[0]

    def _lookup(self, table: ast.expr, key: ast.expr) -> tuple[str, Term]:
        """Whether the key is there, and its value."""
        name = self._known(key, str)
        match table:
            case ast.Name("attr_dict"):
                return (
                    ("true", constant(self.attr_dict[name])) if name in self.attr_dict else ("false", RAISES)
                )
            case ast.Name("job"):
                if (declared := self.job_types.get(name, _ALWAYS_FETCHED.get(name))) is None:
                    self.undeclared.append(name)
                    return "false", RAISES
                scope = "MY"
            case ast.Subscript(ast.Name("glidein"), ast.Constant("attrs")):
                self.entry_keys.append(name)
                if term := supplied(self.entry_types).get(name):
                    return "true", term
                scope, declared = "TARGET", self.entry_types.get(name, "")
            case _:
                raise UntranslatableError
        if not re.fullmatch(r"\w+", name, re.ASCII):
            return "false", RAISES
        source = f"{scope}.{quoted_name(name)}"
        return f"{source} =!= undefined", Term(source, "any", (), True, _DECLARED.get(declared, ""))

    def _comparison(self, left: ast.expr, operator: ast.cmpop, right: ast.expr) -> Term:
        match operator, right:
            case ast.In() | ast.NotIn(), _:
                result = self._membership(left, right)
            case ast.Eq() | ast.NotEq(), _:
                result = terms.equal(self._value(left), self._value(right))
            case ast.Is() | ast.IsNot(), ast.Constant(None | True | False as value):
                term = self._value(left)
                result = derived(f"{tight(term.source)} =?= {literal(value)}", "bool", term)
            case ast.Is() | ast.IsNot(), _:
                raise UntranslatableError
            case _:
                return terms.ordered(self._value(left), operator, self._value(right))
        return _not(result) if isinstance(operator, ast.NotIn | ast.NotEq | ast.IsNot) else result

    def _membership(self, left: ast.expr, right: ast.expr) -> Term:
        match right:
            case ast.Name() | ast.Subscript(ast.Name("glidein"), _):
                return Term(self._lookup(right, left)[0], "bool")
            case ast.Tuple(items) | ast.List(items) | ast.Set(items):
                return _one_of(self._value(left), list(map(self._value, items)))
            case ast.Call(ast.Attribute(whole, "split"), arguments, []) if len(arguments) < 2:
                item, text = self._value(left), self._value(whole)
                separator = self._known(arguments[0], str) if arguments else None
                if text.known and isinstance(text.known[0], str) and separator != "":
                    return _one_of(item, list(map(constant, text.known[0].split(separator)))).guarded(
                        *text.guards
                    )
                if separator is not None and len(separator) != 1:
                    raise UntranslatableError
                return terms.among_pieces(item, text, separator)
        return terms.contains(self._value(right), self._value(left))


def _not(test: Term) -> Term:
    return derived(negated(test.source), "bool", test)


def _and(a: Term, b: Term) -> Term:
    if a.kind == b.kind == "bool":
        safe = any_of([negated(a.source), all_of(b.guards)]) if b.guards else "true"
        return derived(all_of([a.source, b.source]), "bool", a).guarded(safe)
    return terms.either(terms.truth(a), b, replace(a, guards=()))


def _or(a: Term, b: Term) -> Term:
    if a.kind == b.kind and b.source in ("0", '""') and all_of(b.guards) == "true":
        return a
    return terms.either(terms.truth(a), replace(a, guards=(), may_be_none=False), b)


def _one_of(item: Term, others: list[Term]) -> Term:
    tests = [terms.equal(item, other) for other in others]
    return derived(any_of(test.source for test in tests), "bool", item, *tests)


def _with_default(there: str, found: Term, default: Term) -> Term:
    if there in ("true", "false"):
        return found.guarded(*default.guards) if there == "true" else default
    source = found.source if default.known == (None,) else f"({found.source} ?: {tight(default.source)})"
    fits = default.known == (None,) or (default.kind == "text") == (found.declared == "text")
    declared = found.declared if fits and (default.known or default.kind != "any") else ""
    return Term(source, "any", default.guards, default.may_be_none, declared)


def _function(name: str, arguments: list[Term]) -> Term:
    match name, arguments:
        case "int" | "float", [term]:
            return terms.converted(name, term)
        case "str", [term]:
            return terms.spelled(term)
        case "bool", [term]:
            return terms.truth(term)
        case "len", [term]:
            return derived(f"size({term.source})", "int", terms.as_text(term))
        case "min" | "max", [a, b]:
            second = terms.ordered(b, ast.Lt() if name == "min" else ast.Gt(), a)
            return terms.either(second, replace(b, guards=()), replace(a, guards=()))
    raise UntranslatableError


def _method(text: Term, name: str, arguments: list[Term]) -> Term:
    match name, arguments:
        case "lower" | "upper", []:
            return derived(f"to{name.title()}({text.source})", "text", text)
        case "startswith", [start]:
            return terms.contains(text, start, before="^")
        case "endswith", [end]:
            return terms.contains(text, end, after=r"\z")
        case "strip", []:
            return derived(f'replaceAll("^ +| +$", {text.source}, "")', "text", text)
        case "replace", [Term(known=(str(old),)), Term(known=(str(new),))] if old and "\\" not in new:
            source = f"replaceAll({literal(re.escape(old))}, {text.source}, {literal(new)})"
            return derived(source, "text", text, *arguments)
    raise UntranslatableError
