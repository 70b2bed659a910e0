"""The admins' changes, one JSON object a line. It is both the store and the audit trail, so no change escapes that.

Several hosts may share it.
"""

import contextlib
import fcntl
import json
import logging
import os
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

from pydantic import ValidationError

from kuntur.core.errors import KunturError
from kuntur.policy.rules.roster import Edit

log = logging.getLogger(__name__)

_FORMAT = 1


class Entry(Edit):
    format: int = _FORMAT
    time: str
    by: str
    refused: str | None = None

    @classmethod
    def now(cls, caller: str, edit: Edit, refused: str | None = None) -> "Entry":
        moment = datetime.now(UTC).isoformat(timespec="milliseconds")
        return cls(time=moment, by=caller, refused=refused, **dict(edit))


class Journal:
    def __init__(self, file: Path) -> None:
        self.file = file
        self._read_to = 0

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        with self.file.with_suffix(".lock").open("a") as lock:
            fcntl.lockf(lock, fcntl.LOCK_EX)
            yield

    def news(self) -> list[Entry]:
        """Since the last call."""
        try:
            with self.file.open("rb") as stream:
                stream.seek(self._read_to)
                whole, end, _ = stream.read().rpartition(b"\n")
        except FileNotFoundError:
            return []
        entries = [entry for line in whole.splitlines() if line and (entry := self._entry(line))]
        self._read_to += len(whole + end)
        return entries

    def append(self, entry: Entry) -> None:
        with self.file.open("a+b") as stream:
            size = stream.tell()
            torn = size and os.pread(stream.fileno(), 1, size - 1) != b"\n"  # by a crash or a full disk
            stream.write(
                b" (torn)\n" * bool(torn) + entry.model_dump_json(exclude_none=True).encode() + b"\n"
            )
            stream.flush()
            os.fsync(stream.fileno())

    def _entry(self, line: bytes) -> Entry | None:
        try:
            fields = json.loads(line)
            if fields["format"] > _FORMAT:
                raise KunturError(f"{self.file} was written by a newer Kuntur; upgrade to open it")
            return Entry.model_validate(fields)
        except (ValidationError, ValueError, LookupError, TypeError):
            log.warning("%s: skipped a damaged line: %r", self.file, line[:200])
            return None
