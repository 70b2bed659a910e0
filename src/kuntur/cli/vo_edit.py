"""Setting keys in kuntur.toml, and keeping all else as it was written."""

import codecs
import re
import tomllib
from collections.abc import Mapping
from typing import Any

import tomlkit

from kuntur.cli.entry_add import Tables, appended
from kuntur.core.errors import BadInputError
from kuntur.core.section import plain_key
from kuntur.ops.vo.plan import First, Key

# These hold names that the admin chose, in which letter case counts.
_OF_NAMES = {
    "issuers",
    "routes",
    "queues",
    "frontends",
    "groups",
    "vos",
    "set",
    "default",
    "evalset",
    "copy",
    "environment",
}


def _as_spelled(tables: Tables, key: Key) -> Key:
    found: list[str] = []
    for part, above in zip(key, ("", *key), strict=False):
        same = (each for each in tables if above not in _OF_NAMES and plain_key(each) == part)
        found.append(next(same, part))
        tables = inner if isinstance(inner := tables.get(found[-1]), dict) else {}
    return tuple(found)


def _table(tables: Any, key: Key) -> Any:
    for part in key:
        if part not in tables:
            tables[part] = {}
        tables = tables[part]
    return tables


def _has(tables: Tables, key: Key) -> bool:
    return not key or (key[0] in tables and _has(tables[key[0]], key[1:]))


def _put(tables: Any, key: Key, value: Any) -> None:
    table = _table(tables, key[:-1])
    if isinstance(value, list) and value and isinstance(value[0], First):
        if key[-1] not in table:
            table[key[-1]] = [each.rule for each in value]
        else:
            for each in sorted(value, key=lambda each: -each.place):
                table[key[-1]].insert(each.place, each.rule)
    elif table.get(key[-1]) != value:
        is_expression = isinstance(value, str) and '"' in value and "'" not in value and value.isprintable()
        table[key[-1]] = tomlkit.string(value, literal=True) if is_expression else value


def edited(before: bytes, edits: Mapping[Key, Any]) -> bytes:
    """New tables go to the end, where TOML allows it. The result is checked against what it should mean."""
    text = before.decode("utf-8-sig").replace("\r\n", "\n")
    old, expected = tomllib.loads(text), tomllib.loads(text)
    edits = {_as_spelled(old, key): value for key, value in edits.items()}
    for key, value in edits.items():
        _put(expected, key, value)
    if expected == old:
        return before
    for may_append in (True, False):
        document, new = tomlkit.parse(text), Tables()
        try:
            for key, value in edits.items():
                stays = _has(old, key[:-1]) and _has_keys_or_header(text, old, key[:-1])
                _put(document if stays or not may_append or _has(old, key) else new, key, value)
            after = document.as_string().replace("\n", "\r\n" if b"\r\n" in before else "\n").encode()
            after = codecs.BOM_UTF8 * before.startswith(codecs.BOM_UTF8) + after
            after = appended(after, tomlkit.dumps(new)) if new else after
            if tomllib.loads(after.decode("utf-8-sig")) == expected:
                return after
        except (ValueError, tomlkit.exceptions.TOMLKitError):
            continue
    keys = "".join(f"\n  {'.'.join(key)}" for key in edits)
    raise BadInputError(f"the file's tables are written in a way that cannot be added to; set by hand:{keys}")


def _has_keys_or_header(text: str, tables: Tables, key: Key) -> bool:
    """A table that only holds other tables can still get its header at the end."""
    header = r"\s*\.\s*".join(f"[\"']?{re.escape(part)}[\"']?" for part in key)
    has_keys = any(not isinstance(value, dict) for value in _table(tables, key).values())
    return has_keys or bool(re.search(rf"^\s*\[\s*{header}\s*\]", text, re.MULTILINE))
