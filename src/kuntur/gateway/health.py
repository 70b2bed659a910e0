"""How the gateway is, as the service last wrote it down."""

import contextlib
from pathlib import Path

from pydantic import BaseModel

from kuntur.core.files import write_atomically


class Health(BaseModel):
    jobs: dict[str, int] = {}  # the unfinished ones, by status
    problems: list[str] = []

    @staticmethod
    def read(state: Path) -> "Health":
        with contextlib.suppress(FileNotFoundError):
            return Health.model_validate_json((state / "health.json").read_bytes())
        return Health()

    def write(self, state: Path) -> None:
        write_atomically(state / "health.json", self.model_dump_json())
