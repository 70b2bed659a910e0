"""Reads and checks edits in the syntax of HTCondor's transforms."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from kuntur.condor.expr_syntax import scan
from kuntur.core.spelling import unknown
from kuntur.gateway.routes import names

MACRO = re.compile(r"(?<!\$)\$\(([A-Za-z_][\w.]*)(?::((?:[^()]|\([^()]*\))*))?\)")
ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)\s*=(?![=?!])\s*(.*)", re.DOTALL)
VERBS = ("SET", "DEFAULT", "EVALSET", "EVALMACRO", "COPY", "RENAME", "DELETE", "IF", "ELIF", "ELSE", "ENDIF")

_DEFINED = re.compile(r"(!\s*)?defined\s+([\w.]+)", re.IGNORECASE)
_PATTERN = re.compile(r"/((?:[^/\\]|\\.)*)/[a-z]*\s*(.*)")
_STRING_OR_MACRO = re.compile(rf'{MACRO.pattern}|\\.|"')


class Statement(NamedTuple):
    verb: str  # one of VERBS, or "=" for a macro
    name: str = ""  # for a condition, the macro or MY.attribute that must be defined
    text: str = ""  # an expression, a new name, or "!" for a name that must not be defined
    pattern: re.Pattern[str] | None = None  # in place of the name
    has_macros: bool = False


def expanded(text: str, written: Mapping[str, str], computed: Callable[[str, bool], str | None]) -> str:
    """Replaces each $(name) and $(name:default).

    What the admin has `written` is pasted as it is. `computed` is told whether the place is inside a string,
    and must give what cannot be taken for code there.
    """
    pieces: list[str] = []
    quoted = False

    def paste(text: str, depth: int) -> None:
        nonlocal quoted
        if depth > 20 or len(pieces) > 10_000:
            raise ValueError("has a macro that refers to itself")
        end = 0
        for found in _STRING_OR_MACRO.finditer(text):
            quoted ^= found[0] == '"'
            if found[1]:
                pieces.append(text[end : found.start()])
                end, name = found.end(), found[1].lower()
                if name in written:
                    paste(written[name], depth + 1)
                elif (value := computed(name, quoted)) is not None:
                    pieces.append(value)
                else:
                    paste(found[2] or ("" if quoted or found[2] == "" else "undefined"), depth + 1)
        pieces.append(text[end:])

    paste(text, 0)
    return "".join(pieces)


def with_earlier(text: str, name: str, earlier: str | None) -> str:
    """A macro's new text, in which its own name means what it was before."""
    return MACRO.sub(lambda use: (earlier or use[2] or "") if use[1].lower() == name else use[0], text)


def expression(text: str, *, evaluated: bool) -> str:
    from kuntur.condor.expr import checked  # the bindings are slow to import

    line = checked(text)
    if evaluated and "usermap" in scan(line).functions:
        raise ValueError("calls userMap(), whose maps the gateway does not have")
    return line


def attribute(name: str, *, written: bool = True) -> str:
    if not names.ATTRIBUTE.fullmatch(name):
        raise ValueError(f'has "{name}" where the name of an attribute should be')
    if written and names.IDENTITY.match(name.lower()):
        raise ValueError(f"would change {name}, which says who the client is")
    if written and names.FIXED.match(name.lower()):
        raise ValueError(f"would change {name}, and a route cannot change what runs or which files move")
    return name


def stored(name: str, text: str) -> str:
    """An expression that is set as it is."""
    line = expression(text, evaluated=False)
    if any(
        each.scope in ("my", "bare") and each.name.lower() == name.lower() for each in scan(line).references
    ):
        raise ValueError(
            f"makes {name} refer to itself; for its old value use evalset, or $(MY.{name}) in edits"
        )
    return line


