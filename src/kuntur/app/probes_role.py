"""The probes' part of an instance."""

from kuntur.app.config import Config
from kuntur.app.instance import Instance


def check_probes(config: Config) -> list[str]:
    return []


def prepare_probes(instance: Instance, ours: str) -> tuple[list[str], dict[str, object]]:
    """Writes their files. Returns the master's further daemons, and the settings."""
    return [], {}


def probes_are_ready(instance: Instance) -> bool:
    return True


def probes_problems(instance: Instance) -> list[str]:
    return []
