"""What the section adds to a host's HTCondor."""

from kuntur.policy.drain.config import DrainConfig
from kuntur.policy.host import Fragment, Host


def check(config: DrainConfig) -> list[str]:
    """Raises BadInputError for what cannot work on this host. Returns warnings."""
    return []


def fragment(config: DrainConfig, host: Host) -> Fragment:
    return Fragment()
