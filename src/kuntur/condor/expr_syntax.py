"""The source text of ClassAd expressions: its tokens, what it refers to, its outermost operation.

Nothing here evaluates anything, or needs HTCondor's bindings.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Literal, NamedTuple

MAX_LENGTH = 100_000
MAX_TOKENS = 10_000  # the evaluator recurses once for each operator, on the C stack
MAX_NESTING = 64

OPENING, CLOSING = ("(", "[", "{"), (")", "]", "}")
COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
IDENTITIES = ("=?=", "=!=", "is", "isnt")
# These evaluate an expression inside other ads, where a name may mean either side's attribute.
CONTEXT_FUNCTIONS = frozenset({"countmatches", "evalineachcontext"})

Scope = Literal["my", "target", "bare", "selected"]  # the last is the b of a.b

_SCOPES: dict[str, Scope] = {"my": "my", "self": "my", "target": "target", "other": "target", "": "bare"}
_KEYWORDS = {"true", "false", "undefined", "error", "is", "isnt"}
_WHOLE_ADS = {*_SCOPES, "parent", "root", "toplevel"}
_LOOSER_THAN_ARITHMETIC = {*COMPARISONS, *IDENTITIES, "&", "|", "^"}
_TOKEN = re.compile(
    r"""((?>(?:\s|//[^\n]*|/\*.*?\*/)*))
    ( (?:(my|self|target|other)\s*\.\s*)? ([a-z_]\w*|'(?>(?:[^'\\]|\\.)*)')
    | "(?>(?:[^"\\]|\\.)*)"
    | (?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?
    | (?:["']|/\*).*  # never closed
    | =[?!]= | >>>? | << | [<>=!]= | && | \|\| | \?: | . | \Z )""",
    re.ASCII | re.DOTALL | re.IGNORECASE | re.VERBOSE,
)


class Reference(NamedTuple):
    scope: Scope
    name: str  # as spelled


class Token(NamedTuple):
    gap: str  # a space, if any space or comment came before
    text: str
    depth: int  # of brackets; a bracket has the depth of what surrounds it
    reference: Reference | None = None
    function: str = ""  # the folded name, if it is called


class Source(NamedTuple):
    tokens: tuple[Token, ...]
    references: tuple[Reference, ...]
    functions: frozenset[str]


class Outline(NamedTuple):
    """An operator or a function's folded name, and its operands. With no operator, the text is one piece."""

    operator: str
    operands: tuple[str, ...]


@lru_cache(maxsize=4096)
def scan(text: str) -> Source:
    """Raises ValueError, with the rest of a sentence about the text, if it is beyond our limits."""
    if len(text) > MAX_LENGTH:
        raise ValueError(f"is longer than {MAX_LENGTH:,} characters")
    found = [parts for parts in _TOKEN.findall(text) if parts[1]]
    if len(found) > MAX_TOKENS:
        raise ValueError(f"has more than {MAX_TOKENS:,} names, values and operators")
    tokens = tuple(_tokens(found))
    functions = frozenset(token.function for token in tokens if token.function)
    if "eval" in functions:
        raise ValueError("calls eval(), which hides the attributes that it reads")
    return Source(tokens, tuple(dict.fromkeys(t.reference for t in tokens if t.reference)), functions)


def _tokens(found: Sequence[tuple[str, str, str, str]]) -> Iterator[Token]:
    closers: list[str] = []
    nested_ad_depth = None
    before = ""
    following = [parts[1] for parts in found[1:]] + [""]
    for (gap, text, scope, name), after in zip(found, following, strict=False):
        if text in CLOSING:
            if not closers or closers.pop() != text:
                raise ValueError(f'has a "{text}" that closes nothing')
            if nested_ad_depth == len(closers):
                nested_ad_depth = None
        reference, function = None, ""
        if name and after == "(" and not scope and name.lower() not in _KEYWORDS:
            function = name.lower()
        elif name and after != "=" and (scope or name.lower() not in _KEYWORDS):
            if nested_ad_depth is not None:
                raise ValueError(f"refers to {name} inside a nested ad, which may only hold constants")
            reference = _reference(scope, name, selected=before == ".")
        text = text.replace("\n", "\\n").replace("\r", "\\r") if not scope else f"{scope}.{name}"
        yield Token(" " if gap else "", text, len(closers), reference, function)
        if text in OPENING:
            if text == "[" and nested_ad_depth is None and not ends_operand(before):
                nested_ad_depth = len(closers)
            closers.append(CLOSING[OPENING.index(text)])
            if len(closers) > MAX_NESTING:
                raise ValueError(f"has brackets nested more than {MAX_NESTING} deep")
        before = text
    if closers:
        raise ValueError(f'lacks a closing "{closers[-1]}" or quote')


def _reference(scope: str, name: str, selected: bool) -> Reference:
    name = name.strip("'")
    if name.lower() in _WHOLE_ADS or (scope and selected) or "\\" in name:
        raise ValueError(
            f'uses "{name}" in a way that hides the attribute that it reads; write MY.x or TARGET.x'
        )
    return Reference("selected" if selected else _SCOPES[scope.lower()], name)


def ends_operand(token: str) -> bool:
    if token.lower() in ("is", "isnt"):
        return False
    return token[-1:].isalnum() or token.endswith(("_", '"', "'", *CLOSING))


def joined(tokens: Sequence[Token]) -> str:
    return "".join([token.gap + token.text for token in tokens]).lstrip()


def quoted_name(name: str) -> str:
    plain = name.isascii() and name.isidentifier() and name.lower() not in _KEYWORDS
    return name if plain else f"'{name}'"


def rewritten(text: str, replacement: Callable[[Reference], str]) -> str:
    """The text with other text in place of each reference that is looked up in MY or TARGET."""
    tokens = list(scan(text).tokens)
    resume = 0
    for index, token in enumerate(tokens):
        if token.function in CONTEXT_FUNCTIONS and index >= resume:
            ends = (i for i in range(index + 2, len(tokens)) if tokens[i].text in (",", ")"))
            end = next(i for i in ends if tokens[i].depth <= token.depth + (tokens[i].text == ","))
            first = tokens[index + 2].reference
            # Its first argument is evaluated inside other ads, unless it names the expression to use.
            if not (end == index + 3 and first and first.scope != "bare"):
                resume = end
        elif token.reference and token.reference.scope != "selected" and index >= resume:
            tokens[index] = token._replace(text=replacement(token.reference))
    return joined(tokens)


@lru_cache(maxsize=4096)
def outline(text: str) -> Outline:
    """Splits a valid expression at its outermost &&, ||, !, condition, comparison or function call."""
    tokens = _unwrapped(text)
    outer = _outermost(tokens)

    def at(*operators: str) -> list[int]:
        return [index for index in outer if tokens[index].text.lower() in operators]

    if cuts := at("?", ":"):
        plain_condition = [tokens[index].text for index in cuts] == ["?", ":"] and cuts[1] > cuts[0] + 1
        return Outline("?", _cut(tokens, cuts)) if plain_condition else Outline("", (joined(tokens),))
    for operator in ("||", "&&"):
        if cuts := at(operator):
            return Outline(operator, _cut(tokens, cuts))
    if len(cuts := at(*_LOOSER_THAN_ARITHMETIC)) == 1 and cuts == at(*COMPARISONS, *IDENTITIES):
        return Outline(tokens[cuts[0]].text.lower(), _cut(tokens, cuts))
    if tokens[0].text == "!" and all(
        tokens[i].reference or tokens[i].function or tokens[i].text in ("(", ")") for i in outer[1:]
    ):
        return Outline("!", (joined(tokens[1:]),))
    if tokens[0].function and len(outer) == 3 and (inner := tokens[2:-1]):
        return Outline(
            tokens[0].function, _cut(inner, [i for i in _outermost(inner) if inner[i].text == ","])
        )
    return Outline("", (joined(tokens),))


def _unwrapped(text: str) -> Sequence[Token]:
    tokens = scan(text).tokens
    while tokens[0].text == "(" and len(_outermost(tokens)) == 2:
        tokens = tokens[1:-1]
    return tokens


def _outermost(tokens: Sequence[Token]) -> list[int]:
    depth = tokens[0].depth
    return [index for index, token in enumerate(tokens) if token.depth == depth]


def _cut(tokens: Sequence[Token], cuts: Sequence[int]) -> tuple[str, ...]:
    return tuple(
        joined(tokens[start + 1 : end]) for start, end in zip([-1, *cuts], [*cuts, len(tokens)], strict=True)
    )


@lru_cache(maxsize=4096)
def conjuncts(text: str) -> tuple[str, ...]:
    """The clauses that must all be true for the text to be true."""
    operator, operands = outline(text)
    if operator == "&&":
        return tuple(dict.fromkeys(clause for operand in operands for clause in conjuncts(operand)))
    return (joined(_unwrapped(text)),)


def sole_reference(text: str) -> Reference | None:
    tokens = scan(text).tokens
    return tokens[0].reference if len(tokens) == 1 else None
