"""Waiting jobs go first to the free room in running pilots, where they can really start."""

from collections import Counter, defaultdict

import numpy as np

from kuntur.frontend.matching import Matches
from kuntur.frontend.model import Snapshot
from kuntur.frontend.planner.bins import Bins
from kuntur.frontend.planner.team import Team


def sort_into_lanes(snapshot: Snapshot, teams: list[Team]) -> None:
    lanes = {(lane.offer.name, team.name): lane for team in teams for lane in team.lanes}
    for slot in snapshot.slots:
        if lane := lanes.get((slot.entry, slot.group)):
            lane.slots.append(slot)
            lane.busy += slot.busy
    for team in teams:
        plain = (lane for lane in team.lanes if lane.plain)
        team.busy_cores = sum(max(x.offer.size.cpus - slot.free.cpus, 0) for x in plain for slot in x.slots)


def fill_slots(snapshot: Snapshot, matches: Matches, teams: list[Team]) -> None:
    now, slots = snapshot.now, snapshot.slots
    free = [i for i, slot in enumerate(slots) if slot.free.cpus > 0 and now < slot.accepts_until]
    if not free or not any(len(team.shapes) for team in teams):
        return
    accepts, kinds = matches.slots()
    # Time left matters only as far as it lets one more job length in.
    lengths = np.unique(np.concatenate([[-1], *(team.demand.sizes.table[:, 4] for team in teams)]))
    time_left = np.array([slots[i].runs_until for i in free]) - now
    longest = lengths[np.maximum(lengths.searchsorted(time_left, "right") - 1, 0)]
    alike: defaultdict[tuple[str, str, int], list[tuple[int, int, int, int, int]]] = defaultdict(list)
    for i, kind, seconds in zip(free, kinds[free].tolist(), longest.tolist(), strict=True):
        _, entry, group, room, *_ = slots[i]
        alike[group, entry, kind].append((room.cpus, room.memory, room.disk, room.gpus, seconds))
    by_name = {team.name: team for team in teams}
    for (group, entry, kind), rooms in alike.items():
        if (team := by_name.get(group)) and len(team.shapes):
            bins = Bins(sorted((*room, count) for room, count in Counter(rooms).items()))
            team.rooms.append((entry, bins, accepts[:, kind][team.shapes]))
    for team in teams:
        team.demand.stage = "slot"
        team.into_rooms(team.demand)
