"""An instance's worker across a restart, and on its way out."""

from collections.abc import Callable
from pathlib import Path

import psutil

from kuntur.app.instance import Instance
from kuntur.app.layout import Layout
from kuntur.app.processes import find_processes
from kuntur.app.worker_files import pool_token_file, worker_setup
from kuntur.core.units import plural
from kuntur.policy.host import File
from kuntur.policy.worker.cgroups import children


def worker_jobs(layout: Layout) -> int:
    """Each has a starter."""
    startds = find_processes(layout).get("worker-startd", [])
    starters = [child for startd in startds[:1] for child in children(startd.pid)]
    return sum(map(_is_starter, starters))


def _is_starter(pid: int) -> bool:
    try:
        return any(word.endswith("condor_starter") for word in psutil.Process(pid).cmdline()[:4])
    except psutil.Error:
        return False


def worker_carries_on(instance: Instance, warn: Callable[[str], None]) -> bool:
    """Whether a restart leaves the running worker alone. `instance` is the new one."""
    if not (jobs := worker_jobs(instance.layout)):
        return False
    if instance.config.worker and "worker-master" in find_processes(instance.layout):
        token, setup = worker_setup(instance)
        wanted = {path: file.text for path, file in setup.files.items() if isinstance(file, File)}
        wanted[instance.worker_tools.config_file] = setup.knobs
        if instance.config.worker.collector:
            wanted[pool_token_file(instance)] = token + "\n"
        if all(_holds(path, text) for path, text in wanted.items()):
            return True
    warn(
        f"The worker must restart too, which sends {plural(jobs, 'running job')} back to the queue. "
        "Next time, `kuntur worker leave` lets jobs finish first."
    )
    return False


def _holds(path: Path, text: str) -> bool:
    return path.exists() and path.read_text() == text
