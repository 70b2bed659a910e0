"""A drain: the gateway takes no job that would still run when the downtime starts."""

import time
from datetime import UTC, datetime
from pathlib import Path

from pydantic import BaseModel

from kuntur.core.files import write_atomically


class Downtime(BaseModel):
    reason: str
    start: float
    end: float | None

    @staticmethod
    def read(state: Path) -> "Downtime | None":
        try:
            downtime = Downtime.model_validate_json((state / "downtime.json").read_bytes())
        except FileNotFoundError:
            return None
        return None if downtime.end and downtime.end < time.time() else downtime

    def write(self, state: Path) -> None:
        write_atomically(state / "downtime.json", self.model_dump_json())

    @staticmethod
    def cancel(state: Path) -> None:
        (state / "downtime.json").unlink(missing_ok=True)

    def stops(self, walltime: int | None) -> bool:
        return not walltime or time.time() + walltime > self.start

    def __str__(self) -> str:
        start, end = (
            f"{datetime.fromtimestamp(each or 0, UTC):%Y-%m-%d %H:%M} UTC" for each in (self.start, self.end)
        )
        return (
            f"a downtime from {start}{f' until {end}' * bool(self.end)}{self.reason and f': {self.reason}'}"
        )
