"""What the pilot's jobs used, from the startd's history file."""

from __future__ import annotations

import contextlib
from pathlib import Path


class History:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._offset = 0
        self._job: dict[bytes, float] = {}
        self.jobs = 0
        self.core_seconds = 0.0

    def catch_up(self) -> bool:
        """Whether a job has ended since the last call."""
        before = self.jobs
        with contextlib.suppress(FileNotFoundError), self._path.open("rb") as file:
            file.seek(self._offset)
            for line in file:
                if line.endswith(b"\n"):
                    self._offset += len(line)
                    self._take(line)
        return self.jobs > before

    def totals(self) -> dict[str, object]:
        return {"jobs": self.jobs, "core_seconds": self.core_seconds}

    def _take(self, line: bytes) -> None:
        name, _, value = line.partition(b" = ")
        if name in (b"JobDuration", b"CpusProvisioned"):
            with contextlib.suppress(ValueError):
                self._job[name] = float(value)
        elif line.startswith(b"***"):
            self.jobs += 1
            self.core_seconds += self._job.get(b"JobDuration", 0) * self._job.get(b"CpusProvisioned", 1)
            self._job = {}
