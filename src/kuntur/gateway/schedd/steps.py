"""What should happen next to a job in the schedd, from its ad there and its record in the pipeline."""

from dataclasses import dataclass, field, replace

from kuntur.condor.ads import Ad, Value, job_id, whole
from kuntur.condor.queue import COMPLETED, HELD, IDLE, REMOVED, RUNNING, SPOOLING
from kuntur.gateway.job import Job, Usage
from kuntur.gateway.schedd.hiding import MARK, hiding

ATTRIBUTES = (
    *("ClusterId", "ProcId", "QDate", "JobStatus", "EnteredCurrentStatus", "HoldReasonCode", "Managed"),
    *("LeaveJobInQueue", "TimerRemove", "x509UserProxyExpiration"),
    *("KunturAttempt", "KunturFailure", "KunturWaitsFor", MARK),
)
UNSETTLED = f'Managed =?= "External" || JobStatus < {COMPLETED} || JobStatus == {HELD} && HoldReasonCode =?= {SPOOLING}'
WITHDRAWN = "its owner removed it, or put it on hold"
_JOB_POLICY = 26  # the HoldReasonCode of a site's policy
_SPOOLING_TIME = 8 * 3600  # as long as the schedd waits for an upload
_TAKEN: Ad = {"Managed": "External", "ManagedManager": "kuntur"}


@dataclass(frozen=True)
class Step:
    take: bool = False  # offer it to the pipeline
    kill: bool = False
    facts: Ad = field(default_factory=dict)  # to write first
    move: Ad = field(default_factory=dict)  # to write then, unless its status has changed meanwhile
    clean: bool = False  # after those


def reference_of(row: Ad) -> str:
    """A client can change none of these."""
    return f"{job_id(row)}/{whole(row.get('QDate'))}/{whole(row.get('KunturAttempt'))}"


def hold(reason: str, now: float) -> Ad:
    values: Ad = {"HoldReason": reason[:1000], "HoldReasonCode": _JOB_POLICY, "HoldReasonSubCode": 0}
    return _to(HELD, now, {**values, "KunturWaitsFor": "", "Managed": "Schedd"})


def waiting(row: Ad, what: str) -> Ad:
    what = "".join(filter(str.isprintable, what))[:1000].rstrip("\\")
    return {} if what == row.get("KunturWaitsFor", "") else {"KunturWaitsFor": what}


def _to(status: int, now: float, values: Ad) -> Ad:
    return {**values, "EnteredCurrentStatus": int(now), "JobStatus": status}


def next_step(row: Ad, job: Job | None, now: float) -> Step:
    step = _next_step(row, job, now)
    return replace(step, facts={**hiding(row, job), **step.facts})


def _next_step(row: Ad, job: Job | None, now: float) -> Step:
    status, taken = row.get("JobStatus"), row.get("Managed") == "External"
    if job and not job.is_over:
        return _while_live(row, job, now)
    if status == REMOVED:
        settled = not taken and row.get("LeaveJobInQueue") is False
        return Step(facts={} if settled else {"Managed": "ScheddDone", "LeaveJobInQueue": False}, clean=True)
    if job:
        return _once_over(row, job, now)
    if status == HELD and row.get("HoldReasonCode") == SPOOLING:
        late = now > whole(row.get("EnteredCurrentStatus")) + _SPOOLING_TIME
        return Step(move=hold("its input files never arrived", now) if late else {})
    if taken or status != IDLE:
        return Step(move=hold("the gateway has no record of it", now))
    if failure := row.get("KunturFailure"):
        return Step(move=hold(str(failure), now))
    return Step(take=True)


def _while_live(row: Ad, job: Job, now: float) -> Step:
    status = row.get("JobStatus")
    facts = {**({} if row.get("Managed") == "External" else _TAKEN), **waiting(row, job.waits_for)}
    if status not in (IDLE, RUNNING):
        return Step(kill=True, facts=facts)
    if 0 < whole(row.get("TimerRemove")) < now:
        return Step(facts=facts, move=_to(REMOVED, now, {"RemoveReason": "its lease ran out"}))
    if job.running_since and status == IDLE and not job.killed:
        return Step(facts=facts, move=_to(RUNNING, job.running_since, _started(job.running_since)))
    return Step(facts=facts)


def _once_over(row: Ad, job: Job, now: float) -> Step:
    again = {"KunturAttempt": whole(row.get("KunturAttempt")) + 1}
    if job.failure == WITHDRAWN:
        return Step(facts={**again, "KunturWaitsFor": "", "Managed": "Schedd"}, clean=True)
    if job.failure or job.usage.exit_code is None:
        # A gridmanager that restarts may release a job of itself, so one that may have run never runs again.
        reason = job.failure or "it left no exit code"
        final = {"KunturFailure": reason[:1000]} if job.offered or job.killed else again
        return Step(facts=_usage(job), move={**final, **hold(reason, now)}, clean=True)
    # Clients fetch outputs once the hook is done, for which the schedd would wait until its next periodic pass.
    done: Ad = {"JobFinishedHookDone": int(now), "KunturWaitsFor": "", "Managed": "ScheddDone"}
    facts = {**_usage(job), **_exit(job.usage), "CompletionDate": int(job.usage.ended or now)}
    return Step(facts=facts, move=_to(COMPLETED, now, done), clean=True)


def _started(moment: float) -> Ad:
    dates = ("JobStartDate", "JobCurrentStartDate", "JobCurrentStartExecutingDate", "ShadowBday")
    return {**dict.fromkeys(dates, int(moment)), "NumJobStarts": 1, "JobRunCount": 1}


def _exit(usage: Usage) -> Ad:
    if usage.signal:
        return {"ExitBySignal": True, "ExitSignal": usage.signal}
    return {"ExitBySignal": False, "ExitCode": usage.exit_code}


def _usage(job: Job) -> Ad:
    usage = job.usage
    values: dict[str, Value] = {
        "KunturJob": job.id,
        "RemoteWallClockTime": usage.walltime,
        "RemoteUserCpu": usage.user_time,
        "RemoteSysCpu": usage.system_time,
        "ResidentSetSize": usage.memory,
        "MemoryUsage": usage.memory and -(-usage.memory // 1024),
        "LastRemoteHost": usage.nodes[0] if usage.nodes else None,
        **(_started(usage.started) if usage.started else {}),
    }
    return {name: value for name, value in values.items() if value is not None}
