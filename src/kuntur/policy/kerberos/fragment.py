"""What the section adds to a host's HTCondor."""

from kuntur.policy.host import Fragment, Host
from kuntur.policy.kerberos.config import KerberosConfig


def check(config: KerberosConfig) -> list[str]:
    """Raises BadInputError for what cannot work on this host. Returns warnings."""
    return []


def fragment(config: KerberosConfig, host: Host) -> Fragment:
    return Fragment()
