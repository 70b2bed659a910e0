"""The pilots that must go, whatever their frontend asks."""

from kuntur.batch.backend import Cancel
from kuntur.batch.kinds import same_site
from kuntur.core.messages import TEST_GROUP
from kuntur.core.units import format_duration
from kuntur.factory.config import Entry
from kuntur.factory.desk import Desk
from kuntur.factory.records import Phase, Pilot


def dismissal(
    pilot: Pilot, entry: Entry | None, site: str, desk: Desk | None, now: float
) -> tuple[Cancel, str] | None:
    """How, and why. `site` is where its entry leads now."""
    if desk and pilot.group == TEST_GROUP and not any(pilot.id == f"{each.test}.0" for each in desk.tests):
        return Cancel.GENTLY, "its test is over"
    if (
        desk
        and (request := desk.requests.get((pilot.entry, pilot.group)))
        and pilot.submitted < request.revoked
    ):
        return Cancel.GENTLY, "its entry's tokens were revoked"
    if entry and pilot.held_since and now > pilot.held_since + entry.held_timeout:
        return Cancel.BY_FORCE, f"it was held for {format_duration(entry.held_timeout)}: {pilot.reason}"
    if pilot.phase == Phase.RUNNING:
        if entry and pilot.walltime and now > (pilot.started or now) + pilot.walltime + entry.overdue_after:
            return Cancel.BY_FORCE, f"it still ran {format_duration(entry.overdue_after)} after its wall time"
        return None
    if pilot.failed:
        return Cancel.IF_QUEUED, pilot.farewell
    if not entry or not desk or pilot.entry not in desk.entries or not same_site(site, pilot.site):
        return Cancel.IF_QUEUED, "its entry is gone, leads elsewhere, or is no longer open to its VO"
    if now > pilot.submitted + entry.queue_timeout:
        return Cancel.IF_QUEUED, f"it waited for over {format_duration(entry.queue_timeout)}"
    downtime = entry.downtime(now)
    return (Cancel.IF_QUEUED, downtime) if downtime and pilot.group != TEST_GROUP else None
