"""Jobs as processes on this machine.

Each has one file. Its process holds a lock on it for as long as it lives, and writes its process group and then
its exit status there. So the state outlives whoever submitted the job, and a reused process id misleads nobody.
"""

import contextlib
import fcntl
import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

import psutil

from kuntur.batch.backend import INDEX_VARIABLE, Backend, Batch, Cancel, Job, Options, State
from kuntur.core.commands import CommandError, CommandTimeoutError
from kuntur.core.messages import Size

# Whatever the script leaves running ends with it.
_SUPERVISOR = 'trap : TERM; echo $$; timeout --foreground -k 20 "$1" sh -s >>"$2" 2>&1; echo $?; kill -KILL 0'
_MEGABYTE = 1024**2


class Local(Backend[Options]):
    poll_interval = (0.2, 2)
    has_queue = False
    usual_walltime = 30 * 86400  # nobody else waits for this machine, so long jobs need not be cut short

    @classmethod
    def usual_size(cls, cpus: int | None) -> tuple[Size, int]:
        """An even share of this machine; all of it by default."""
        cores = len(os.sched_getaffinity(0))
        cpus = cpus or cores
        memory = psutil.virtual_memory().total // _MEGABYTE * min(cpus, cores) // cores
        disk = shutil.disk_usage(tempfile.gettempdir()).total // _MEGABYTE * min(cpus, cores) // cores
        return Size(cpus, memory, disk), max(cores // cpus, 1)

    def submit(self, batch: Batch) -> None:
        self.place.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        for index, job_id in enumerate(batch.ids):
            self._start(job_id, index, batch)

    def _start(self, job_id: str, index: int, batch: Batch) -> None:
        # No parent and a fresh environment: condor_master ends whatever it can trace to a service that exits.
        argv = ["setsid", "--fork", "sh", "-c", _SUPERVISOR, f"kuntur-{job_id}"]
        argv += [str(batch.walltime), str(batch.log or os.devnull)]
        environment = {"PATH": "/usr/local/bin:/usr/bin:/bin", "TMPDIR": tempfile.gettempdir()}
        with (self.place.folder / job_id).open("xb") as record, tempfile.TemporaryFile("w+") as script:
            fcntl.flock(record, fcntl.LOCK_EX)
            script.write(batch.script)
            script.seek(0)
            try:
                subprocess.run(
                    [*self.place.account.prefix(), *argv],
                    stdin=script,
                    stdout=record,
                    stderr=subprocess.DEVNULL,
                    env=environment | {INDEX_VARIABLE: str(index)},
                    cwd="/",
                    timeout=self.options.timeout,
                    check=True,
                )
            except subprocess.TimeoutExpired:
                raise CommandTimeoutError("starting a local process took too long") from None
            except subprocess.CalledProcessError as error:
                raise CommandError(f"{error.cmd[0]} exited with {error.returncode}") from None

    def poll(self) -> list[Job]:
        jobs = []
        for record in self.place.folder.glob("*.*"):
            with contextlib.suppress(FileNotFoundError):  # forgotten meanwhile, through another entry
                jobs.append(self._read(record)[0])
        return jobs

    def _read(self, record: Path) -> tuple[Job, int | None]:
        """The job, and its process group while it has one."""
        with record.open() as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                group = file.readline()
                return Job(record.name, record.name, State.RUNNING), int(group) if group else None
            lines = file.read().split()
        if len(lines) == 2:
            return Job(
                record.name, record.name, State.ENDED, int(lines[1]), "timeout" * (lines[1] == "124")
            ), None
        return Job(record.name, record.name, State.ENDED, note="killed"), None

    def cancel(self, handles: Sequence[str], how: Cancel) -> None:
        for handle in () if how == Cancel.IF_QUEUED else handles:
            with contextlib.suppress(ProcessLookupError, FileNotFoundError):
                if group := self._read(self.place.folder / handle)[1]:
                    os.killpg(group, signal.SIGTERM if how == Cancel.GENTLY else signal.SIGKILL)

    def hosts(self) -> list[str]:
        return ["127.0.0.1"]

    def forget(self, handles: Sequence[str]) -> None:
        for handle in handles:
            (self.place.folder / handle).unlink(missing_ok=True)
