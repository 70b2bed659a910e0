"""One job's processes, as cgroups v1, v2 or /proc alone let us measure and limit them. Memory is in bytes."""

import contextlib
import os
import re
import signal
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

MOUNT = Path("/sys/fs/cgroup")
PREFIX = "kuntur-job-"
_PERIOD = 100_000
_STARTERS_SHARE = 16 * 1024**2  # it lives in the job's cgroup, with the kernel's own tables


def usable_version() -> Literal[1, 2] | None:
    if (MOUNT / "cgroup.controllers").exists():
        has_memory = "memory" in (MOUNT / "cgroup.controllers").read_text().split()
        return 2 if has_memory and os.access(MOUNT, os.W_OK) else None
    own = cgroup_of(os.getpid(), "memory")
    return 1 if own and os.access(own, os.W_OK) else None


def cgroup_of(pid: int, controller: str = "") -> Path | None:
    """Without a controller, that of v2."""
    for line in Path(f"/proc/{pid}/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if controller in controllers.split(","):
            return MOUNT / controller / path.lstrip("/")
    return None


def children(pid: int) -> list[int]:
    with contextlib.suppress(OSError):
        lists = Path(f"/proc/{pid}/task").glob("*/children")
        return [int(word) for file in lists for word in file.read_text().split()]
    return []


def _descendants(pid: int) -> Iterator[int]:
    found = children(pid)
    while found:
        yield (child := found.pop())
        found += children(child)


def _total(file: Path, *keys: str) -> int:
    """Of lines that start with a key and a number."""
    with contextlib.suppress(FileNotFoundError, ProcessLookupError, PermissionError):
        return sum(map(int, re.findall(rf"^(?:{'|'.join(keys)}):?\s+(\d+)", file.read_text(), re.MULTILINE)))
    return 0


class Job:
    """Without cgroups: the descendants of its starter."""

    def __init__(self, starter: int, cpus: int, memory: int, node_memory: int, is_hard: bool) -> None:
        self.starter, self.cpus, self.memory = starter, cpus, memory
        self._node_memory, self._is_hard = node_memory, is_hard

    def confine(self) -> None:
        """May be called again."""

    def used(self) -> int:
        """Less the page cache, which the kernel can take back."""
        processes = [Path(f"/proc/{pid}") for pid in _descendants(self.starter)]
        rough = 1024 * sum(_total(each / "status", "RssAnon", "RssShmem") for each in processes)
        if rough <= self.memory:
            return rough
        # This is slower, but counts a page that forked processes share only once.
        return 1024 * sum(_total(each / "smaps_rollup", "Pss_Anon", "Pss_Shmem") for each in processes)

    def is_stopped_at_limit(self) -> bool:
        return False

    def free_starter(self) -> None:
        """So that it can end the job."""

    def kill(self) -> None:
        for pid in list(_descendants(self.starter)):
            _signal(pid, signal.SIGKILL)

    def remove(self) -> bool:
        """Whether nothing is left of it."""
        return True


class JobInV2(Job):
    """HTCondor makes the cgroup and limits its memory, but caps no cores."""

    _folder: Path | None = None

    def confine(self) -> None:
        if not self._folder:
            inside = {cgroup_of(child) for child in children(self.starter)} - {cgroup_of(self.starter), None}
            if folder := next(iter(inside), None):
                self._folder = folder.parent if folder.suffix == ".scope" else folder  # newer ones nest it
                if self._is_hard:
                    (self._folder / "cpu.max").write_text(f"{self.cpus * _PERIOD} {_PERIOD}")

    def used(self) -> int:
        return _total(self._folder / "memory.stat", "anon", "shmem") if self._folder else super().used()


class JobInV1(Job):
    """Beneath the daemons' own cgroups. Its starter waits until it is inside."""

    _is_inside = False

    def _folder(self, controller: str) -> Path:
        return (cgroup_of(os.getpid(), controller) or MOUNT / controller) / f"{PREFIX}{self.starter}"

    def confine(self) -> None:
        if self._is_inside:
            return
        self._is_inside = True
        most = (self.memory if self._is_hard else self._node_memory) + _STARTERS_SHARE
        memory = {
            "memory.limit_in_bytes": most,
            "memory.memsw.limit_in_bytes": most if self._is_hard else -1,
            "memory.soft_limit_in_bytes": self.memory,
            # At the limit the job stops, and is held with a reason. A kill would pass for its own end.
            "memory.oom_control": 1,
        }
        cpu = {
            "cpu.shares": 100 * self.cpus,
            "cpu.cfs_quota_us": self.cpus * _PERIOD if self._is_hard else -1,
        }
        for controller, settings in ("cpu", cpu), ("memory", memory):
            folder = self._folder(controller)
            if folder.parent.is_dir():
                folder.mkdir(exist_ok=True)
                folder.chmod(0o755)  # programs size themselves by their limits
                for name, value in settings.items():
                    if (folder / name).exists():  # a kernel may be built without swap accounting or quotas
                        (folder / name).write_text(str(value))
                for pid in (self.starter, *_descendants(self.starter)):
                    _move(pid, folder)

    def used(self) -> int:
        starter = 1024 * _total(Path(f"/proc/{self.starter}/status"), "RssAnon")
        return max(_total(self._folder("memory") / "memory.stat", "total_rss", "total_shmem") - starter, 0)

    def is_stopped_at_limit(self) -> bool:
        return bool(_total(self._folder("memory") / "memory.oom_control", "under_oom"))

    def free_starter(self) -> None:
        folder = self._folder("memory")
        _move(self.starter, folder.parent)
        if self.is_stopped_at_limit():  # the starter may be stopped too, and only more memory wakes it
            for pid in _members(folder):
                _signal(pid, signal.SIGSTOP)
            for name in ("memory.memsw.limit_in_bytes", "memory.limit_in_bytes"):
                if (folder / name).exists():
                    (folder / name).write_text(
                        str(min(int((folder / name).read_text()) + _STARTERS_SHARE, 2**62))
                    )

    def remove(self) -> bool:
        for folder in map(self._folder, ("memory", "cpu")):
            for pid in _members(folder):
                _signal(pid, signal.SIGKILL)
            with contextlib.suppress(OSError):
                folder.rmdir()
        return not any(self._folder(each).exists() for each in ("memory", "cpu"))


def _members(folder: Path) -> list[int]:
    with contextlib.suppress(FileNotFoundError):
        return [int(word) for word in (folder / "cgroup.procs").read_text().split()]
    return []


def _move(pid: int, folder: Path) -> None:
    with contextlib.suppress(ProcessLookupError):
        (folder / "cgroup.procs").write_text(str(pid))


def _signal(pid: int, number: int) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.kill(pid, number)


def remove_empty_cgroups() -> None:
    """Those that a crash left. One with a process in it may be another worker's, and cannot be removed."""
    for controller in ("memory", "cpu"):
        own = cgroup_of(os.getpid(), controller)
        for folder in own.glob(f"{PREFIX}*") if own else ():
            if not Path("/proc", folder.name.removeprefix(PREFIX)).exists():
                with contextlib.suppress(OSError):
                    folder.rmdir()
