"""A kuntur.toml in the making, and what could not go into it."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple

import tomlkit
from pydantic import ValidationError

from kuntur.app.config import Config
from kuntur.core.errors import BadInputError
from kuntur.core.text_files import text_of


class Origin(NamedTuple):
    file: Path
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" if self.line else str(self.file)


def lines_of(file: Path) -> list[tuple[Origin, str]]:
    """Without the space around them. Raises BadInputError."""
    text = text_of(file)
    return [(Origin(file, number), line.strip()) for number, line in enumerate(text.split("\n"), start=1)]


def files_in(path: Path) -> list[Path]:
    """The file itself, or a folder's files without those that editors and package managers leave."""
    if not path.is_dir():
        return [path]
    left = re.compile(r"^[.#]|~$|\.(rpmsave|rpmnew|dpkg-\w+|swp)$")
    try:
        return sorted(file for file in path.iterdir() if file.is_file() and not left.search(file.name))
    except OSError as error:
        raise BadInputError(f"{path}: {error.strerror}") from None


def free_name(wish: str, taken: Collection[str]) -> str:
    stem = re.sub(r"[^A-Za-z0-9_.-]+", "_", wish).strip("_.-")[:90] or "unnamed"
    return next(
        name for n in range(1, len(taken) + 2) if (name := f"{stem}-{n}" if n > 1 else stem) not in taken
    )


def cause_of(error: ValueError) -> str:
    text = error.errors()[0]["msg"] if isinstance(error, ValidationError) else str(error)
    return text.removeprefix("Value error, ")


class Draft:
    def __init__(self, door: str) -> None:
        self.tables: dict[str, Any] = {"gateway": {"doors": [door], "identity": {"trial": False}}}
        self.bans: dict[str, None] = {}
        self._notes: dict[tuple[Origin, str], None] = {}
        self._origins: dict[tuple[str, ...], Origin] = {}

    def note(self, origin: Origin, text: str) -> None:
        self._notes[origin, text] = None

    def table(self, *path: str) -> dict[str, Any]:
        table = self.tables
        for key in path:
            table = table.setdefault(key, {})
        return table

    def put(self, origin: Origin, *path: str, value: Any) -> None:
        """For a setting that may be left out, with a note, if Kuntur does not take its value."""
        self.table(*path[:-1])[path[-1]] = int(value) if re.fullmatch(r"[0-9]{1,15}", str(value)) else value
        self._origins[path] = origin

    def notes(self) -> list[str]:
        return [f"{origin}: {text}" for origin, text in sorted(self._notes, key=lambda note: note[0])]

    def toml(self, ban_file: Path) -> str:
        if self.bans:
            self.table("gateway", "identity").setdefault("ban_files", []).append(str(ban_file))
        while path := self._rejected():
            self.table(*path[:-1]).pop(path[-1])
        return tomlkit.dumps(_laid_out(self.tables))

    def _rejected(self) -> tuple[str, ...] | None:
        try:
            Config.model_validate(self.tables)
        except ValidationError as error:
            place = tuple(map(str, error.errors()[0]["loc"]))
            suspects = [path for path in self._origins if place[: len(path)] == path[: len(place)]]
            if not suspects:
                raise BadInputError(f"cannot import {'.'.join(place)}: {cause_of(error)}") from None
            path = suspects[-1]
            self.note(self._origins.pop(path), f"not carried over as {'.'.join(path)}: {cause_of(error)}")
            return path
        return None


def _laid_out(value: Any) -> Any:
    """Expressions without backslashes before their quotes, and long lists with an item on each line."""
    if isinstance(value, dict):
        return {key: _laid_out(inner) for key, inner in value.items()}
    if isinstance(value, list) and value and isinstance(value[0], dict):
        return list(map(_laid_out, value))
    if isinstance(value, list):
        array = tomlkit.array()
        array.extend(map(_laid_out, value))
        return array.multiline(len(str(value)) > 80)
    if isinstance(value, str) and re.search(r'["\\]', value) and "'" not in value and value.isprintable():
        return tomlkit.string(value, literal=True)
    return value
