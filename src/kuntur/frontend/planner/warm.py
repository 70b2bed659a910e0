"""The pilots that a group keeps even with no jobs."""

from kuntur.frontend.planner.lanes import Lane
from kuntur.frontend.planner.limits import Limits
from kuntur.frontend.planner.team import Team


def keep_warm(team: Team, minimum: int, now: float, limits: Limits) -> None:
    """Running pilots count first, then queued ones; new ones go to the best entry, sparing GPUs."""
    if not minimum:
        return
    lanes = sorted((x for x in team.ranked if not x.offer.down), key=lambda lane: lane.offer.size.gpus > 0)
    # The oldest pilots are the ones that were started as warm, since the others leave when idle.
    for lane in sorted(lanes, key=lambda lane: _first_start(lane, now)):
        retiring = sum(slot.accepts_until <= now for slot in lane.slots)
        lane.warm = min(minimum, max(0, lane.pilots.running - retiring))
        minimum -= lane.warm
    # A late pilot may never start, so it stands in for a warm one only where no prompt entry has room.
    short = minimum
    for late in False, True:
        peers = [lane for lane in lanes if lane.outlook.late == late]
        planned = {lane: max(lane.queued, lane.to_queue) for lane in peers}
        queued = dict.fromkeys(peers, 0)
        for lane in peers:
            queued[lane] = min(short, planned[lane])
            short -= queued[lane]
        for lane in peers:
            new = min(short, limits.room(lane))
            limits.spend(lane, new)
            short -= new
            _hold(lane, queued[lane] + new)
            if late and minimum and lane.queued and not lane.to_queue:
                _hold(lane, 1)


def _first_start(lane: Lane, now: float) -> float:
    starts = (slot.runs_until - lane.offer.runs_for for slot in lane.slots if now < slot.accepts_until)
    return min(starts, default=now)


def _hold(lane: Lane, pilots: int) -> None:
    lane.warm += pilots
    if pilots > lane.to_queue:
        lane.bins.opened = lane.starting + pilots
