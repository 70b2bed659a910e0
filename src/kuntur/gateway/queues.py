"""A queue's rules for the jobs in it."""

import math
from dataclasses import replace
from fnmatch import fnmatchcase

from kuntur.batch.backend import backend_class
from kuntur.core.units import format_duration, format_size
from kuntur.gateway.config import QueueConfig
from kuntur.gateway.description import RefusalError, Resources


def _walltime(asked: Resources) -> int | None:
    return asked.walltime or (math.ceil(asked.cputime / (asked.cpus or 1)) if asked.cputime else None)


def check_limits(asked: Resources, name: str, queue: QueueConfig) -> None:
    for what, amount, most, show in (
        ("cores", asked.cpus, queue.max_cpus, str),
        ("of memory", asked.memory, queue.max_memory, format_size),
        ("of wall time", asked.walltime, queue.max_walltime, format_duration),
    ):
        if amount and most and amount > most:
            raise RefusalError(
                f"the job asks for {show(amount)} {what}, and the queue {name} allows {show(most)}"
            )


def with_defaults(
    asked: Resources, queue: QueueConfig, account: str, clients_project: str | None
) -> Resources:
    """The client's project counts only where the site names none."""
    backend, cpus = backend_class(queue.kind), asked.cpus or 1
    sites = next((project for glob, project in queue.projects.items() if fnmatchcase(account, glob)), None)
    has_one = queue.projects or getattr(queue, "account", None)
    usual = (
        queue.default_walltime
        or queue.max_walltime
        or (0 if backend.has_own_walltime else backend.usual_walltime)
    )
    return replace(
        asked,
        cpus=cpus,
        memory=asked.memory or (queue.default_memory and queue.default_memory * cpus),
        disk=asked.disk or queue.default_disk,
        walltime=min(_walltime(asked) or usual, queue.max_walltime or 2**40) or None,
        project=asked.project or sites or (None if has_one else clients_project),
    )


def memory_for(asked: Resources, queue: QueueConfig) -> int:
    return max(asked.memory or 0, (queue.min_memory or 0) * (asked.cpus or 1))


def most_jobs(queue: QueueConfig) -> int | None:
    backend = backend_class(queue.kind)
    return queue.max_jobs or (None if backend.has_queue else backend.usual_size(1)[1])
