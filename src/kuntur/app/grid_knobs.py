"""The daemons through which the factory reaches gateways and clouds."""

from kuntur.app.instance import Instance


def grid_daemons(instance: Instance) -> tuple[list[str], dict[str, object]]:
    """Their names, for the master, and their settings."""
    return [], {}


def prepare_grid(instance: Instance) -> None:
    """Their files, before the master starts."""
