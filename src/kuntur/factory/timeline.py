"""A pilot's life, step by step, and what became of its core-hours."""

import json
import time
from dataclasses import dataclass, fields

from kuntur.factory.records import Pilot

_NEARBY = ("local", "slurm", "htcondor")
_LONGEST_SILENCE = 900  # between a living pilot's reports


def timeline(pilot: Pilot) -> list[tuple[float, str]]:
    node = f" on {pilot.host}" if pilot.host else ""
    steps = [
        (pilot.submitted, f"submitted to {pilot.entry}"),
        (pilot.arrived, f"in the batch system as {pilot.handle}"),
        (pilot.held_since, f"held: {pilot.reason}" if pilot.live else "held"),
        (pilot.started, f"started{node}" if pilot.report_sequence else "started"),
        (pilot.joined, "passed validation, and joined the pool"),
        (pilot.first_job, "took its first job"),
        (pilot.ended, f"{pilot.phase}: {pilot.reason}"),
    ]
    return [(moment, text) for moment, text in steps if moment]


def core_hours(pilot: Pilot, now: float) -> tuple[float, float]:
    """Used by jobs, and wasted. For a pilot that still runs, as of its last report."""
    until = pilot.ended or pilot.reported or now
    held = pilot.cpus * max(until - pilot.started, 0) if pilot.started else 0
    return pilot.core_seconds / 3600, max(held - pilot.core_seconds, 0) / 3600


@dataclass(frozen=True)
class PilotFacts:
    id: str
    entry: str
    vo: str
    group: str
    phase: str
    reason: str
    failure: str | None
    host: str
    cpus: int
    jobs: int
    submitted: float
    ended: float | None
    used_core_hours: float
    wasted_core_hours: float


def facts_of(pilot: Pilot) -> PilotFacts:
    used, wasted = core_hours(pilot, time.time())
    own = {field.name: getattr(pilot, field.name) for field in fields(PilotFacts)[:-2]}
    return PilotFacts(**own, used_core_hours=used, wasted_core_hours=wasted)


def usage(pilot: Pilot) -> dict[str, object] | None:
    """For accounting, once it has run and ended. The factory may learn of either late, so its own word counts."""
    if not (pilot.started and pilot.ended):
        return None
    start = min(pilot.started, pilot.reported - pilot.age) if pilot.reported else pilot.started
    if pilot.farewell and pilot.reported:
        end = pilot.reported
        start = end - pilot.age if pilot.age else start
    else:
        end = min(pilot.ended, (pilot.reported or start) + _LONGEST_SILENCE)
    wall, cores = max(end - start, 0), pilot.cpus or 1
    validating = pilot.validating or (pilot.joined or end) - start
    kind, options = json.loads(pilot.site)
    return {
        "kuntur": "pilot",
        "tag": pilot.id,
        "handle": pilot.handle,
        "backend": kind,
        "remote": kind not in _NEARBY or bool(options.get("ssh")),
        "entry": pilot.entry,
        "vo": pilot.served or pilot.vo,
        "account": pilot.account,
        "node": pilot.host,
        "cores": cores,
        "start": round(start),
        "end": round(start + wall),
        "wall": round(wall),
        "cpu": round(pilot.cpu_seconds) if pilot.age else None,
        "validating": round(cores * min(validating, wall)),
        "working": round(min(pilot.core_seconds, cores * wall)),
        "draining": round(min(pilot.draining, cores * wall)),
    }
