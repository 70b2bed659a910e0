"""What the pilot's jobs used, from the startd's history file and the jobs' own ads."""

from __future__ import annotations

import contextlib
import hashlib
import os
import time
from collections import deque
from pathlib import Path

_RUNS_TOLD = 200
_FACTS = {
    b"JobDuration",
    b"CpusProvisioned",
    b"ExitCode",
    b"ToE",
    b"User",
    b"Cmd",
    b"OrigCmd",
    b"RequestCpus",
    b"RemoteUserCpu",
    b"RemoteSysCpu",
}


class History:
    def __init__(self, path: Path, started: float | None = None, cpus: int = 1) -> None:
        self._path, self._started, self._cpus = path, started or time.time(), cpus
        self._validated: float | None = None
        self._drain: tuple[float, float] | None = None  # since when, and the core-seconds used until then
        self._offset = 0
        self._job: dict[bytes, bytes] = {}
        self._runs: deque[dict[str, object]] = deque(maxlen=_RUNS_TOLD)
        self._at_work: dict[str, tuple[dict[bytes, bytes], float]] = {}
        self.jobs = 0
        self.core_seconds = self._cpu_seconds = 0.0

    def joined(self) -> None:
        self._validated = time.time()

    def draining(self) -> None:
        """It takes no more jobs."""
        if not self._drain:
            self.catch_up()
            self._drain = time.time(), self._used(self._running())

    def _used(self, running: list[tuple[dict[bytes, bytes], float]]) -> float:
        return self.core_seconds + sum(
            seconds * _number(job, b"CpusProvisioned", 1) for job, seconds in running
        )

    def catch_up(self) -> bool:
        """Whether a job has ended since the last call."""
        before = self.jobs
        with contextlib.suppress(FileNotFoundError), self._path.open("rb") as file:
            file.seek(self._offset)
            for line in file:
                if line.endswith(b"\n"):
                    self._offset += len(line)
                    self._take(line)
        return self.jobs > before

    def totals(self) -> dict[str, object]:
        """With what the jobs that still run have used so far."""
        running, now = self._running(), time.time()
        used = self._used(running)
        since, before = self._drain or (now, used)
        return {
            "jobs": self.jobs,
            "core_seconds": used,
            # The kernel's count is whole only once the startd has ended. HTCondor's misses short jobs.
            "cpu_seconds": max(self._cpu_seconds, sum(os.times()[:4])),
            "age": max(now - self._started, 0),
            "validating": max((self._validated or now) - self._started, 0),
            "draining": max((now - since) * self._cpus - max(used - before, 0), 0),
            "runs": list(self._runs),
            "running": [_run(job, seconds) for job, seconds in running[:_RUNS_TOLD]],
        }

    def _running(self) -> list[tuple[dict[bytes, bytes], float]]:
        known, self._at_work = self._at_work, {}
        for ad in self._path.parent.glob("execute/dir_*/.job.ad"):
            with contextlib.suppress(OSError):
                if str(ad) not in known:
                    with ad.open("rb") as file:
                        known[str(ad)] = (_facts(file.read(1 << 20)), os.fstat(file.fileno()).st_mtime)
                self._at_work[str(ad)] = known[str(ad)]
        return [(job, max(time.time() - since, 0)) for job, since in self._at_work.values()]

    def _take(self, line: bytes) -> None:
        if not line.startswith(b"***"):
            self._job.update(_facts(line))
            return
        job, self._job = self._job, {}
        seconds = _number(job, b"JobDuration", 0)
        self.jobs += 1
        self.core_seconds += seconds * _number(job, b"CpusProvisioned", 1)
        self._cpu_seconds += _number(job, b"RemoteUserCpu", 0) + _number(job, b"RemoteSysCpu", 0)
        run = {**_run(job, seconds), "ok": job.get(b"ExitCode") == b"0"}
        # One that was removed or evicted says nothing of the node.
        self._runs.append({**run, "kind": ""} if b'"DEACTIVATE_CLAIM' in job.get(b"ToE", b"") else run)


def _facts(text: bytes) -> dict[bytes, bytes]:
    pairs = (line.partition(b" = ") for line in text.splitlines())
    return {name: value for name, _, value in pairs if name in _FACTS}


def _number(job: dict[bytes, bytes], name: bytes, otherwise: float) -> float:
    with contextlib.suppress(ValueError, KeyError):
        if 0 <= float(job[name]) < 1e9:
            return float(job[name])
    return otherwise


def _run(job: dict[bytes, bytes], seconds: float) -> dict[str, object]:
    """Its kind is a hash, since reports are not encrypted."""
    program = os.path.basename(job.get(b"OrigCmd") or job.get(b"Cmd", b"")).strip(b'"')
    kind = hashlib.sha256(b"\n".join([job.get(b"User", b""), program, job.get(b"RequestCpus", b"")]))
    return {"kind": kind.hexdigest()[:12], "seconds": round(seconds, 2)}
