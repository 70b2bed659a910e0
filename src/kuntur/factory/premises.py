"""What the instance gives its factory."""

import re
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from kuntur.condor.tools import Tools
from kuntur.core.accounts import Account


def socket_name(served: str) -> str:
    """Fit to be the name of a daemon too."""
    return f"vo_{re.sub('[^a-z0-9]', '_', served.lower())[:20]}_{zlib.crc32(served.encode()):08x}"


@dataclass(frozen=True)
class FactoryPremises:
    instance: str
    folder: Path
    account: Account  # that pilots run as
    address: tuple[str, int]  # to listen on
    url: str  # by which pilots reach that
    tools: Tools  # for the instance's own HTCondor
    collector: str  # its address
    vo_accounts: Mapping[str, Account]

    def account_of(self, served: str) -> Account:
        return self.vo_accounts.get(served, self.account)

    def collector_of(self, served: str, host: str | None = None) -> str:
        """Each VO has a collector to itself, behind the instance's one port."""
        return f"{host or self.collector}?sock={socket_name(served)}"

    @property
    def uploads(self) -> Path:
        return self.folder / "uploads"

    @property
    def ledger(self) -> Path:
        return self.folder / "factory.db"

    def lock(self) -> FileLock:
        """Held by whoever acts on the pilots."""
        return FileLock(self.folder / "lock")
