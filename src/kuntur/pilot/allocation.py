"""How much of the node is the pilot's."""

from __future__ import annotations

import contextlib
import os
import re
import socket
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

_MB = 1024**2


class Allocation:
    def __init__(self, environment: Mapping[str, str], whole_node: bool, root: Path = Path("/")) -> None:
        self._said = {} if whole_node else environment
        self._whole_node = whole_node
        self._root = root
        ad = _text(self._said.get("_CONDOR_MACHINE_AD"))
        self._ad = {name.lower(): value for name, value in re.findall(r"^(\w+) = (\d+)$", ad, re.MULTILINE)}

    def cpus(self) -> int:
        """The batch system's word comes first, for a site may hand out more cores than it has."""
        if self._whole_node:
            return _node_cpus()
        names = ("SLURM_CPUS_ON_NODE", "NCPUS" if "PBS_JOBID" in self._said else "", "PBS_NUM_PPN")
        # One batch system may run inside another, whose variables it passes on.
        said = _least([self._ad.get("cpus"), *map(self._said.get, names), self._sge_cpus(), self._lsf_cpus()])
        said = said or sum(map(_is_this_host, _text(self._said.get("PBS_NODEFILE")).split()))
        return said or _least([len(os.sched_getaffinity(0)), *self._cpu_quotas()])

    def memory(self, cpus: int) -> int:
        """In MB."""
        per_cpu = _least([self._said.get("SLURM_MEM_PER_CPU")])
        said = [self._ad.get("memory"), self._said.get("SLURM_MEM_PER_NODE"), per_cpu * cpus]
        total = int(_text(self._root / "proc/meminfo").split()[1]) // 1024
        limits = [
            _least([_text(folder / name).strip()]) // _MB
            for folder in self._cgroups("memory")
            for name in ("memory.max", "memory.limit_in_bytes")
        ]
        known = _least([*said, *(limit for limit in limits if limit < total)])
        return known or total * min(cpus, _node_cpus()) // _node_cpus()

    def gpus(self, visible: int) -> int:
        """Slurm and HTCondor say when they give any, and may leave the others' in sight."""
        given = []
        if self._ad:
            given.append(_least([self._ad.get("gpus")]))
        if "SLURM_JOB_ID" in self._said:
            listed = len(re.findall(r"[^,]+", self._said.get("SLURM_JOB_GPUS", "")))
            given.append(_least([self._said.get("SLURM_GPUS_ON_NODE")]) or listed)
        return min([visible, *given])

    def _sge_cpus(self) -> str | None:
        hosts = (line.split() for line in _text(self._said.get("PE_HOSTFILE")).splitlines())
        here = (words[1] for words in hosts if len(words) > 1 and _is_this_host(words[0]))
        return next(here, self._said.get("NSLOTS"))

    def _lsf_cpus(self) -> str | None:
        words = self._said.get("LSB_MCPU_HOSTS", "").split()
        here = (count for host, count in zip(words[::2], words[1::2]) if _is_this_host(host))
        return next(here, self._said.get("LSB_DJOB_NUMPROC"))

    def _cpu_quotas(self) -> Iterator[int]:
        for folder in self._cgroups("cpu"):
            words = " ".join(
                _text(folder / name) for name in ("cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
            )
            if found := re.fullmatch(r"\s*(\d+)\s+([1-9]\d*)\s*", words):
                yield max(int(found[1]) // int(found[2]), 1)

    def _cgroups(self, controller: str) -> Iterator[Path]:
        """Ours and those above it, of either version."""
        for line in _text(self._root / "proc/self/cgroup").splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                mount = self._root / "sys/fs/cgroup" / (controllers and controller)
                own = Path(path.lstrip("/"))
                yield from (mount / each for each in (own, *own.parents))


def _least(figures: Iterable[object]) -> int:
    """Of those that are positive numbers, or 0."""
    return min((int(str(each)) for each in figures if re.fullmatch(r"[1-9]\d*", str(each))), default=0)


def _node_cpus() -> int:
    return os.cpu_count() or 1


def _is_this_host(name: str) -> bool:
    return name.partition(".")[0].lower() == socket.gethostname().partition(".")[0].lower()


def _text(path: str | Path | None) -> str:
    with contextlib.suppress(OSError):
        return Path(path).read_text("utf-8", errors="replace") if path else ""
    return ""
