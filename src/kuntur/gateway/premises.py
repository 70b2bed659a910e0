"""What the instance gives its gateway."""

from dataclasses import dataclass
from pathlib import Path

from kuntur.condor.tools import Tools
from kuntur.core.accounts import Account


@dataclass(frozen=True)
class GatewayPremises:
    instance: str
    folder: Path  # every account can pass through it; it belongs to whoever started the instance
    host: str  # by which clients reach the gateway
    public_address: str
    listen_address: str
    port: int  # of ARC's interface
    condor_port: int
    certificate: Path | None  # None for one from the gateway's own CA
    key: Path | None
    tools: Tools  # for the gateway's own HTCondor
    shared: bool  # whether root started it
    account: Account  # that the service runs as
    condor_account: Account  # that owns the state of the gateway's HTCondor
    guest: Account  # that a trial's jobs run as

    @property
    def url(self) -> str:
        return f"https://{self.host}:{self.port}/arex"

    @property
    def condor(self) -> Path:
        """The LOCAL_DIR of the gateway's HTCondor."""
        return self.folder / "condor"

    @property
    def state(self) -> Path:
        """The service's own, closed to all other accounts."""
        return self.folder / "state"

    @property
    def published(self) -> Path:
        """The service writes it, and every account may read it."""
        return self.folder / "published"

    @property
    def database(self) -> Path:
        return self.state / "gateway.db"
