"""What the instance gives its factory."""

from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from kuntur.core.accounts import Account


@dataclass(frozen=True)
class FactoryPremises:
    instance: str
    folder: Path
    account: Account  # that pilots run as
    address: tuple[str, int]  # to listen on
    url: str  # by which pilots reach that

    @property
    def ledger(self) -> Path:
        return self.folder / "factory.db"

    def lock(self) -> FileLock:
        """Held by whoever acts on the pilots."""
        return FileLock(self.folder / "lock")
