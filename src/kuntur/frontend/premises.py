"""What the instance gives its frontend."""

from dataclasses import dataclass
from pathlib import Path

from kuntur.condor.tools import Tools


@dataclass(frozen=True)
class FrontendPremises:
    folder: Path
    tools: Tools  # aimed at the pool
    collector: str  # the pool's, as pilots reach it
    queue_log: Path | None  # of the built-in pool's one schedd
    signing_key: Path  # the built-in pool's
    domain: str  # and its TRUST_DOMAIN
    revoked: Path
    instance: str
    has_factory: bool  # in the same instance
    has_several_schedds: bool = False  # in the built-in pool

    def link_config(self, factory: str) -> Path:
        return self.folder / "factories" / f"{factory}.config"

    @property
    def store(self) -> Path:
        return self.folder / "frontend.db"

    @property
    def builtin(self) -> bool:
        return self.queue_log is not None or self.has_several_schedds
