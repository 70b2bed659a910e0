"""From the VO's files to what its requests carry."""

from collections.abc import Mapping
from pathlib import Path

from kuntur.core.payload import Payload
from kuntur.frontend.config import FrontendConfig


class Payloads:
    def __init__(self, config: FrontendConfig, folder: Path) -> None:
        self._config, self._folder = config, folder

    def of(self, group: str) -> tuple[Payload, Mapping[str, Path]]:
        """And where each of its files is, by hash. Raises KunturError."""
        return Payload(), {}
