"""The syntax of RSL: brackets, quotes, comments, variables and concatenation. It reads each character once."""

import re
from typing import NamedTuple, NoReturn

from kuntur.core.spelling import odd_character
from kuntur.gateway.description import RefusalError
from kuntur.gateway.languages.values import MOST_JOBS, MOST_PARTS, shown

MOST_NESTING = 32
MOST_SUBSTITUTED = 5_000_000  # characters, in one request

Item = str | list["Item"]

_RELATIONS = ("=", "!=", "<", "<=", ">", ">=")
_TOKEN = re.compile(
    r"""(?>(?:\s++|\((?=\*).*?\*\))*)
    (?: (?P<word>   [^+&|()=<>!"'^\#$\s\xa0\u2018-\u201e]++ )
      | (?P<quoted> "(?>(?:[^"]++|"")*)" | '(?>(?:[^']++|'')*)' | \^(?P<by>.)(?>(?:(?!(?P=by)).|(?P=by){2})*)(?P=by) )
      | (?P<sign>   \(\* | [<>!]= | . | \Z ) )""",
    re.ASCII | re.DOTALL | re.VERBOSE,
)
_TEXT = "text"


class Relation(NamedTuple):
    name: str  # in lower case, without underscores
    operator: str
    items: list[Item]


class Request(NamedTuple):
    source: str
    relations: list[Relation]
    fault: str  # what is wrong with this job alone


def requests_in(text: str) -> list[Request]:
    return _Reader(text).whole()


class _Reader:
    def __init__(self, text: str) -> None:
        self._text = text
        self._tokens = _TOKEN.finditer(text)
        self._parts = self._substituted = self._end = 0
        self._requests: list[Request] = []
        self._fault = ""
        self._variables: dict[str, str] = {}
        self._shadowed: list[tuple[str, str]] = []
        self._advance()

    def _advance(self) -> None:
        """`_kind` is _TEXT, a sign, or "" at the end."""
        token = next(self._tokens)
        group = token.lastgroup or ""
        self._previous_end = self._end
        self._start, self._end = token.span(group)
        self._kind = self._value = value = token[group]
        if group != "sign":
            self._kind = _TEXT
            if group == "quoted":
                self._value = value[2 if token["by"] else 1 : -1].replace(value[-1] * 2, value[-1])
        elif value in ("(*", '"', "'", "^"):
            self._fail(f"this {'comment' if value == '(*' else 'quoted text'} is never closed")
        self._parts += 1
        if self._parts > MOST_PARTS:
            self._fail(f"the description has more than {MOST_PARTS:,} words and brackets")

    def _fail(self, cause: str) -> NoReturn:
        line = self._text.count("\n", 0, self._start) + 1
        raise RefusalError(f"xRSL, line {line}: {cause}")

    def _unexpected(self, wanted: str) -> NoReturn:
        found = f"{shown(self._value)}{odd_character(self._value[:80])}" if self._kind else "the end"
        hint = "; quote a value that holds it" if self._kind in (*_RELATIONS, "&", "+", "|", "!") else ""
        self._fail(f"expected {wanted}, but found {found}{hint}")

    def _take(self, kind: str, wanted: str = "") -> str:
        if self._kind != kind:
            self._unexpected(wanted or f'"{kind}"')
        value = self._value
        self._advance()
        return value

    def _open(self, depth: int) -> None:
        if depth > MOST_NESTING:
            self._fail(f"brackets are nested more than {MOST_NESTING} deep")
        self._take("(")

    def whole(self) -> list[Request]:
        if self._kind not in ("&", "+", "|"):
            self._unexpected('a job, which starts with "&" in xRSL and with "<" in ADL')
        self._jobs(0)
        if self._kind:
            self._unexpected('"(" or the end')
        return self._requests

    def _jobs(self, depth: int) -> None:
        if self._kind == "+":
            self._advance()
            while True:
                self._open(depth)
                self._jobs(depth + 1)
                self._take(")")
                if self._kind != "(":
                    return
        if len(self._requests) == MOST_JOBS:
            self._fail(f"a request may hold up to {MOST_JOBS:,} jobs")
        start, self._fault = self._start, ""
        relations: list[Relation] = []
        self._group(relations, depth)
        self._requests.append(Request(self._text[start : self._previous_end], relations, self._fault))

    def _group(self, relations: list[Relation], depth: int) -> None:
        operator = self._kind
        if operator not in ("&", "|"):
            self._unexpected('"&", which starts a job')
        self._advance()
        scope = len(self._shadowed)
        while True:
            self._open(depth)
            if self._kind in ("&", "|"):
                self._group(relations, depth + 1)
            else:
                relations.append(self._relation(depth + 1))
            self._take(")")
            if self._kind != "(":
                break
            if operator == "|":  # alternatives are for a broker; a gateway takes the first, as ARC does
                relations = []
        while len(self._shadowed) > scope:
            name, self._variables[name] = self._shadowed.pop()

    def _relation(self, depth: int) -> Relation:
        name = self._take(_TEXT, "an attribute's name").lower().replace("_", "")
        if (operator := self._kind) not in _RELATIONS:
            self._unexpected(f'"=" after {shown(name)}')
        self._advance()
        return Relation(name, operator, self._items(depth, defines=name == "rslsubstitution"))

    def _items(self, depth: int, defines: bool = False) -> list[Item]:
        items: list[Item] = []
        while self._kind in ("(", "$", _TEXT):
            if self._kind == "(":
                self._open(depth)
                items.append(self._items(depth + 1))
                self._take(")")
            else:
                items.append(self._joined())
            if defines:
                self._define(items[-1])
        return items

    def _define(self, pair: Item) -> None:
        match pair:
            case [str(name), str(value)]:
                self._shadowed.append((name, self._variables.get(name, "")))
                self._variables[name] = value
            case _:
                self._fault = 'rsl_substitution takes pairs, such as ("NAME" "value")'

    def _joined(self) -> str:
        parts = [self._piece()]
        while self._kind == "#" or (self._kind in (_TEXT, "$") and self._start == self._previous_end):
            if self._kind == "#":
                self._advance()
            parts.append(self._piece())
        return "".join(parts)

    def _piece(self) -> str:
        if self._kind != "$":
            return self._take(_TEXT, "a value")
        self._advance()
        self._take("(", '"(" after "$" (quote a value that holds one)')
        value = self._variables.get(self._take(_TEXT, "a variable's name"), "")
        self._take(")")
        self._substituted += len(value)
        if value and self._substituted > MOST_SUBSTITUTED:
            self._fault = f"the request's substitutions make more than {MOST_SUBSTITUTED:,} characters"
            return ""
        return value
