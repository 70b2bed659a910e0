"""The base of every table in kuntur.toml, and the value types that tables share."""

import os
import pkgutil
import re
from pathlib import Path
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    ValidationInfo,
    model_validator,
)

from kuntur.core.spelling import unknown


class Section(BaseModel):
    """Frozen, and refuses unknown keys. A field's docstring is its line in the reference page."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _only_known_keys(cls, table: Any) -> Any:
        if not isinstance(table, dict):
            return table
        keys = [plain_key(key) for key in table]
        problems = [
            unknown("key", key, cls.model_fields) for key in table if plain_key(key) not in cls.model_fields
        ]
        problems += [f'"{key}" is set twice' for key in sorted(set(keys)) if keys.count(key) > 1]
        if problems:
            raise ValueError("\n".join(problems))
        return dict(zip(keys, table.values(), strict=True))


def on_demand(path: str) -> Any:
    """The type of a table whose model is imported only if the table is there. A host has few of the roles."""

    def validate(table: object, info: ValidationInfo) -> object:
        return pkgutil.resolve_name(path).model_validate(table, context=info.context)

    return Annotated[Any, PlainValidator(validate)]


def plain_key(key: str) -> str:
    return key.lower().replace("-", "_")


def _not_a_flag(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("must be a number")
    return value


def _name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,99}", name):
        raise ValueError(f'"{name}" is not a valid name: use up to 100 letters, digits, "_", "-" and "."')
    return name


def beside_the_file(path: Path, info: ValidationInfo) -> Path:
    return Path((info.context or {}).get("folder", "."), os.path.expanduser(_one_line(str(path)))).absolute()


def program_beside_the_file(argv: tuple[str, ...], info: ValidationInfo) -> tuple[str, ...]:
    """A bare name is left to the PATH."""
    if argv and "/" in argv[0] and not argv[0].startswith(("/", "%")):
        return (str(beside_the_file(Path(argv[0]), info)), *argv[1:])
    return argv


def _one_line(text: str) -> str:
    if re.search(r"[\x00-\x1f]", text):
        raise ValueError("must be one line, without control characters")
    return text


def _words(value: object) -> object:
    return value.replace(",", " ").split() if isinstance(value, str) else value


OrWords = BeforeValidator(_words)  # a list may also be written as "a, b"
Name = Annotated[str, AfterValidator(_name)]
Line = Annotated[str, AfterValidator(_one_line)]
Count = Annotated[int, Field(ge=0, le=10_000_000), BeforeValidator(_not_a_flag)]
ConfigPath = Annotated[Path, AfterValidator(beside_the_file)]
