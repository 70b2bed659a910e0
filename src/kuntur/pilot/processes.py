"""Leaving no process behind, even one that a job or a script set loose."""

from __future__ import annotations

import contextlib
import ctypes
import os
import signal
import time
from collections import defaultdict
from collections.abc import Container, Iterator
from pathlib import Path

_PR_SET_CHILD_SUBREAPER = 36
_prctl = ctypes.CDLL(None).prctl  # looked up now, for it is called between fork and exec


def adopt_orphans() -> None:
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def reap_orphans(but: Container[int | None]) -> None:
    with contextlib.suppress(ChildProcessError):
        while (
            dead := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        ) and dead.si_pid not in but:
            os.waitpid(dead.si_pid, 0)


def end_descendants(of: int) -> None:
    """Of a process that adopts orphans. None is waited for: one that is stuck on a hung mount cannot die."""
    signalled: set[int] = set()
    while fresh := _descendants(of) - signalled:
        for pid in fresh:
            with contextlib.suppress(OSError):
                os.kill(pid, signal.SIGKILL)
        signalled |= fresh


def end_all() -> None:
    """Gives them a moment to go, so that none still writes in the folder that is about to be removed."""
    end_descendants(os.getpid())
    deadline = time.monotonic() + 2
    while _descendants(os.getpid()) and time.monotonic() < deadline:
        time.sleep(0.01)
        reap_orphans(but=())


def _descendants(of: int) -> set[int]:
    children = defaultdict(list)
    for pid, parent, _ in _processes():
        children[parent].append(pid)
    family = children.pop(of, [])
    for pid in family:
        family += children.pop(pid, [])
    return set(family)


def end_childless(parent: int, program: bytes) -> None:
    """Those children of `parent` that run `program` and have no living child."""
    processes = list(_processes())
    with_children = {its_parent for _, its_parent, alive in processes if alive}
    for pid, its_parent, _ in processes:
        with contextlib.suppress(OSError):
            if (
                its_parent == parent
                and pid not in with_children
                and program in Path(f"/proc/{pid}/cmdline").read_bytes()
            ):
                os.kill(pid, signal.SIGKILL)


def _processes() -> Iterator[tuple[int, int, bool]]:
    """Each one's id, its parent's, and whether it is alive."""
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError, ValueError), open(f"/proc/{pid}/stat", "rb") as status:
            state, parent = status.read().rpartition(b")")[2].split()[:2]
            yield int(pid), int(parent), state != b"Z"
