"""The catalog's part of an instance."""

from kuntur.app.config import Config
from kuntur.app.instance import Instance


def check_catalog(config: Config) -> list[str]:
    return []


def write_catalog_files(instance: Instance) -> None:
    """After the other roles' files, and before any master starts."""


def catalog_daemons(instance: Instance, ours: str) -> tuple[list[str], dict[str, object]]:
    """Their names, for the master, and their settings. `ours` is the instance's own identities."""
    return [], {}


def catalog_problems(instance: Instance) -> list[str]:
    return []
