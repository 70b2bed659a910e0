"""An instance's processes, known by the log folder in their arguments, so that no stale id can mislead."""

import contextlib
import itertools
import os
from pathlib import Path

import psutil

from kuntur.app.layout import Layout
from kuntur.core.waiting import wait_until

SERVICE_MODULE = "kuntur.app.serve"


def find_processes(layout: Layout) -> dict[str, list[psutil.Process]]:
    """By name, such as master, schedd or frontend; the oldest first, since daemons fork helpers."""
    found: dict[str, list[psutil.Process]] = {}
    owner = layout.logs.stat().st_uid if layout.logs.exists() else os.getuid()
    marks = {(b"-log", bytes(layout.logs)), (b"-L", bytes(layout.logs / "ProcLog"))}
    for pid in psutil.pids():
        with contextlib.suppress(psutil.Error, OSError):
            words = Path(f"/proc/{pid}/cmdline").read_bytes().split(b"\0")
            if not marks.isdisjoint(itertools.pairwise(words)):
                process = psutil.Process(pid)
                if (name := _name([*map(os.fsdecode, words)])) and owner in (0, process.uids().real):
                    found.setdefault(name, []).append(process)
    return {name: sorted(same, key=lambda process: process.create_time()) for name, same in found.items()}


def _name(words: list[str]) -> str | None:
    if SERVICE_MODULE in words:
        return words[words.index("-log") - 1]
    programs = (Path(word).name for word in words[:4])  # its own name may follow a loader's
    return next((name.removeprefix("condor_") for name in programs if name.startswith("condor_")), None)


def is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def send(process: psutil.Process, signal: int) -> None:
    with contextlib.suppress(psutil.NoSuchProcess):
        process.send_signal(signal)


def with_descendants(processes: list[psutil.Process]) -> set[psutil.Process]:
    family = set(processes)
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            family.update(process.children(recursive=True))
    return family


def await_end(processes: set[psutil.Process], timeout: float) -> bool:
    return wait_until(lambda: not any(map(is_alive, processes)), timeout)
