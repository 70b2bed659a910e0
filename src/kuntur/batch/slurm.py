"""Slurm, through its commands. A batch is one job or job array, and its tag is in the name."""

import math
import os
import re
import shutil
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import Field

from kuntur.batch.backend import INDEX_VARIABLE, Backend, Batch, BusyError, Cancel, Job, State
from kuntur.batch.ssh import Login, SshOptions
from kuntur.core.commands import CommandError, CommandTimeoutError, output_of
from kuntur.core.section import ConfigPath, Line, Name

_QUEUED = {
    "PENDING",
    "CONFIGURING",
    "REQUEUED",
    "REQUEUE_FED",
    "REQUEUE_HOLD",
    "RESV_DEL_HOLD",
    "SPECIAL_EXIT",
}
_EXITED = {"COMPLETED", "FAILED"}
_STOPPED = {
    "BOOT_FAIL",
    "CANCELLED",
    "DEADLINE",
    "NODE_FAIL",
    "OUT_OF_MEMORY",
    "PREEMPTED",
    "REVOKED",
    "TIMEOUT",
}
# By the keys that may be wrong: Slurm's reasons for a job that it accepted, but that its limits rule out.
_NEVER = {
    "walltime": r"PartitionTimeLimit|(Assoc|QOS)MaxWallDurationPerJobLimit",
    "cpus, memory, gpus and partition": r"PartitionConfig|MaxMemPerLimit|(Assoc|QOS)Max\w+Per(Job|Node)\w*|QOSMin\w+",
    "account and sbatch_args": r"BadConstraints|Invalid(Account|QOS)|(Account|QOS)NotAllowed",
}
_FIELDS = "UserName:|,Name:|,ArrayTaskID:|,ArrayJobID:|,State:|,exit_code:|,Reason:"
_UNANSWERED = r"Socket timed out|Zero Bytes were transmitted|Connection reset|Unexpected message"
_BUSY = (
    r"Unable to contact|temporarily|unable to accept job|maximum number of jobs|(Max|Grp)SubmitJob|I/O error"
)
_IDS_PER_CALL = 2000
_CANCEL_FLAGS: dict[Cancel, list[list[str]]] = {
    Cancel.IF_QUEUED: [["--state=PENDING"]],
    Cancel.GENTLY: [["--state=PENDING"], ["--state=RUNNING", "--batch", "--signal=TERM"]],
    Cancel.BY_FORCE: [[]],
}


def _from_environment(keys: dict[str, Any]) -> Path | None:
    here = os.environ.get("SLURM_CONF") and not keys.get("ssh")
    return Path(os.environ["SLURM_CONF"]).absolute() if here else None


def _exit_status(text: str) -> int | None:
    """Slurm 24 prints status:signal, and Slurm 22 the two as wait(2) packs them. None after a signal."""
    status, signal = map(int, text.split(":")) if ":" in text else divmod(int(text), 256)
    return None if signal else status


def _shape(batch: Batch) -> dict[str, object]:
    """A gateway's job gets one task for each core, as under ARC, so that srun and mpirun find their slots."""
    size = batch.size
    if batch.folder is None:
        return {"nodes": 1, "ntasks": 1, "cpus-per-task": size.cpus, "mem": f"{size.memory}M"}
    nodes = math.ceil(size.cpus / (batch.cpus_per_node or size.cpus))
    memory = math.ceil(size.memory * min(batch.cpus_per_node or size.cpus, size.cpus) / size.cpus)
    return {
        "nodes": nodes,
        "ntasks": size.cpus,
        "ntasks-per-node": batch.cpus_per_node if nodes > 1 else None,
        "mem": "0" if batch.whole_node else f"{memory}M" if memory else None,
    }


class SlurmOptions(SshOptions):
    """Jobs go to the Slurm that this host's `sbatch` submits to; pilots go as job arrays."""

    partition: Line | None = None
    """Default: the cluster's default partition."""
    account: Line | None = None
    """The Slurm account to charge."""
    constraint: Line | None = None
    """Features that the nodes must have, such as `"grid&cvmfs"`."""
    disk_gres: Name | None = None
    """The generic resource that counts local disk in GB, such as `"localtmp"`. Without it no disk is asked for."""
    sbatch_args: tuple[Line, ...] = ()
    """Further arguments for `sbatch`, such as `["--qos=low"]`. They override Kuntur's."""
    slurm_conf: ConfigPath | None = Field(default_factory=_from_environment)
    """Slurm's configuration file. Default: `SLURM_CONF`, or else Slurm's own default."""


