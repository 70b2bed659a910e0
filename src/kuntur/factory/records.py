"""What the factory knows about a pilot, and how news from the batch system or the pilot changes that."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import StrEnum

from pydantic import BaseModel, Field

from kuntur.batch.backend import Job, State
from kuntur.factory.black_holes import Run
from kuntur.pilot.bootstrap import FAILURES, INVALID_NODE

# How long a pilot may be absent from its batch system's answers before it counts as gone.
_DEADLINE = 5
_DEADLINE_IF_ALL_ARE = (
    60  # an empty answer from a confused batch system must not bring a second set of pilots
)


class Phase(StrEnum):
    SUBMITTING = "submitting"
    QUEUED = "queued"
    RUNNING = "running"
    DONE = "done"
    FAILED = "failed"
    CANCELLED = "cancelled"
    LOST = "lost"


LIVE = (Phase.SUBMITTING, Phase.QUEUED, Phase.RUNNING)


class Failure(StrEnum):
    """They are counted apart. Pre-emption is no fault of the entry's."""

    SUBMISSION = "submission"
    VALIDATION = "validation"
    START = "start"  # any other failure on the node
    PREEMPTION = "preemption"


def record_name(entry: str, served: str) -> str:
    """An entry has a track record with each VO, for one's scripts or credentials may be at fault."""
    return f"{entry}@{served}" if served else entry


class Report(BaseModel):
    pilot: str
    sequence: int = Field(ge=0, le=10**9)
    host: str = Field("", max_length=255)
    log: str = ""
    joined: bool = False
    used: bool = False
    ended: str = ""
    failed: bool = False
    drained: bool = False
    jobs: int = Field(0, ge=0, le=10**9)
    core_seconds: float = Field(0, ge=0, allow_inf_nan=False)
    cpus: int = Field(0, ge=0, le=10**6)
    cpu_seconds: float = Field(0, ge=0, allow_inf_nan=False)
    age: float = Field(0, ge=0, allow_inf_nan=False)
    validating: float = Field(0, ge=0, allow_inf_nan=False)
    draining: float = Field(0, ge=0, allow_inf_nan=False)
    runs: list[Run] = []  # its latest jobs
    running: list[Run] = []


@dataclass(frozen=True)
class Pilot:
    id: str
    entry: str
    vo: str
    group: str
    site: str  # the back end and its options, as JSON: a pilot outlives a change to its entry
    submitted: float
    warm: bool = False
    phase: Phase = Phase.SUBMITTING
    handle: str = ""
    cancelled: bool = False  # by us
    started: float | None = None
    joined: float | None = None
    missing_since: float | None = None
    ended: float | None = None
    reason: str = ""  # why it waits, or why it ended
    host: str = ""
    used: bool = False
    jobs: int = 0
    core_seconds: float = 0
    report_sequence: int = 0
    farewell: str = ""  # its reason for that, or for leaving
    failed: bool = False  # by its own account, or because it can never start
    drained: bool = False  # it left with no job
    log: str = ""
    served: str = ""  # its VO's name under [factory.frontends]; "" for the instance's own frontend
    account: str = ""  # "" for accounts.pilots
    cpus: int = 0
    walltime: int = 0
    arrived: float | None = None  # in the batch system
    held_since: float | None = None
    first_job: float | None = None
    reported: float | None = None
    dismissal: str = ""  # why the factory ends it, if not at its frontend's wish
    failure: Failure | None = None
    # As of its last report with totals:
    cpu_seconds: float = 0
    age: float = 0
    validating: float = 0  # seconds until it joined
    draining: float = 0  # core-seconds that stood empty once it took no more jobs

    @property
    def record_name(self) -> str:
        return record_name(self.entry, self.served)

    @property
    def cut_short(self) -> bool:
        """Whether it may have ended with jobs on it."""
        return bool(self.ended and self.started and not self.drained)

    @property
    def live(self) -> bool:
        return self.phase in LIVE


