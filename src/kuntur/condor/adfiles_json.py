"""The -json format: arrays of objects, with each expression in a string that reads /Expr(...)/."""

import json
import re
from collections.abc import Iterator
from typing import Any

from kuntur.condor.adfiles_long import BANNER, BadRecord
from kuntur.condor.ads import Expr, Value
from kuntur.condor.expr_literals import ERROR, literal, record

_BETWEEN_ADS = re.compile(rf"(?>(?:[\s,\[\]]|{BANNER})*)")
_BRACKETS = re.compile(rf"{BANNER}|([\[\]])")
_PLAIN = {int, float, bool, type(None)}


def json_ads(text: str, blocks: Iterator[str]) -> Iterator[dict[str, Value] | BadRecord]:
    """`text` and each further block end at the end of a line."""
    decode = json.JSONDecoder(strict=False).raw_decode
    position = lines_before = open_arrays = 0

    def bad(at: int, cause: str, fatal: bool = True) -> BadRecord:
        return BadRecord(lines_before + text.count("\n", 0, at) + 1, cause, fatal)

    while True:
        if gap := _BETWEEN_ADS.match(text, position):
            brackets = _BRACKETS.findall(gap[0])
            open_arrays += brackets.count("[") - brackets.count("]")
            position = gap.end()
        try:
            item, end = decode(text, position)
        except json.JSONDecodeError as error:
            if error.pos == len(text) and (block := next(blocks, "")):
                lines_before += text.count("\n", 0, position)
                text, position = text[position:] + block, 0
                continue
            if error.pos < len(text):
                yield bad(error.pos, f"not valid JSON: {error.msg.removesuffix(' at').lower()}")
            elif position < len(text) or open_arrays > 0:
                yield bad(len(text) - 1, "the JSON ends too early; the file may have been cut short")
            return
        except (RecursionError, ValueError):
            yield bad(position, "a value here is too large or too deeply nested")
            return
        yield _ad(item) if isinstance(item, dict) else bad(position, "expected an ad in braces", fatal=False)
        position = end


def _ad(item: dict[str, Any]) -> dict[str, Value]:
    for name, raw in item.items():
        if raw[:6] == "/Expr(" if type(raw) is str else type(raw) not in _PLAIN:
            try:
                item[name] = _value(raw)
            except (RecursionError, ValueError):
                item[name] = ERROR
    return item


def _value(raw: Any) -> Value:
    if isinstance(raw, list):
        return Expr("{" + ", ".join(literal(_value(element)) for element in raw) + "}")
    if isinstance(raw, dict):
        return Expr(record({name: _value(element) for name, element in raw.items()}))
    if isinstance(raw, str) and raw.startswith("/Expr(") and raw.endswith(")/"):
        return Expr(raw[6:-2])
    value: Value = raw
    return value
