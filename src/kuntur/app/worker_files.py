"""The worker's part of an instance. It has a master of its own, which under root keeps root."""

from kuntur.app.instance import Instance


def write_worker_files(instance: Instance) -> tuple[str, ...]:
    """Returns the services that its master will run."""
    return ()


def worker_is_ready(instance: Instance) -> bool:
    """Raises KunturError if it never will be."""
    return True