class Reader:
    """Takes one line after another. Its ValueError has the rest of a sentence about the line."""

    def __init__(self) -> None:
        self._written: dict[str, str] = {}
        self._computed: set[str] = set()
        self.open: list[str] = []  # the latest verb of each unfinished "if"

    def read(self, line: str) -> Statement:
        line = line.strip()
        if assignment := ASSIGNMENT.fullmatch(line):
            name, text = assignment[1].lower(), assignment[2]
            self._written[name] = with_earlier(text, name, self._written.get(name))
            if name in names.DEFAULTS:
                self._expression("", f'"$({name})"' if name == "default_queue" else f"$({name})")
            return Statement("=", name, text)
        word, rest = _first_word(line)
        if (verb := word.upper()) not in VERBS:
            raise ValueError(f"starts with the {unknown('word', word, VERBS)}")
        if verb in ("IF", "ELIF", "ELSE", "ENDIF"):
            return self._branch(verb, rest)
        if verb in ("COPY", "RENAME", "DELETE"):
            return _move(verb, rest)
        name, text = _first_word(rest)
        statement = self._expression(
            verb, text.removeprefix("="), attribute(name, written=verb != "EVALMACRO")
        )
        if verb == "EVALMACRO":
            self._written.pop(name.lower(), None)
            self._computed.add(name.lower())
        return statement

    def _branch(self, verb: str, rest: str) -> Statement:
        if verb != "IF" and (not self.open or (self.open.pop() == "ELSE" and verb != "ENDIF")):
            raise ValueError('has no "if" to belong to')
        if verb != "ENDIF":
            self.open.append(verb)
        if verb in ("ELSE", "ENDIF"):
            if rest:
                raise ValueError(f'has text after "{verb.lower()}"')
            return Statement(verb)
        if defined := _DEFINED.fullmatch(rest):
            return Statement(verb, defined[2].lower(), "!" if defined[1] else "")
        return self._expression(verb, rest)

    def _expression(self, verb: str, text: str, name: str = "") -> Statement:
        known = {*self._written, *self._computed}
        for use in MACRO.finditer(text):
            if use[2] is None and use[1].lower() not in known and not use[1].lower().startswith("my."):
                raise ValueError(f"uses $({use[1]}), which no earlier line defines")
        if function := re.search(r"(?<!\$)\$[A-Za-z_]+\(", text):
            raise ValueError(f"uses {function[0]}), and only $(name) is supported")
        sample = expanded(text, self._written, lambda _, quoted: "" if quoted else "(undefined)")
        line = stored(name, sample) if verb in ("SET", "DEFAULT") else expression(sample, evaluated=True)
        has_macros = bool(MACRO.search(text))
        return Statement(verb, name, text if has_macros else line, has_macros=has_macros)


def _first_word(text: str) -> tuple[str, str]:
    word, rest, *_ = [*text.split(None, 1), "", ""]
    return word, rest


def _move(verb: str, rest: str) -> Statement:
    if not (by_pattern := _PATTERN.fullmatch(rest)):
        old, new = _first_word(rest)
        if verb == "DELETE" and new:
            raise ValueError("names more than one attribute")
        return Statement(verb, attribute(old, written=False), "" if verb == "DELETE" else attribute(new))
    try:
        pattern = re.compile(by_pattern[1], re.IGNORECASE)
    except re.error as error:
        raise ValueError(f"has a faulty regular expression: {error}") from None
    if verb != "DELETE":
        attribute(re.sub(r"\\\d", "x", by_pattern[2]))
        if any(int(group) > pattern.groups for group in re.findall(r"\\(\d)", by_pattern[2])):
            raise ValueError("uses a group that its regular expression does not have")
    return Statement(verb, text=by_pattern[2], pattern=pattern)


def statements_in(lines: Sequence[str]) -> list[Statement]:
    reader, statements = Reader(), []
    for line in lines:
        try:
            if line.strip() and not line.lstrip().startswith("#"):
                statements.append(reader.read(line))
        except ValueError as error:
            raise ValueError(f"`{line.strip()}` {error}") from None
    if reader.open:
        raise ValueError('an "if" has no "endif"')
    return statements
