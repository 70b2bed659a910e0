"""Made-up ads of ended jobs, as large as a schedd's own and laid out as it writes them."""

import json

MARCH = 1_772_323_200  # 2026-03-01 00:00:00 UTC
_ZEROES = """ActivationSetupDuration ActivationTeardownDuration BlockReadKbytes BlockReads BlockWriteKbytes BlockWrites
CommittedSuspensionTime CumulativeSuspensionTime CurrentHosts ExitCode ExitStatus GPUsProvisioned JobNotification
JobPrio JobSubmitMethod LastSuspensionTime NumCkpts NumCkpts_RAW NumRestarts NumSystemHolds ProcId
RecentBlockReadKbytes RecentBlockReads RecentBlockWriteKbytes RecentBlockWrites RecentStatsLifetimeStarter
TotalSuspensions TransferInputSizeMB"""
_ONES = """ExecutableSize ExecutableSize_RAW JobRunCount MaxHosts MinHosts NumJobCompletions NumJobMatches NumJobStarts
NumShadowStarts OrigMaxHosts TotalSubmitProcs"""
_AT_START = """JobCurrentFinishTransferInputDate JobCurrentStartDate JobCurrentStartExecutingDate JobStartDate
LastMatchTime JobCurrentStartTransferInputDate TransferInFinished TransferInStarted"""
_AT_END = """CompletionDate EnteredCurrentStatus JobCurrentFinishTransferOutputDate JobCurrentStartTransferOutputDate
JobFinishedHookDone LastJobLeaseRenewal TransferOutFinished TransferOutStarted"""
_AS_LONG = """ActivationDuration ActivationExecutionDuration CommittedSlotTime CommittedTime CumulativeSlotTime
LastRemoteWallClockTime RemoteWallClockTime StatsLifetimeStarter"""
_TRANSFERS = "[ CedarFilesCountTotal = 3; CedarFilesCountLastRun = 3 ]"
_USUAL = {
    **dict.fromkeys(_ZEROES.split(), 0),
    **dict.fromkeys(_ONES.split(), 1),
    **dict.fromkeys(["ExitBySignal", "LeaveJobInQueue", "StreamErr", "StreamOut", "TransferIn"], "false"),
    "Args": '"--queue example --cleanup always"',
    "BytesRecvd": 18234.0,
    "BytesSent": 90211.0,
    "Cmd": '"/var/lib/condor-ce/spool/cluster/wrapper.sh"',
    "CondorPlatform": '"$CondorPlatform: X86_64-Debian_13 $"',
    "CondorVersion": '"$CondorVersion: 23.9.6 $"',
    "DiskProvisioned": 20971520,
    "DiskUsage": 175000,
    "DiskUsage_RAW": 171234,
    "Environment": '"HOME=/home/grid LANG=C"',
    "Err": '"_condor_stderr"',
    "FileSystemDomain": '"example.org"',
    "ImageSize": 2500000,
    "ImageSize_RAW": 2400000,
    "In": '"/dev/null"',
    "Iwd": '"/var/lib/condor-ce/spool/cluster"',
    "JobLeaseDuration": 2400,
    "JobStatus": 4,
    "JobUniverse": 5,
    "LastJobStatus": 2,
    "LastPublicClaimId": '"<192.0.2.17:9618?addrs=192.0.2.17-9618&noUDP&sock=startd_1_a1b2>#1772#4#..."',
    "MemoryProvisioned": 2048,
    "MemoryUsage": "((ResidentSetSize + 1023) / 1024)",
    "MyType": '"Job"',
    "Out": '"_condor_stdout"',
    "Rank": 0.0,
    "RequestDisk": "DiskUsage",
    "RequestMemory": "ifthenelse(MemoryUsage =!= undefined,MemoryUsage,(ImageSize + 1023) / 1024)",
    "Requirements": '(TARGET.Arch == "X86_64") && (TARGET.OpSys == "LINUX") && (TARGET.Disk >= RequestDisk) && '
    "(TARGET.Memory >= RequestMemory) && (TARGET.HasFileTransfer)",
    "ResidentSetSize": 1500000,
    "ResidentSetSize_RAW": 1400000,
    "ScratchDirFileCount": 64,
    "ShouldTransferFiles": '"YES"',
    "StartdPrincipal": '"execute-side@matchsession/192.0.2.17"',
    "TargetType": '"Machine"',
    "TerminationPending": "true",
    "TransferInputStats": _TRANSFERS,
    "TransferOutputStats": _TRANSFERS,
    "WhenToTransferOutput": '"ON_EXIT"',
}


def ad(
    number, *, end=MARCH + 86400, wall=3600, cpu=1800, cores=1, vo="astro", user="analyst", node="wn1", **more
):
    """Values are as ClassAd source. None leaves an attribute out."""
    values = {
        **_USUAL,
        **dict.fromkeys(_AT_START.split(), end - wall),
        **dict.fromkeys(_AT_END.split(), end),
        **dict.fromkeys(_AS_LONG.split(), float(wall)),
        **dict.fromkeys(["RemoteUserCpu", "CumulativeRemoteUserCpu"], float(cpu)),
        **dict.fromkeys(["RemoteSysCpu", "CumulativeRemoteSysCpu"], 0.0),
        **dict.fromkeys(["RequestCpus", "CpusProvisioned"], cores),
        "ClusterId": number,
        "GlobalJobId": f'"ce.example.org#{number}.0#{MARCH}"',
        "LastRemoteHost": f'"slot1_1@{node}.example.org"',
        "Owner": f'"{user}"',
        "QDate": end - wall - 60,
        "User": f'"{user}@example.org"',
    }
    if vo:
        values["x509userproxysubject"] = f'"/DC=org/DC=example/OU=Users/CN={user}"'
        values["x509UserProxyFirstFQAN"] = f'"/{vo}/Role=pilot/Capability=NULL"'
        values["x509UserProxyVOName"] = f'"{vo}"'
    return {name: value for name, value in sorted((values | more).items()) if value is not None}


def _lines(each):
    return "".join(f"{name} = {value}\n" for name, value in each.items())


def as_history(*ads):
    banner = "*** Offset = 0 ClusterId = {} ProcId = 0 Owner = {} CompletionDate = {}\n"
    facts = ("ClusterId", "Owner", "CompletionDate")
    return "".join(_lines(each) + banner.format(*(each.get(name, 0) for name in facts)) for each in ads)


def as_long(*ads):
    return "".join(_lines(each) + "\n" for each in ads)


def as_json(*ads):
    def value(source):
        try:
            return json.loads(str(source))
        except ValueError:
            return f"/Expr({source})/"

    texts = (json.dumps({name: value(source) for name, source in each.items()}, indent=2) for each in ads)
    return "[\n" + "\n,\n".join(texts) + "\n]\n"
