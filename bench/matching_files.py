"""A case as files, and `kuntur plan --jobs` on them as a whole process."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from bench.matching_cases import DISK_PER_CORE, RULES, Job, make_entries, make_jobs
from bench.matching_runs import Case, Measured
from kuntur.condor.ads import Expr
from kuntur.condor.expr_literals import literal

# What a schedd adds to every job. With the case's own attributes, an ad has over a hundred.
_ZEROS = """
    CommittedSlotTime CommittedSuspensionTime CommittedTime CumulativeSlotTime CumulativeSuspensionTime
    CurrentHosts ExitStatus JobNotification JobPrio LastSuspensionTime NumCkpts NumCkpts_RAW
    NumJobCompletions NumJobStarts NumRestarts NumSystemHolds TotalSuspensions CoreSize JobRunCount
    NumShadowStarts BlockReads BlockWrites BlockReadKbytes BlockWriteKbytes NumHolds LastJobStatus
    TransferInputSizeMB CompletionDate
"""
_REAL_ZEROS = """
    CumulativeRemoteSysCpu CumulativeRemoteUserCpu Rank RemoteSysCpu RemoteUserCpu RemoteWallClockTime
    LocalSysCpu LocalUserCpu BytesSent BytesRecvd
"""
_FALSE = """
    EncryptExecuteDirectory ExitBySignal LeaveJobInQueue NiceUser OnExitHold PeriodicHold PeriodicRelease
    StreamErr StreamOut TransferIn WantCheckpoint WantRemoteSyscalls WantIOProxy TransferQueued
"""
_COMMON: Job = (
    dict.fromkeys(_ZEROS.split(), 0)
    | dict.fromkeys(_REAL_ZEROS.split(), 0.0)
    | dict.fromkeys(_FALSE.split(), False)
    | {"BufferBlockSize": 32768, "BufferSize": 524288, "JobLeaseDuration": 2400, "MaxHosts": 1, "MinHosts": 1}
    | {"DiskUsage": 2500, "DiskUsage_RAW": 2301, "ExecutableSize": 150, "ExecutableSize_RAW": 139}
    | {"ImageSize": 150, "ImageSize_RAW": 139, "JobSubmitMethod": 0, "TotalSubmitProcs": 1000}
    | {"MyType": "Job", "TargetType": "Machine", "In": "/dev/null", "RootDir": "/", "Environment": ""}
    | {"ShouldTransferFiles": "YES", "WhenToTransferOutput": "ON_EXIT", "OnExitRemove": True}
    | {"CondorPlatform": "$CondorPlatform: x86_64_AlmaLinux9 $", "ServerTime": 1_790_000_000}
    | {"CondorVersion": "$CondorVersion: 24.0.7 2025-04-22 BuildID: 803361 PackageID: 24.0.7-1 $"}
    | {"PeriodicRemove": Expr("JobStatus == 5 && time() - EnteredCurrentStatus > 7 * 86400")}
)


def full_size(job: Job) -> Job:
    cluster, proc = job["ClusterId"], job["ProcId"]
    owner, queued = f"user{cluster % 40}", 1_789_000_000 + cluster * 600
    folder = f"/home/{owner}/run{cluster}"
    ad = _COMMON | job | {"Owner": owner, "User": f"{owner}@submit.example.org", "Iwd": folder}
    ad |= {"Cmd": f"{folder}/analyse.sh", "UserLog": f"{folder}/log", "TransferInput": f"input.{proc}.root"}
    ad |= {"Args": f"--part {proc}", "Out": f"out.{cluster}.{proc}", "Err": f"err.{cluster}.{proc}"}
    ad |= {"QDate": queued, "EnteredCurrentStatus": queued, "AutoClusterId": cluster}
    ad["GlobalJobId"] = f"submit.example.org#{cluster}.{proc}#{queued}"
    return dict(sorted(ad.items()))


def _as_long(ad: Job) -> str:
    return "".join([f"{name} = {literal(value)}\n" for name, value in ad.items()]) + "\n"


def _as_json(ad: Job) -> str:
    def value_of(value: Any) -> str:
        return (
            f'"\\/Expr({json.dumps(value.text)[1:-1]})\\/"' if isinstance(value, Expr) else json.dumps(value)
        )

    return "{\n" + ",\n".join([f'  "{name}": {value_of(value)}' for name, value in ad.items()]) + "\n}\n"


def write_files(case: Case, folder: Path) -> None:
    """kuntur.toml, jobs.long and jobs.json."""
    rule = RULES[case.rule]
    lines = ["[frontend]", f"match = {json.dumps(rule.classad)}"]
    for name, attrs in make_entries(rule, case.entries).items():
        lines += [
            f"[factory.entries.{name}]",
            'kind = "slurm"',
            f"cpus = {attrs['GLIDEIN_CPUS']}",
            f"memory = {attrs['GLIDEIN_MaxMemMBs']}",
            f"disk = {attrs['GLIDEIN_CPUS'] * DISK_PER_CORE}",
            f"walltime = {attrs['GLIDEIN_Max_Walltime']}",
            *(f"attrs.{attribute} = {json.dumps(value)}" for attribute, value in attrs.items()),
        ]
    (folder / "kuntur.toml").write_text("\n".join(lines) + "\n")
    with (folder / "jobs.long").open("w") as as_long, (folder / "jobs.json").open("w") as as_json:
        as_json.write("[\n")
        for index, job in enumerate(make_jobs(rule, case.jobs, case.shapes).values()):
            ad = full_size(job)
            as_long.write(_as_long(ad))
            as_json.write((",\n" if index else "") + _as_json(ad))
        as_json.write("]\n")


def run_command(folder: Path, jobs_file: str) -> Measured:
    """The counts are the pilots wanted, by entry."""
    kuntur = Path(sys.executable).with_name("kuntur")
    command = [kuntur, "-c", "kuntur.toml", "--dir", "state", "plan", "--jobs", jobs_file, "--json"]
    with (folder / "plan.json").open("w") as output:
        start = time.perf_counter()
        process = subprocess.Popen(command, cwd=folder, stdout=output)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    wanted = {
        entry["name"]: entry["wanted"] for entry in json.loads((folder / "plan.json").read_text())["entries"]
    }
    return Measured(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, wanted)
