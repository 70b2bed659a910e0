"""What the section adds to a host's HTCondor."""

from kuntur.policy.host import Fragment, Host
from kuntur.policy.rules.config import PolicyConfig


def check(config: PolicyConfig) -> list[str]:
    """Raises BadInputError for what cannot work on this host. Returns warnings."""
    return []


def fragment(config: PolicyConfig, host: Host) -> Fragment:
    return Fragment()
