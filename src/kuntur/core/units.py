"""Sizes in MB and durations in seconds, as people write them."""

import math
import re
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Annotated

from pydantic import BeforeValidator, Field

from kuntur.core.spelling import nearest

_MEGABYTES = {
    letter + suffix: 1024.0**power
    for power, letter in enumerate("KMGT", start=-1)
    for suffix in ("", "iB", "i", "B")
}
_SECONDS = {
    name: seconds
    for names, seconds in [
        ("s sec secs second seconds", 1),
        ("m min mins minute minutes", 60),
        ("h hr hrs hour hours", 3600),
        ("d day days", 86400),
        ("w week weeks", 604800),
    ]
    for name in names.split()
}
_TERM = re.compile(r"\s*(\d+(?:\.\d*)?|\.\d+)\s*([a-zA-Z]*)\s*")
_CLOCK = re.compile(r"(?:(\d+)-)?(\d+):(\d\d):(\d\d)")
_LARGEST = 2**40


def _quantity(value: object, units: Mapping[str, float], example: str) -> int:
    text = str(value).strip()
    terms = _TERM.findall(text)
    bare_among_several = len(terms) > 1 and not all(unit for _, unit in terms)
    if not terms or _TERM.sub("", text) or bare_among_several:
        raise ValueError(f'cannot read "{text}"; write it like "{example}"')
    scales = {"": 1.0} | {name.lower(): scale for name, scale in units.items()}
    for number, unit in terms:
        if unit.lower() not in scales:
            guess = nearest(unit, units) or nearest(unit[0], units)
            hint = f'did you mean "{number}{guess}"?' if guess else f'write it like "{example}"'
            raise ValueError(f'unknown unit "{unit}" in "{text}"; {hint}')
    total = sum(float(number) * scales[unit.lower()] for number, unit in terms)
    if total > _LARGEST:
        raise ValueError(f'"{text}" is too large')
    return math.ceil(total)


def parse_size(value: object) -> int:
    """Megabytes. Units are binary, as in HTCondor; a bare number is MB."""
    return _quantity(value, _MEGABYTES, "16GB")


def parse_duration(value: object) -> int:
    """Seconds, from "1h30m", "1-12:00:00" or a bare number of seconds."""
    if clock := _CLOCK.fullmatch(str(value).strip()):
        value = "{}d {}h {}m {}s".format(*clock.groups("0"))
    return _quantity(value, _SECONDS, "24h")


def format_size(megabytes: float) -> str:
    for unit, scale in (("TB", 1024**2), ("GB", 1024)):
        if megabytes >= scale:
            return f"{round(megabytes / scale, 2):g} {unit}"
    return f"{megabytes:.0f} MB"


def format_duration(seconds: float) -> str:
    for unit, scale, least in (("d", 86400, 3), ("h", 3600, 1), ("min", 60, 2)):
        if seconds >= scale * least:
            return f"{round(seconds / scale, 1):g} {unit}"
    return f"{seconds:.0f} s"


def iso_time(seconds: float | None) -> str | None:
    return None if seconds is None else f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%SZ}"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def gist(text: str) -> str:
    """A message that differs only in its numbers is no news."""
    return re.sub(r"\b\d[\d.,]*\b", "", text)


Megabytes = Annotated[int, Field(gt=0), BeforeValidator(parse_size)]
Seconds = Annotated[int, Field(gt=0), BeforeValidator(parse_duration)]
