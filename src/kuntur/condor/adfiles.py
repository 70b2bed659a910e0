"""Ads as condor_q, condor_status and condor_history print them, with -long or -json."""

import io
import logging
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from kuntur.condor.adfiles_json import json_ads
from kuntur.condor.adfiles_long import BANNER, BadRecord, long_ads
from kuntur.condor.ads import Ad
from kuntur.core.errors import BadInputError

log = logging.getLogger(__name__)

_BLOCK = 1 << 18
_WARNINGS = 5
_JSON_START = re.compile(rf"(?>(?:\s|{BANNER})*)[\[{{]")


def parse_ads(text: str) -> list[Ad]:
    """The ads in a tool's output. No output means no ads."""
    return list(_ads(io.StringIO(text.removeprefix("\ufeff"), newline=None), "HTCondor's output"))


def read_ads(path: Path | str) -> Iterator[Ad]:
    """The ads in a file, which is read a block at a time."""
    try:
        with open(path, encoding="utf-8-sig", errors="replace") as stream:
            yield from _ads(stream, str(path))
    except OSError as error:
        raise BadInputError(f"cannot read {path}: {error.strerror}") from None


def _ads(stream: TextIO, source: str) -> Iterator[Ad]:
    """A bad record is skipped with a warning, unless there is no good one, or no way to find the next."""
    blocks = iter(lambda: stream.read(_BLOCK) + stream.readline(), "")
    first = next(blocks, "")
    records = (json_ads if _JSON_START.match(first) else long_ads)(first, blocks)
    any_good = False
    bad_count = 0
    first_bad: list[BadRecord] = []
    for record in records:
        if isinstance(record, dict):
            any_good = True
            yield record
        elif record.fatal:
            raise BadInputError(f"{source}, line {record.line}: {record.cause}")
        elif (bad_count := bad_count + 1) <= _WARNINGS:
            first_bad.append(record)
    if first_bad and not any_good:
        raise BadInputError(
            f"{source}, line {first_bad[0].line}: {first_bad[0].cause}. "
            "Give the output of condor_q, condor_status or condor_history with -long or -json"
        )
    for bad in first_bad:
        log.warning("%s, line %d: %s; skipped that record", source, bad.line, bad.cause)
    if bad_count > _WARNINGS:
        log.warning("%s: skipped %d bad records in all", source, bad_count)
