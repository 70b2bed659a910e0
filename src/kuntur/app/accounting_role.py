"""The accounting service of an instance."""

from kuntur.app.config import Config
from kuntur.app.instance import Instance
from kuntur.core.service import Alarm, Role


def check_accounting(config: Config) -> list[str]:
    return []


def accounting_knobs(instance: Instance) -> dict[str, object]:
    """For the built-in pool."""
    return {}


def accounting_problems(instance: Instance) -> list[str]:
    return []


def accounting_service(instance: Instance, alarm: Alarm) -> Role:
    raise NotImplementedError
