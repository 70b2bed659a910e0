"""The -long format: a line for each attribute, a blank line after each ad."""

import re
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

from kuntur.condor.ads import Expr, Value
from kuntur.condor.old_syntax import from_old

BANNER = r"(?:--|#|\*\*\*|\$ |Total for |All queues are empty|\d+ jobs; )[^\n]*"

_BANNER = re.compile(rf"\s*{BANNER}")
_BREAK = re.compile(r"(\n(?:[ \t]*\n|\*\*\*[^\n]*\n)+)")  # history files end each ad with a line of stars
_ATTRIBUTE = re.compile(r"\s*([A-Za-z_][\w.]*)\s*=(?!=)\s*(.*)", re.ASCII | re.DOTALL)
_INTEGER = re.compile(r"[-+]?\d{1,30}", re.ASCII)
_REAL = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?", re.ASCII)
_CONSTANTS: dict[str, Value] = {"true": True, "false": False, "undefined": None}
# In this format a backslash is an ordinary character, except before a quote that does not end the line.
_STRING = re.compile(r'"((?>(?:[^"\\]|\\"(?!\Z)|\\)*))"')
_CACHED_LINES = 20_000


class BadRecord(NamedTuple):
    line: int
    cause: str
    fatal: bool = False


class _Lines(dict[str, tuple[str, Value]]):
    """Parsed lines. Most recur in ad after ad."""

    def __missing__(self, line: str) -> tuple[str, Value]:
        attribute = _ATTRIBUTE.fullmatch(line)
        if not attribute:
            raise KeyError(line)
        if len(self) > _CACHED_LINES:
            self.clear()
        parsed = self[line] = attribute[1], _value(attribute[2].rstrip())
        return parsed


def _value(text: str) -> Value:
    if string := _STRING.fullmatch(text):
        return string[1].replace('\\"', '"')
    if _INTEGER.fullmatch(text):
        return int(text)
    if _REAL.fullmatch(text):
        return float(text)
    if text.lower() in _CONSTANTS:
        return _CONSTANTS[text.lower()]
    return Expr(from_old(text))


def long_ads(first: str, blocks: Iterator[str]) -> Iterator[dict[str, Value] | BadRecord]:
    parsed = _Lines()
    line_number = 1
    rest = ""
    for block in chain([first], blocks, ["\n\n"]):
        *pieces, rest = _BREAK.split(rest + block)
        for paragraph, gap in zip(pieces[::2], pieces[1::2], strict=True):
            lines = paragraph.split("\n")
            try:
                ad = dict(map(parsed.__getitem__, lines))
            except KeyError:
                ad = {}
            if record := ad if len(ad) == len(lines) else _untidy(lines, line_number, parsed):
                yield record
            line_number += len(lines) - 1 + gap.count("\n")


def _untidy(lines: list[str], first_number: int, parsed: _Lines) -> dict[str, Value] | BadRecord:
    ad: dict[str, Value] = {}
    unfinished = ""  # HTCondor prints a string's line breaks as they are
    for number, line in enumerate(lines, first_number):
        line = unfinished + line
        if not line.strip() or _BANNER.match(line):
            continue
        try:
            name, value = parsed[line]
        except KeyError:
            return BadRecord(number, f'expected "Name = value", found {line.strip()[:60]!r}')
        if name in ad and not unfinished:
            return BadRecord(number, f"{name} is set twice in one ad; a blank line must follow each ad")
        ad[name] = value
        open_string = isinstance(value, Expr) and value.text.replace('\\"', "").count('"') == 1
        following = lines[number - first_number + 1 : number - first_number + 2]
        continues = open_string and following and not _ATTRIBUTE.fullmatch(following[0])
        unfinished = line + "\n" if continues else ""
    return ad