class Slurm(Backend[SlurmOptions]):
    options_model = SlurmOptions
    has_own_walltime = True

    @property
    def _name_prefix(self) -> str:
        return f"kuntur-{self.place.instance}-"

    def submit(self, batch: Batch) -> None:
        self.options.require_local(batch)
        gres = {"gpu": batch.size.gpus, self.options.disk_gres: math.ceil(batch.size.disk / 1024)}
        settings = {
            "array": None if batch.folder and batch.count == 1 else f"0-{batch.count - 1}",
            **_shape(batch),
            "gres": ",".join(f"{name}:{count}" for name, count in gres.items() if name and count) or None,
            "constraint": self.options.constraint,
            "time": math.ceil(batch.walltime / 60) or None,
            "partition": batch.queue or self.options.partition,
            "account": batch.project or self.options.account,
            "nice": None if batch.priority is None else 100 - batch.priority,
            # A pilot's worker need share no file system with this host.
            "chdir": batch.folder or "/",
            "output": str(batch.log or os.devnull).replace("%", "%%"),
            "export": "ALL",
        }
        flags = [f"--{name}={value}" for name, value in settings.items() if value is not None]
        flags += ["--no-requeue", *["--exclusive"] * batch.whole_node, *batch.arguments]
        flags += [*self.options.sbatch_args, f"--job-name={self._name_prefix}{batch.tag}"]
        # sbatch reads no #SBATCH line after the first command.
        script = f"#!/bin/sh\nexport {INDEX_VARIABLE}=${{SLURM_ARRAY_TASK_ID:-0}}\n{batch.script}"
        try:
            self.call("sbatch", "--ignore-pbs", *flags, stdin=script)
        except CommandError as error:
            if re.search(_UNANSWERED, str(error)):
                raise CommandTimeoutError(error) from None
            if re.search(_BUSY, str(error)):
                raise BusyError(error) from None
            raise

    def poll(self) -> list[Job]:
        return [job for jobs in self._listing("--me").values() for job in jobs]

    def poll_accounts(self) -> dict[str, list[Job]]:
        return self._listing()

    def _listing(self, *whose: str) -> dict[str, list[Job]]:
        listing = self.call("squeue", *whose, "--all", "--array", "--states=all", "--noheader", "-O", _FIELDS)
        found: dict[str, list[Job]] = {}
        ours = rf"^([^|\s]+)\|({re.escape(self._name_prefix)}[^|\n]*(?:\|[^|\n]*){{3}}\|[\d:]+\|.*)$"
        for account, line in re.findall(ours, listing, re.MULTILINE):
            found.setdefault(account, []).append(self._job(line))
        return found

    def _job(self, line: str) -> Job:
        name, index, array, state, exit_code, reason = (part.strip() for part in line.split("|", 5))
        tag = name.removeprefix(self._name_prefix)
        job_id, handle = (f"{tag}.{index}", f"{array}_{index}") if index.isdigit() else (f"{tag}.0", array)
        if state in _QUEUED and (
            keys := next((k for k, why in _NEVER.items() if re.fullmatch(why, reason)), None)
        ):
            note = f"Slurm will never start it ({reason}); check its {keys}"
            return Job(job_id, handle, State.QUEUED, note=note, never=True)
        if state in _QUEUED:
            note = "" if reason == "None" else reason
            return Job(job_id, handle, State.QUEUED, note=note, held=reason.startswith("JobHeld"))
        if state in _EXITED and (status := _exit_status(exit_code)) is not None:
            return Job(job_id, handle, State.ENDED, status)
        if state in _EXITED | _STOPPED:
            return Job(job_id, handle, State.ENDED, note=state.lower().replace("_", " "))
        return Job(job_id, handle, State.RUNNING)

    def cancel(self, handles: Sequence[str], how: Cancel) -> None:
        for start in range(0, len(handles), _IDS_PER_CALL):
            for flags in _CANCEL_FLAGS[how]:
                # It exits with 1, and says nothing, if a job is in another state or has gone.
                some = handles[start : start + _IDS_PER_CALL]
                self.call("scancel", "--quiet", *flags, *some, silence_is_success=True)

    def hosts(self) -> list[str]:
        listing = self.call("sinfo", "--all", "--noheader", "--Node", "--format=%P %o")
        rows = [line.split() for line in listing.splitlines()]
        if self.options.partition is None:
            return sorted({address for partition, address in rows if partition.endswith("*")})
        known = {partition.rstrip("*") for partition, _ in rows}
        wanted = set(self.options.partition.split(","))
        if wanted - known:
            raise CommandError(
                f"Slurm has no partition {min(wanted - known)}, only {', '.join(sorted(known))}"
            )
        return sorted({address for partition, address in rows if partition.rstrip("*") in wanted})

    @cached_property
    def _login(self) -> Login:
        return Login(self.options, self.place)

    def call(self, program: str, *arguments: str, **options: Any) -> str:
        if self.options.ssh:
            return self._login.output_of(
                [program, *arguments], env={"SLURM_CONF": self.options.slurm_conf}, **options
            )
        path = shutil.which(program)
        if path is None:
            raise CommandError(f"{program} is not on this host's PATH")
        # sbatch hands its environment on to the job, so that holds only what Slurm's commands need.
        environment = {key: os.environ[key] for key in ("PATH", "LD_LIBRARY_PATH") if key in os.environ}
        if self.options.slurm_conf:
            environment["SLURM_CONF"] = str(self.options.slurm_conf)
        prefix = self.place.account.prefix()
        return output_of(
            [path, *arguments], timeout=self.options.timeout, env=environment, prefix=prefix, **options
        )
