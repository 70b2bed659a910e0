"""ARC's two job languages, xRSL and ADL."""

import re
from collections.abc import Callable
from typing import NamedTuple

from kuntur.gateway.description import Description, RefusalError
from kuntur.gateway.languages import adl, xrsl

_NOT_TEXT = re.compile("[\0\ud800-\udfff]")


class Parsed(NamedTuple):
    source: str  # this job's own text, which parses again to the same job
    result: Description | RefusalError


def parse_descriptions(text: str, *, user_side: bool = False) -> list[Parsed]:
    """Each job in the text. Raises RefusalError if the text as a whole cannot be read.

    An xRSL file that is meant for arcsub is `user_side`: its bare times are minutes, not seconds, and its
    executable and stdin are uploaded without being listed.
    """
    text = text.removeprefix("\ufeff").replace("\r\n", "\n")
    if odd := _NOT_TEXT.search(text):
        line = text.count("\n", 0, odd.start()) + 1
        raise RefusalError(f"line {line}: the description holds a NUL, or is not UTF-8 text")
    jobs = adl.jobs_in(text) if text.lstrip().startswith("<") else xrsl.jobs_in(text, user_side)
    return [Parsed(source, _outcome(read)) for source, read in jobs]


def _outcome(read: Callable[[], Description]) -> Description | RefusalError:
    try:
        return read()
    except RefusalError as refusal:
        return refusal.with_traceback(None)
