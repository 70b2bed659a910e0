"""Why a job waits: from the job, through the entries and the site's queue, to a pilot's failure."""

import time
from collections.abc import Collection
from dataclasses import dataclass, field, replace

from kuntur.condor.ads import Ad, job_id
from kuntur.core.units import format_duration
from kuntur.frontend.config import FrontendConfig
from kuntur.frontend.matching import match
from kuntur.frontend.model import Shape, Snapshot
from kuntur.frontend.planner import placement
from kuntur.frontend.slots import pilot_of

JOB_FACTS = (
    *(
        "ClusterId",
        "ProcId",
        "JobStatus",
        "JobUniverse",
        "HoldReason",
        "RemoveReason",
        "RemoteHost",
        "DeferralTime",
    ),
    *(
        "ExitCode",
        "ExitSignal",
        "ExitBySignal",
        "EnteredCurrentStatus",
        "LastRejMatchReason",
        "ConcurrencyLimits",
    ),
)
PARALLEL = 11
_NOT_ON_PILOTS = {
    7: "it is a scheduler universe job: the schedd runs it itself, when START_SCHEDULER_UNIVERSE allows",
    9: "it is a grid universe job: it goes to its grid_resource, not to a pilot",
    12: "it is a local universe job: the schedd runs it itself, when START_LOCAL_UNIVERSE allows",
    PARALLEL: "it is a parallel universe job, which needs dedicated machines; pilots cannot run it",
}
_LONG_PAUSE = 20


@dataclass(frozen=True)
class AtEntry:
    name: str
    can_run: bool | None  # None until a pilot has told
    reason: str
    pilots: tuple[str, ...] = ()  # that are starting there, or next in its queue


@dataclass(frozen=True)
class Answer:
    job: str
    state: str
    reason: str
    hopeless: bool = False  # it will not run unless someone changes something
    entries: list[AtEntry] = field(default_factory=list)


def not_waiting_for_a_pilot(job: Ad, config: FrontendConfig) -> Answer:
    """For a job that the planner does not count."""
    since = job.get("EnteredCurrentStatus")
    age = format_duration(max(time.time() - since, 0)) if isinstance(since, int) else "a while"
    match job.get("JobStatus"):
        case 1:
            universe = job.get("JobUniverse")
            reason = _NOT_ON_PILOTS.get(universe, "") if isinstance(universe, int) else ""
            deferred = f"it is deferred until {_moment(job.get('DeferralTime'))}"
            return Answer(job_id(job), "idle", reason or deferred, hopeless=universe == PARALLEL)
        case 3:
            return Answer(job_id(job), "removed", str(job.get("RemoveReason") or "no reason was given"))
        case 4:
            signal = f"was killed by signal {job.get('ExitSignal')}"
            how = signal if job.get("ExitBySignal") else f"exited with status {job.get('ExitCode')}"
            return Answer(job_id(job), "completed", f"it {how} {age} ago")
        case 5:
            advice = f"Mend that, then: kuntur exec -- condor_release {job_id(job)}"
            return Answer(
                job_id(job), "held", f"{str(job.get('HoldReason')).rstrip('. ')}. {advice}", hopeless=True
            )
    slot = job.get("RemoteHost") or "the submit host"
    return Answer(job_id(job), "running", f"it has run for {age} on {slot}{_see(pilot_of(slot), config)}")


def _see(pilot: str, config: FrontendConfig) -> str:
    where = " on its factory's host" if config.factories else ""
    return f". See `kuntur pilot show {pilot}`{where}" if pilot else ""


def _moment(value: object) -> str:
    return time.ctime(value) if isinstance(value, int) and 0 <= value < 2**35 else "its DeferralTime"


def waiting_job(job: Ad, shape: Shape, snapshot: Snapshot, config: FrontendConfig) -> Answer:
    if not snapshot.offers:
        advice = "; ".join(snapshot.unknown) or "see `kuntur status` and [factory.entries]"
        return Answer(job_id(job), "idle", f"no factory offers an entry; {advice}")
    index = next((index for index, other in enumerate(snapshot.shapes) if other.ad == shape.ad), None)
    if index is None:
        index, snapshot = len(snapshot.shapes), replace(snapshot, shapes=[*snapshot.shapes, shape])
    places = placement(snapshot, config, index)
    matches = match(replace(snapshot, shapes=[shape]), config)
    entries = []
    for column, offer in enumerate(snapshot.offers):
        can_run = True if matches.fits[0, column] else None if matches.maybe[0, column] else False
        here = "; ".join(place.reason for place in places if place.entry == offer.name)
        if can_run is False:
            here = matches.reason_at(0, column)
        pilots = tuple(
            filter(None, (pilot for each in offer.pilots for pilot in (*each.starting[:3], each.next_up)))
        )
        entries.append(
            AtEntry(
                offer.name, can_run, here or "it could run here, but other entries have room for it", pilots
            )
        )
    first = places[0]
    reason = f"at {first.entry}, {first.reason}" if first.entry else first.reason
    if first.jobs < (alike := snapshot.shapes[index].jobs):
        reason += f" (for {first.jobs:,} of the {alike:,} jobs like it)"
    if first.kind == "slot" and str(job.get("LastRejMatchReason", "")).strip() not in ("", "no match found"):
        reason += f". HTCondor last turned it down with: {job['LastRejMatchReason']}"
    if first.kind == "slot" and "kuntur_" in str(job.get("ConcurrencyLimits")):
        reason += ". But jobs this long may hold only a share of the pool; a shorter flavour may start sooner"
    if any(o.name == first.entry and o.health.retry_at > snapshot.now + _LONG_PAUSE for o in snapshot.offers):
        reason += ". If that is mended, `kuntur restart` tries at once"
    if any(offer.name == first.entry and offer.lacks for offer in snapshot.offers):
        reason += ". The factory has yet to get the VO's files; see `kuntur logs frontend`"
    elif pilots := next((each.pilots for each in entries if each.name == first.entry), ()):
        reason += _see(pilots[0], config)
    hopeless = bool(obstacles(replace(snapshot, shapes=[shape]), config))
    return Answer(job_id(job), "idle", reason, hopeless, entries)


def obstacles(
    snapshot: Snapshot, config: FrontendConfig, given_up: Collection[str] = ()
) -> list[tuple[Shape, str]]:
    """The shapes that waiting will not help, each with the reason. `given_up` names entries that keep failing."""
    matches = match(snapshot, config)
    groups = list(config.all_groups.values())
    found = []
    for index, shape in enumerate(snapshot.shapes):
        hopeful = [
            snapshot.offers[column] for column in (matches.fits[index] | matches.maybe[index]).nonzero()[0]
        ]
        allowed = [offer for offer in hopeful if offer.crowded or (offer.max_pilots and offer.max_queued)]
        if not hopeful:
            found.append((shape, matches.reason(index)))
        elif not allowed or 0 in (config.max_pilots, groups[matches.group[index]].max_pilots):
            found.append((shape, f"{hopeful[0].name} could run it, but a limit of 0 allows no pilot there"))
        elif all(offer.name in given_up for offer in allowed):
            failures = "; ".join(f"{offer.name}: {offer.health.last_failure}" for offer in allowed[:3])
            found.append((shape, f"pilots keep failing at every entry that could run it. {failures}"))
    return found
