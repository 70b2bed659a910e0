"""[gateway.routes.NAME]"""

import math
import re
import warnings
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from kuntur.condor.expr_literals import literal
from kuntur.core.section import Count, Line, Name, Section
from kuntur.gateway.routes import names
from kuntur.gateway.routes.statements import Statement, attribute, expression, statements_in, stored

_NEVER_TEXT = re.compile(r"requirements|rank|(?:periodic|onexit)(?:hold|remove|release|vacate)|wantwholenode")
_LIKE_CODE = re.compile(
    r'^\s*"|&&|\|\||[=!<>?]=|\?:|\w\(|\$\(|\b(?:MY|TARGET)\.|^(?:true|false)$', re.IGNORECASE
)


def _evaluated(text: str) -> str:
    if "$(" in text and "$(" in re.sub(r'"(?:[^"\\]|\\.)*"', "", text):
        raise ValueError("has a macro, and those work only in edits")
    return expression(text, evaluated=True)


def _as_source(value: Any) -> Any:
    return literal(value) if isinstance(value, int | float) else value


def _setting(value: Any) -> Any:
    if isinstance(value, dict) and len(value) == 1:
        ((kind, text),) = value.items()
        if kind.lower() in ("expr", "text") and isinstance(text, str):
            return {kind.lower(): text}
    elif isinstance(value, int | str) or (isinstance(value, float) and math.isfinite(value)):
        return value
    raise ValueError('must be a number, true, false, "text", { text = "..." } or { expr = "..." }')


Expression = Annotated[str, BeforeValidator(_as_source), AfterValidator(_evaluated)]
Setting = Annotated[bool | int | float | str | dict[str, str], BeforeValidator(_setting)]


def _source(name: str, setting: Setting) -> str:
    if isinstance(setting, dict):
        return stored(name, setting["expr"]) if "expr" in setting else literal(setting["text"])
    if isinstance(setting, str):
        advice = f"write {{ expr = '{setting}' }}"
        if name.lower() in names.NUMERIC or _NEVER_TEXT.fullmatch(name.lower()):
            raise ValueError(f"cannot be text; {advice}, or a number, true or false without quotes")
        if _LIKE_CODE.search(setting):
            raise ValueError(
                f"is text, but looks like an expression; {advice}, or else {{ text = '{setting}' }}"
            )
    return literal(setting)


def _statement(table: str, name: str, value: Any) -> Statement:
    try:
        if table == "copy":
            return Statement("COPY", attribute(name, written=False), attribute(value))
        if table == "delete":
            return Statement("DELETE", attribute(name, written=False))
        return Statement(
            table.upper(), attribute(name), value if table == "evalset" else _source(name, value)
        )
    except ValueError as error:
        raise ValueError(f"{table}.{name} {error}") from None


# The key `copy` hides only a deprecated method of pydantic's.
warnings.filterwarnings("ignore", 'Field name "copy" in "RouteConfig"')


class RouteConfig(Section):
    """Routes are tried in the file's order. Edits apply in the order copy, delete, default, set, evalset, edits."""

    requirements: Expression = "true"
    """An expression about the job. The route takes only jobs for which it is true."""
    queue: Name | None = None
    """One of [gateway.queues]. Without it, the one that the job or the edits name, or else the first."""
    max_jobs: Count | None = None
    """The route is full while it has this many unfinished jobs."""
    max_idle: Count | None = None
    """The route is full while this many of its jobs have not started."""
    copy: dict[str, str] = Field(default_factory=dict)  # type: ignore[assignment]
    """Attributes to copy, as `From = "To"`."""
    delete: tuple[str, ...] = ()
    """Attributes to remove."""
    default: dict[str, Setting] = Field(default_factory=dict)
    """As `set`, for attributes that the job does not have."""
    set: dict[str, Setting] = Field(default_factory=dict)
    """Attributes to set. A string is text; an expression for the batch system is `{ expr = "..." }`."""
    evalset: dict[str, Expression] = Field(default_factory=dict)
    """Attributes to set to the value of an expression about the job. Every string is an expression."""
    edits: tuple[str, ...] = ()
    """Lines of an HTCondor transform, such as `"SET A 1"`, for when order or conditions matter."""
    environment: dict[str, Line] = Field(default_factory=dict)
    """Variables to add to the job's environment."""

    @field_validator("environment")
    @classmethod
    def _variables(cls, environment: dict[str, str]) -> dict[str, str]:
        for name in environment:
            if not (name.isascii() and name.isidentifier()):
                raise ValueError(f'"{name}" cannot be the name of an environment variable')
        return environment

    @model_validator(mode="after")
    def _edits_are_sound(self) -> Self:
        self.statements()
        return self

    def statements(self) -> list[Statement]:
        tables: dict[str, dict[str, Any]] = {
            "copy": self.copy,
            "delete": dict.fromkeys(self.delete),
            "default": self.default,
            "set": self.set,
            "evalset": self.evalset,
        }
        found = [_statement(table, *entry) for table, entries in tables.items() for entry in entries.items()]
        return found + statements_in(self.edits)
