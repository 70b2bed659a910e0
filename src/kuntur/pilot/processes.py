"""Leaving no process behind, even one that a job or a script set loose."""

from __future__ import annotations

import contextlib
import ctypes
import os
import signal
from collections.abc import Iterator
from pathlib import Path

_PR_SET_CHILD_SUBREAPER = 36


def adopt_orphans() -> None:
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1)


def reap_orphans(but: int | None) -> None:
    with contextlib.suppress(ChildProcessError):
        while (dead := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)) and dead.si_pid != but:
            os.waitpid(dead.si_pid, 0)


def end_descendants() -> None:
    """Each round hands us the children of those that it ended."""
    while children := [pid for pid, parent, _ in _processes() if parent == os.getpid()]:
        for pid in children:
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)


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
