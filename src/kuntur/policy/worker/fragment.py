"""What the section adds to a host's HTCondor."""

from kuntur.policy.host import Fragment, Host
from kuntur.policy.worker.config import WorkerConfig


def check(config: WorkerConfig) -> list[str]:
    """Raises BadInputError for what cannot work on this host. Returns warnings."""
    return []


def fragment(config: WorkerConfig, host: Host) -> Fragment:
    return Fragment()
