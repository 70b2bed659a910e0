"""The [kerberos] section."""

from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from kuntur.batch.kinds import shaped
from kuntur.core.section import ConfigPath, Count, Line, OrWords, Section, program_beside_the_file
from kuntur.core.units import Seconds

Program = Annotated[tuple[Line, ...], AfterValidator(program_beside_the_file)]
_Host = Annotated[str, shaped(r"[\w.-]+", '"submit.example.org", with no port')]
_Accounts = Annotated[str, shaped(r"[\w.*-]+", '"nagios" or "atlas*"')]


class KerberosConfig(Section):
    """Keeps a ticket in each job's sandbox. Submit hosts and workers take the same section."""

    service: Annotated[str, shaped(r"[\w.-]+/[\w.-]+@[\w.-]+", '"kuntur/HOST@REALM"')]
    """The submit hosts' principal, such as `kuntur/batch.example.org@EXAMPLE.ORG`. Its realm is the users'."""
    keytab: ConfigPath = Path("/etc/kuntur/kerberos.keytab")
    """The key of `service`. On submit hosts only."""
    worker_keytab: ConfigPath = Path("/etc/krb5.keytab")
    """A worker's key for `host/NAME`, where NAME is its `Machine` attribute."""
    submit_hosts: Annotated[tuple[_Host, ...], OrWords, Field(min_length=1)] = ("127.0.0.1",)
    """The hosts that workers ask for tickets. While all are on loopback, the monitor listens only there."""
    port: Annotated[Count, Field(gt=0, lt=65536)] = 9621
    """Where they ask."""
    ca_certificate: ConfigPath | None = None
    """A CA that the KDC trusts for PKINIT. Without it, tickets end with their renewable life."""
    ca_key: ConfigPath | None = None
    """Its key. On submit hosts only."""
    max_life: Seconds = 30 * 86400
    """How long after a user's last submission their jobs get tickets."""
    ticket_life: Seconds = 4 * 3600
    """The life of each new ticket, if the KDC allows it. Without a CA, the shortest life that users' tickets have."""
    linger: Seconds = 60
    """How long a host keeps a user's credentials after their last job there."""
    exempt: Annotated[tuple[_Accounts, ...], OrWords] = ()
    """Accounts that submit without tickets, such as `"atlas*"`. Root and HTCondor's own account always do."""
    hook: Program = ()
    """Run as the user with each new ticket, on both sides: `["aklog"]` for AFS."""
    end_hook: Program = ()
    """Run as the user when their credentials go: `["unlog"]` for AFS."""
    hook_timeout: Annotated[Seconds, Field(le=60)] = 10
    """When a hook is killed."""
    krb5_conf: ConfigPath | None = None
    """Kerberos's configuration, for the producer, the monitors and the hooks. Default: the system's."""

    @model_validator(mode="after")
    def _whole_ca(self) -> Self:
        if bool(self.ca_certificate) != bool(self.ca_key):
            raise ValueError("ca_certificate and ca_key go together")
        return self

    @model_validator(mode="after")
    def _own_service(self) -> Self:
        if self.service.partition("/")[0] in ("host", "krbtgt", "kadmin"):
            raise ValueError("service needs a principal of its own, such as kuntur/HOST@REALM")
        return self

    @property
    def realm(self) -> str:
        return self.service.partition("@")[2]


class MonitorSettings(Section):
    config: KerberosConfig
    is_worker: bool
    folder: Path  # SEC_CREDENTIAL_DIRECTORY_KRB
    runtime: Path
    condor_config: Path
    exempt: str  # a regular expression
