"""The gateway's jobs in GLUE2, as far as ARC's clients read it."""

import math

from kuntur.catalog.glue2 import ARC_INTERFACE
from kuntur.core.units import iso_time
from kuntur.gateway.job import Job, State
from kuntur.gateway.rest.documents import Tree
from kuntur.gateway.works import Works


def activity(job: Job, works: Works) -> Tree:
    description, usage = job.description, job.usage
    asked = job.placement.resources if job.placement else description.resources
    cpus, walltime = asked.cpus or 1, job.walltime or asked.walltime
    cpu_time = None if usage.user_time is None else usage.user_time + (usage.system_time or 0)
    return {
        "ID": f"urn:caid:{works.premises.host}:{ARC_INTERFACE}:{job.id}",
        "Name": description.name or None,
        "OtherInfo": [f"SubmittedVia={ARC_INTERFACE}"],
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
        "SubmissionTime": iso_time(job.accepted),
        "ComputingManagerSubmissionTime": iso_time(job.offered),
        "StartTime": iso_time(usage.started or job.running_since),
        "ComputingManagerEndTime": iso_time(usage.ended),
        "EndTime": iso_time(job.ended),
        "WorkingAreaEraseTime": iso_time(job.expires if job.state == State.FINISHED else None),
        "ProxyExpirationTime": iso_time(works.delegations.proxy_ends(job)),
    }


_RESTART_STATES = {
    State.ACCEPTED: "ACCEPTED",
    State.PREPARING: "PREPARING",
    State.SUBMIT: "SUBMITTING",
    State.INLRMS: "QUEUING",
    State.FINISHING: "FINISHING",
}
