"""Ads as plain Python data, which is how the rest of Kuntur holds them."""

from collections.abc import Mapping
from typing import NamedTuple


class Expr(NamedTuple):
    """The source of a ClassAd value that is not a plain scalar: an expression, a list, a nested ad."""

    text: str


Value = bool | int | float | str | Expr | None  # None is undefined
Ad = Mapping[str, Value]  # names are spelled as their writer spelled them; HTCondor ignores their case


def whole(value: Value) -> int:
    """0 for what is not a number."""
    return int(value) if isinstance(value, int | float) and abs(value) < 2**62 else 0


def job_id(job: Ad) -> str:
    return f"{job.get('ClusterId')}.{job.get('ProcId')}"
