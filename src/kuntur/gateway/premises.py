"""What the instance gives its gateway."""

import os
import pwd
from collections.abc import Iterable
from dataclasses import dataclass
from ipaddress import ip_address
from pathlib import Path
from typing import TYPE_CHECKING

from kuntur.condor.tools import Tools
from kuntur.core.accounts import Account
from kuntur.core.privilege import become, keep_imports_in_reach

if TYPE_CHECKING:
    from kuntur.auth.authority import Authority
    from kuntur.auth.config import IdentityConfig
    from kuntur.auth.trial import Trial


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
    config_file: Path | None = None
    session_dir: Path | None = None

    @property
    def domain(self) -> str:
        return f"gateway.kuntur-{self.instance}"

    @property
    def signing_key(self) -> Path:
        return self.folder / "secrets/keys/POOL"

    @property
    def is_loopback(self) -> bool:
        return all(ip_address(each).is_loopback for each in (self.public_address, self.listen_address))

    @property
    def sessions(self) -> Path:
        """Holds one folder for each account, and that one for each of its jobs."""
        return self.session_dir or self.folder / "sessions"

    @property
    def trial(self) -> "Trial":
        from kuntur.auth.trial import Trial  # slow to import

        issuer = f"https://{self.host}:{self.port}/issuer"
        return Trial(self.folder / "trial", self.folder / "trust", self.host, issuer)

    def authority(self, config: "IdentityConfig") -> "Authority":
        from kuntur.auth.authority import Authority

        guest = self.guest.name if self.is_loopback else None
        return Authority(config, self.state, audiences=self.audiences, trial=self.trial, guest=guest)

    def give_up_root(self) -> None:
        """For good: this process becomes the service's account."""
        keep_imports_in_reach()
        os.chdir("/")
        if self.shared:
            os.environ.update(HOME="/nonexistent", USER=self.account.name, LOGNAME=self.account.name)
        become(pwd.getpwuid(self.account.uid))

    @property
    def audiences(self) -> tuple[str, ...]:
        """What a token may name as this gateway."""
        arc, condor = f"{self.host}:{self.port}", f"{self.host}:{self.condor_port}"
        plain = (f"https://{self.host}", self.host) if self.port == 443 else ()
        return (f"https://{arc}", self.url, arc, condor, f"condor://{condor}", *plain)

    @property
    def host_credentials(self) -> tuple[Path, Path]:
        if self.certificate and self.key:
            return self.certificate, self.key
        return self.trial.host_certificate, self.trial.host_key

    @property
    def url(self) -> str:
        return f"https://{self.host}:{self.port}/arex"

    def addresses(self, doors: Iterable[str]) -> dict[str, str]:
        """As each door's clients write it."""
        known = {"arc": self.url, "condor": f"{self.host} {self.host}:{self.condor_port}"}
        return {door: known[door] for door in doors}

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
    def description_socket(self) -> Path:
        """Every account may ask there what the site offers."""
        return self.published / "describe.sock"

    @property
    def catalog(self) -> Path:
        """The service's line to a catalog, if it has one."""
        return self.folder / "catalog"

    @property
    def database(self) -> Path:
        return self.state / "gateway.db"
