"""The gateway and its jobs in GLUE2, as far as ARC's clients read it."""

import math
from collections import Counter
from collections.abc import Iterable
from importlib.metadata import version

from kuntur.gateway.config import QueueConfig
from kuntur.gateway.control import batch_name
from kuntur.gateway.downtime import Downtime
from kuntur.gateway.job import Job, State
from kuntur.gateway.rest.documents import Tree, moment
from kuntur.gateway.rte.catalog import split_version
from kuntur.gateway.works import Works

_INTERFACE = "org.nordugrid.arcrest"
_VERSION = version("kuntur")
_CAPABILITIES = [
    "executionmanagement.jobcreation",
    "executionmanagement.jobdescription",
    "executionmanagement.jobexecution",
    "executionmanagement.jobmanager",
    "information.discovery.job",
    "information.discovery.resource",
    "security.delegation",
]
# ARC's client refuses to ask a queue for what it publishes no limit on.
_ANY_MEMORY, _ANY_CORES = 64 * 1024**2, 1_000_000


def activity(job: Job, works: Works) -> Tree:
    description, usage = job.description, job.usage
    asked = job.placement.resources if job.placement else description.resources
    cpus, walltime = asked.cpus or 1, job.walltime or asked.walltime
    cpu_time = None if usage.user_time is None else usage.user_time + (usage.system_time or 0)
    return {
        "ID": f"urn:caid:{works.premises.host}:{_INTERFACE}:{job.id}",
        "Name": description.name or None,
        "OtherInfo": [f"SubmittedVia={_INTERFACE}"],
        "OtherMessages": f"It waits for {job.waits_for}" if job.waits_for else None,
        "Type": "single",
        "IDFromEndpoint": f"urn:idfe:{job.id}",
        "LocalIDFromManager": job.handle,
        "State": [f"nordugrid:{job.state}", f"arcrest:{job.status}"],  # HTCondor needs a list
        "RestartState": f"arcrest:{_RESTART_STATES[job.failed_in]}"
        if job.is_over and job.failed_in in _RESTART_STATES
        else None,
        "ExitCode": usage.exit_code,
        "Error": job.failure or None,
        "Owner": job.identity.name,
        "LocalOwner": job.account,
        "RequestedTotalWallTime": walltime and walltime * cpus,
        "RequestedTotalCPUTime": asked.cputime,
        "RequestedSlots": cpus,
        "RequestedApplicationEnvironment": [each.name for each in description.runtimes],
        "StdIn": description.stdin,
        "StdOut": description.stdout,
        "StdErr": description.stderr,
        "LogDir": description.log_folder,
        "ExecutionNode": list(usage.nodes),
        "Queue": job.placement.queue if job.placement else asked.queue,
        "UsedTotalWallTime": None if usage.walltime is None else round(usage.walltime * cpus),
        "UsedTotalCPUTime": None if cpu_time is None else round(cpu_time),
        "UsedMainMemory": usage.memory and math.ceil(usage.memory / 1024),
        "SubmissionTime": moment(job.accepted),
        "ComputingManagerSubmissionTime": moment(job.offered),
        "StartTime": moment(usage.started or job.running_since),
        "ComputingManagerEndTime": moment(usage.ended),
        "EndTime": moment(job.ended),
        "WorkingAreaEraseTime": moment(job.expires if job.state == State.FINISHED else None),
        "ProxyExpirationTime": moment(works.delegations.proxy_ends(job)),
    }


_RESTART_STATES = {
    State.ACCEPTED: "ACCEPTED",
    State.PREPARING: "PREPARING",
    State.SUBMIT: "SUBMITTING",
    State.INLRMS: "QUEUING",
    State.FINISHING: "FINISHING",
}


def service(works: Works, jobs: Iterable[Job]) -> Tree:
    config, premises = works.config, works.premises
    first = next(iter(config.queues))
    counts = Counter((job.placement.queue if job.placement else first, job.status) for job in jobs)
    totals = _counts(counts, config.queues)
    downtime, name = Downtime.read(premises.state), config.name or premises.host
    serving = "draining" if downtime else "production"
    endpoint = {
        "ID": f"urn:ogf:ComputingEndpoint:{premises.host}:rest:{premises.url}",
        "URL": premises.url,
        "Capability": _CAPABILITIES,
        "Technology": "rest",
        "InterfaceName": _INTERFACE,
        "InterfaceVersion": ["1.0", "1.1"],
        "ImplementationName": "kuntur",
        "ImplementationVersion": _VERSION,
        "QualityLevel": "production",
        "HealthState": "ok",
        "ServingState": serving,
        "DowntimeStart": downtime and moment(downtime.start),
        "DowntimeEnd": downtime and moment(downtime.end),
        "DowntimeInfo": downtime and downtime.reason,
        "Staging": "staginginout",
        "JobDescription": ["nordugrid:xrsl", "emies:adl"],
    }
    environments = [split_version(each.name) for each in works.catalog.available()]
    computing = {
        "ID": f"urn:ogf:ComputingService:{premises.host}:arex",
        "Name": name,
        "Capability": _CAPABILITIES,
        "Type": "org.nordugrid.arex",
        "QualityLevel": "production",
        **totals,
        "ComputingEndpoint": endpoint,
        "ComputingShare": [
            _share(premises.host, key, queue) | {"ServingState": serving, **_counts(counts, [key])}
            for key, queue in config.queues.items()
        ],
        "ComputingManager": {
            "ID": f"urn:ogf:ComputingManager:{premises.host}",
            "ProductName": batch_name(config.queues[first].kind).lower(),
            "WorkingAreaLifeTime": config.keep_sessions,
            "ApplicationEnvironments": {
                "ApplicationEnvironment": [
                    {"AppName": app, "AppVersion": number or None} for app, number in environments
                ]
            },
        },
    }
    domain = {"ID": f"urn:ad:{name}", "Name": name, "Services": {"ComputingService": computing}}
    return {"Domains": {"AdminDomain": domain}}


def _share(host: str, name: str, queue: QueueConfig) -> dict[str, object]:
    return {
        "ID": f"urn:ogf:ComputingShare:{host}:{name}",
        "Name": name,
        "MappingQueue": name,
        "MaxWallTime": queue.max_walltime,
        "DefaultWallTime": queue.default_walltime,
        "MaxSlotsPerJob": queue.max_cpus or _ANY_CORES,
        "MaxMainMemory": queue.max_memory or _ANY_MEMORY,
        "MaxDiskSpace": _ANY_MEMORY,
    }


def _counts(counts: Counter[tuple[str, str]], queues: Iterable[str]) -> dict[str, int]:
    def total(*statuses: str) -> int:
        return sum(counts[queue, status] for queue in queues for status in statuses)

    before, waiting = total("ACCEPTED", "PREPARING", "SUBMITTING"), total("QUEUING", "HELD")
    return {
        "TotalJobs": before + waiting + total("RUNNING", "FINISHING", "KILLING"),
        "RunningJobs": total("RUNNING"),
        "WaitingJobs": waiting,
        "StagingJobs": total("PREPARING", "FINISHING"),
        "PreLRMSWaitingJobs": before,
    }