def after_report(pilot: Pilot, report: Report, now: float) -> Pilot:
    if report.sequence <= pilot.report_sequence:
        return pilot
    pilot = replace(
        pilot,
        report_sequence=report.sequence,
        started=pilot.started or now,
        joined=pilot.joined or (now if report.joined else None),
        first_job=pilot.first_job or (now if report.used else None),
        reported=now,
        held_since=None,
        cpus=report.cpus or pilot.cpus,
        farewell=report.ended,
        **report.model_dump(include={"host", "log", "used", "failed", "drained", "jobs", "core_seconds"}),
        **report.model_dump(include={"cpu_seconds", "age", "validating", "draining"}),
    )
    if pilot.live:
        return replace(pilot, phase=Phase.RUNNING, reason="")
    return replace(pilot, reason=pilot.farewell or pilot.reason)


def after_poll(pilot: Pilot, jobs: Mapping[str, Job], now: float) -> Pilot:
    if (job := jobs.get(pilot.id)) is None:
        return _missing(pilot, now, alone=bool(jobs))
    if pilot.handle != job.handle or pilot.missing_since or not pilot.live:
        pilot = replace(pilot, handle=job.handle, missing_since=None, ended=None, failure=None)
        pilot = replace(pilot, arrived=pilot.arrived or min(pilot.started or now, now))
    if job.state == State.ENDED:
        return _ended(pilot, job, now)
    if job.held != bool(pilot.held_since):
        pilot = replace(pilot, held_since=now if job.held else None)
    if job.state == State.QUEUED and not pilot.started:
        phase, started, reason = Phase.QUEUED, None, job.note
    else:
        phase, started, reason = Phase.RUNNING, pilot.started or now, job.note if job.held else ""
    if (phase, reason) == (pilot.phase, pilot.reason):
        return pilot
    if not pilot.report_sequence:  # the factory cancels a queued pilot that has failed
        pilot = replace(pilot, failed=job.never, farewell=job.note if job.never else "")
    return replace(pilot, phase=phase, started=started, reason=reason)


def _missing(pilot: Pilot, now: float, *, alone: bool) -> Pilot:
    if pilot.farewell or pilot.cancelled:
        return _ended(pilot, Job(pilot.id, pilot.handle, State.ENDED), now)
    if pilot.missing_since is None:
        return replace(pilot, missing_since=now)
    unseen = pilot.phase == Phase.SUBMITTING
    if now - pilot.missing_since < (_DEADLINE if unseen or alone else _DEADLINE_IF_ALL_ARE):
        return pilot
    reason = "it never reached the batch system" if unseen else "the batch system no longer knows it"
    failure = Failure.PREEMPTION if pilot.joined else None
    return replace(pilot, phase=Phase.LOST, ended=now, reason=reason, failure=failure)


def _ended(pilot: Pilot, job: Job, now: float) -> Pilot:
    how, failure = job.note or pilot.farewell or f"exit status {job.exit_status}", None
    if pilot.failed or job.exit_status in FAILURES:
        phase, reason = Phase.FAILED, pilot.farewell if pilot.failed else FAILURES[job.exit_status or 0]
        failure = Failure.VALIDATION if reason.startswith(FAILURES[INVALID_NODE]) else Failure.START
        failure = failure if pilot.started or not pilot.failed else Failure.SUBMISSION
    elif pilot.held_since and pilot.dismissal:
        phase, reason, failure = (
            Phase.FAILED,
            pilot.dismissal,
            Failure.START if pilot.started else Failure.SUBMISSION,
        )
    elif pilot.cancelled and (pilot.farewell or job.exit_status != 0):
        phase, reason = (
            Phase.CANCELLED,
            f"the factory cancelled it{pilot.dismissal and f': {pilot.dismissal}'}",
        )
    elif job.exit_status == 0 or pilot.drained:
        phase, reason = Phase.DONE, pilot.farewell or "it left without a report"
    elif pilot.joined or pilot.farewell or job.note == "preempted":
        phase, reason, failure = Phase.LOST, f"it was ended from outside ({how})", Failure.PREEMPTION
    else:
        phase, reason = Phase.FAILED, f"the pilot ended before it joined the pool ({how})"
        failure = Failure.START if pilot.started else Failure.SUBMISSION
    return replace(pilot, phase=phase, ended=now, reason=reason, failure=failure)
