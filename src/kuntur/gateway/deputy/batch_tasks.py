"""The helper's tasks that take a job through the batch system. Each takes all of one account's jobs at once."""

from collections.abc import Callable
from typing import Any

TASKS: dict[str, Callable[..., Any]] = {}


def load() -> None:
    pass
