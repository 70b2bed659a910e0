"""What the section adds to a host's HTCondor."""

from kuntur.policy.host import Fragment, Host
from kuntur.policy.schedds.config import ScheddsConfig


def check(config: ScheddsConfig) -> list[str]:
    """Raises BadInputError for what cannot work on this host. Returns warnings."""
    return []


def fragment(config: ScheddsConfig, host: Host) -> Fragment:
    return Fragment()
