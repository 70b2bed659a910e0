"""The audit log: one JSON object a line, for each thing that a client or an admin did, and each job's course."""

import contextlib
import json
import os
import time
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path

_LARGEST = 100 * 1024**2
_OLDER_FILES = 20
_MOST_DENIALS = 60  # a minute, from one address


class Audit:
    """The service and the admin's commands append to the same file, so it is opened for each line."""

    def __init__(self, state: Path) -> None:
        self.file = state / "audit.log"
        self._minute = 0.0
        self._denials: Counter[tuple[str, str | None]] = Counter()

    def __call__(self, event: str, **facts: object) -> None:
        moment = datetime.now(UTC).isoformat(timespec="milliseconds")
        line = json.dumps({"time": moment, "event": event, **facts}, default=str)
        with contextlib.suppress(OSError), self.file.open("a") as stream:  # a full disk must not stop a kill
            stream.write(line + "\n")

    def denial(self, door: str, address: str | None, **facts: object) -> None:
        """Anyone can cause these, and must not push all else out of the log."""
        if time.monotonic() > self._minute:
            self._minute, self._denials = time.monotonic() + 60, Counter()
        self._denials[door, address] += 1
        if (count := self._denials[door, address]) <= _MOST_DENIALS:
            more = {"further": "not listed in this minute"} if count == _MOST_DENIALS else {}
            self("denied", door=door, address=address, **facts, **more)

    def rotate(self) -> None:
        if self.file.exists() and self.file.stat().st_size > _LARGEST:
            names = [str(self.file), *(f"{self.file}.{age}" for age in range(1, _OLDER_FILES + 1))]
            for age in reversed(range(_OLDER_FILES)):
                with contextlib.suppress(FileNotFoundError):
                    os.replace(names[age], names[age + 1])
