"""An instance's processes, known by the log folder in their arguments, so that no stale id can mislead."""

import contextlib
import itertools
import os
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

import psutil

from kuntur.app.layout import Layout
from kuntur.core.waiting import wait_until

SERVICE_MODULE = "kuntur.app.serve"
_OTHER_SERVICES = {"kuntur.policy.serve", "kuntur.tasks.daemons.serve", "kuntur.web.serve"}
_FAMILIES = ("", "gateway-", "worker-")


def service_script(layout: Layout, errors: Path, prefix: Sequence[str] = ()) -> str:
    """The master would start Python under its bare name, and Python would then miss its environment."""
    serve = shlex.join(
        [*prefix, "env", f"KUNTUR_DIR={layout.root}", sys.executable, "-P", "-m", SERVICE_MODULE]
    )
    return f'#!/bin/sh\nexec {serve} "$@" 2>>{shlex.quote(str(errors))}/"$1.stderr"\n'


def find_processes(layout: Layout) -> dict[str, list[psutil.Process]]:
    """By name, such as master, gateway-schedd or frontend; the oldest first, since daemons fork helpers."""
    found: dict[str, list[psutil.Process]] = {}
    owner = layout.logs.stat().st_uid if layout.logs.exists() else os.getuid()
    families = dict(zip((layout.logs, layout.gateway_logs, layout.worker_logs), _FAMILIES, strict=True))
    if not layout.record.exists():  # the folder may have been removed, and with it the link
        for folder in layout.outside.parent.glob(f"{layout.outside.name}-*"):
            own = "worker-" if folder.name.endswith("-worker") else ""
            families |= {folder / "log": own, folder / "condor/log": "gateway-"}
    marks = {(b"-log", bytes(logs)): family for logs, family in families.items()}
    marks |= {(b"-L", bytes(logs / "ProcLog")): family for logs, family in families.items()}
    owners = {
        0,
        owner,
        *(each["uid"] for each in (layout.recorded("gateway_accounts") or ())[:1]),
        os.getuid(),
    }
    for pid in psutil.pids():
        with contextlib.suppress(psutil.Error, OSError):
            words = Path(f"/proc/{pid}/cmdline").read_bytes().split(b"\0")
            for mark in marks.keys() & itertools.pairwise(words):
                process = psutil.Process(pid)
                if (name := _name([*map(os.fsdecode, words)], marks[mark])) and (
                    owner == 0 or process.uids().real in owners
                ):
                    found.setdefault(name, []).append(process)
    return {name: sorted(same, key=lambda process: process.create_time()) for name, same in found.items()}


def masters(found: dict[str, list[psutil.Process]]) -> list[psutil.Process]:
    return [found[f"{family}master"][0] for family in _FAMILIES if f"{family}master" in found]


def _name(words: list[str], family: str) -> str | None:
    if SERVICE_MODULE in words:
        return words[words.index("-log") - 1]
    if _OTHER_SERVICES.intersection(words):
        return family + words[words.index("-log") - 1]
    if "-local-name" in words:
        return family + words[words.index("-local-name") + 1].lower()
    programs = (Path(word).name for word in words[:4])  # its own name may follow a loader's
    return next(
        (family + name.removeprefix("condor_") for name in programs if name.startswith("condor_")), None
    )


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
