"""The audit log: one JSON object a line, for each thing that a client or an admin did, and each job's course."""

import contextlib
import json
import os
from datetime import UTC, datetime
from pathlib import Path

_LARGEST = 100 * 1024**2
_OLDER_FILES = 20


class Audit:
    """The service and the admin's commands append to the same file, so it is opened for each line."""

    def __init__(self, state: Path) -> None:
        self.file = state / "audit.log"

    def __call__(self, event: str, **facts: object) -> None:
        moment = datetime.now(UTC).isoformat(timespec="milliseconds")
        line = json.dumps({"time": moment, "event": event, **facts}, default=str)
        with contextlib.suppress(OSError), self.file.open("a") as stream:  # a full disk must not stop a kill
            stream.write(line + "\n")

    def rotate(self) -> None:
        if self.file.exists() and self.file.stat().st_size > _LARGEST:
            names = [str(self.file), *(f"{self.file}.{age}" for age in range(1, _OLDER_FILES + 1))]
            for age in reversed(range(_OLDER_FILES)):
                with contextlib.suppress(FileNotFoundError):
                    os.replace(names[age], names[age + 1])
