"""Applies a route's edits to a job's ad."""

import re
from collections.abc import Sequence
from functools import lru_cache

from kuntur.condor.ads import Ad, Expr, Value
from kuntur.condor.expr import ERROR, checked, literal
from kuntur.condor.expr_syntax import scan
from kuntur.gateway.routes import names
from kuntur.gateway.routes.evaluation import is_true, value_in
from kuntur.gateway.routes.statements import Statement, expanded, with_earlier

# What the ad has for a job that does not ask, and the attribute that it has only if it does.
_STAND_INS = {"requestcpus": "xcount", "requestmemory": "maxmemory", "requestdisk": "requestdisk"}


class Edited:
    """All keys are folded names."""

    def __init__(self, ad: Ad, statements: Sequence[Statement]) -> None:
        self.spelling = {name.lower(): name for name in ad}
        self.values: dict[str, Value] = dict(zip(self.spelling, ad.values(), strict=True))
        self.changed: dict[str, None] = {}  # set or deleted, the latest last
        self._written: dict[str, str] = {}
        self._computed: dict[str, Value] = {}
        self._run(statements)
        for name in names.DEFAULTS.intersection([*self._written, *self._computed]):
            text = self._expanded(f'"$({name})"' if name == "default_queue" else f"$({name})")
            self._set(name, value_in(self.values, text))

    def value(self, name: str) -> Value:
        value = self.values.get(name)
        return value_in(self.values, value.text) if isinstance(value, Expr) else value

    def _run(self, statements: Sequence[Statement]) -> None:
        branches: list[bool | None] = []  # for each "if": in the branch to take, before it, or (None) past it
        for statement in statements:
            if statement.verb == "IF":
                branches.append(self._holds(statement) if all(branches) else None)
            elif statement.verb in ("ELIF", "ELSE"):
                undecided = branches[-1] is False
                branches[-1] = (statement.verb == "ELSE" or self._holds(statement)) if undecided else None
            elif statement.verb == "ENDIF":
                branches.pop()
            elif all(branches):
                self._apply(statement)

    def _holds(self, condition: Statement) -> bool:
        if not (name := condition.name):
            return is_true(value_in(self.values, self._text(condition)))
        if name.startswith("my."):
            defined = self.values.get(name[3:], "") != ""
        else:
            defined = self._written.get(name, self._computed.get(name, "")) != ""
        return defined != (condition.text == "!")

    def _apply(self, statement: Statement) -> None:
        verb, name = statement[:2]
        if verb == "SET" or (verb == "DEFAULT" and self._lacks(name.lower())):
            self._set(name, _constant_or_expression(self._text(statement)))
        elif verb == "EVALSET":
            self._set(name, value_in(self.values, self._text(statement)))
        elif verb == "EVALMACRO":
            self._computed[name.lower()] = value_in(self.values, self._text(statement))
            self._written.pop(name.lower(), None)
        elif verb == "=":
            if name in self._computed and name not in self._written:  # its old value lives on, out of reach
                alias = f"{name}.{len(self._computed)}"
                self._computed[alias], self._written[name] = self._computed[name], f"$({alias})"
            self._written[name] = with_earlier(statement.text, name, self._written.get(name))
        elif verb != "DEFAULT":
            self._move(statement)

    def _lacks(self, name: str) -> bool:
        """A client's value that could not reach the batch system must not keep the site's default from it."""
        if name not in self.values:
            return True
        if name in self.changed:
            return False
        if name in _STAND_INS:
            return not self.values.get(_STAND_INS[name])
        return name not in names.REQUESTS and not names.passes(name, self.values[name])

    def _move(self, statement: Statement) -> None:
        moves = [(statement.name.lower(), statement.text)]
        if statement.pattern:
            template = re.sub(r"\\(\d)", r"\\g<\1>", statement.text)
            matches = ((old, statement.pattern.search(self.spelling[old])) for old in self.values)
            moves = [(old, match.expand(template)) for old, match in matches if match]
        for old, new in moves:
            if old in self.values:
                value = self.values[old]
                if statement.verb != "COPY":
                    del self.values[old]
                    self._note(old)
                if names.ATTRIBUTE.fullmatch(new) and not any(
                    kept.match(new.lower()) for kept in (names.IDENTITY, names.FIXED)
                ):
                    self._set(new, value)

    def _set(self, name: str, value: Value) -> None:
        folded = name.lower()
        self.values[folded], self.spelling[folded] = value, name
        self._note(folded)

    def _note(self, name: str) -> None:
        self.changed.pop(name, None)
        self.changed[name] = None

    def _text(self, statement: Statement) -> str:
        return self._expanded(statement.text) if statement.has_macros else statement.text

    def _expanded(self, text: str) -> str:
        try:
            return expanded(text, self._written, self._as_data)
        except ValueError:
            return ERROR.text

    def _as_data(self, name: str, quoted: bool) -> str | None:
        source, key = (self.values, name[3:]) if name.startswith("my.") else (self._computed, name)
        if key not in source:
            return None
        value = source[key]
        if not quoted:
            return f"({literal(value)})"
        return literal(value if isinstance(value, str) else literal(value))[1:-1]


@lru_cache(maxsize=1024)
def _constant_or_expression(text: str) -> Value:
    try:
        source = scan(line := checked(text))
    except ValueError:
        return ERROR
    return Expr(line) if source.references or source.functions else value_in({}, line)
