"""A pilot's life, step by step, and what became of its core-hours."""

from kuntur.factory.records import Pilot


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
