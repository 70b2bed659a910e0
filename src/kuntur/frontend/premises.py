"""What the instance gives its frontend."""

from dataclasses import dataclass
from pathlib import Path

from kuntur.auth.idtokens import Issuer
from kuntur.condor.tools import Tools


@dataclass(frozen=True)
class FrontendPremises:
    folder: Path
    tools: Tools  # aimed at the pool
    collector: str  # the pool's, as pilots reach it
    queue_log: Path | None  # of the built-in pool's schedd; None with an existing pool
    issuer: Issuer
    pilot_identity: str

    @property
    def store(self) -> Path:
        return self.folder / "frontend.db"

    @property
    def builtin(self) -> bool:
        return self.queue_log is not None
