"""Tables as TOML with one setting on a line, where any part may be commented out."""

import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import tomlkit

from kuntur.condor.old_syntax import to_old
from kuntur.importers.glideinwms.logic import clause
from kuntur.importers.glideinwms.report import Table

_WIDTH = 110


@dataclass(frozen=True)
class Off:
    """A value, or an item of a list, that is written as a comment."""

    value: Any


class Block(NamedTuple):
    path: tuple[str, ...]
    table: Table
    comment: str = ""
    off: bool = False


def in_force(table: Table) -> Table:
    return {
        key: [item for item in value if not isinstance(item, Off)] if isinstance(value, list) else value
        for key, value in table.items()
        if not isinstance(value, Off)
    }


def exact_size(megabytes: int) -> str:
    return f"{megabytes}MB" if megabytes % 1024 else f"{megabytes // 1024}GB"


def exact_duration(seconds: int) -> str:
    if seconds > 86400 and not seconds % 86400:
        return f"{seconds // 86400}d"
    parts = {"h": seconds // 3600, "m": seconds // 60 % 60, "s": seconds % 60}
    return "".join(f"{count}{unit}" for unit, count in parts.items() if count) or "0s"


def expression(clauses: Sequence[str]) -> str:
    """As kuntur.toml takes it, with a line for each clause if it is long."""
    parts = [to_old(clause(each) if len(clauses) > 1 else each) for each in dict.fromkeys(clauses)]
    return (" &&\n" if sum(map(len, parts)) > _WIDTH - 20 else " && ").join(parts)


def toml(blocks: Sequence[Block]) -> str:
    return "\n".join("".join(f"{line}\n" for line in _lines(block)) for block in blocks)


def _lines(block: Block) -> Iterator[str]:
    yield from (f"# {line}" for line in textwrap.wrap(_printable(block.comment), _WIDTH))
    yield _commented(f"[{_key(*block.path)}]", block.off)
    for key, value in sorted(block.table.items(), key=lambda item: isinstance(item[1], dict)):
        rows = (
            {(key, inner): each for inner, each in value.items()}
            if isinstance(value, dict)
            else {(key,): value}
        )
        for path, each in rows.items():
            yield _commented(f"{_key(*path)} = {_value(each)}", block.off or isinstance(each, Off))


def _printable(text: str) -> str:
    return "".join(char if char.isprintable() else " " for char in text)


def _commented(text: str, off: bool) -> str:
    return "# " + text.replace("\n", "\n# ") if off else text


def _key(*path: str) -> str:
    return ".".join(tomlkit.key(part).as_string() for part in path)


def _value(value: Any) -> str:
    if isinstance(value, Off):
        return _value(value.value)
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{_key(key)} = {_value(each)}" for key, each in value.items()) + " }"
    if isinstance(value, list):
        items = [_commented(_value(item), isinstance(item, Off)) for item in value]
        if len(line := f"[{', '.join(items)}]") < _WIDTH - 20 and not any(item[0] == "#" for item in items):
            return line
        return "".join(["[\n", *(f"    {item},\n" for item in items), "]"])
    if isinstance(value, str) and value.replace("\n", "").isprintable():
        if "\n" in value and "'''" not in value:
            return f"'''\n{value}\n'''"
        if {'"', "\\"} & set(value) and not {"'", "\n"} & set(value):
            return f"'{value}'"
    return str(tomlkit.item(value).as_string())
