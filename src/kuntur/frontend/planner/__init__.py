"""Which pilots to ask for."""

import math

import numpy as np

from kuntur.frontend.config import FrontendConfig
from kuntur.frontend.matching import match
from kuntur.frontend.model import Decision, EntryPlan, Plan, Snapshot, Unmatched


def plan(snapshot: Snapshot, config: FrontendConfig) -> Plan:
    matches = match(snapshot, config)
    left = matches.jobs.copy()
    accepts, kind = matches.slots()

    def fill(room: list[int], shapes: list[int]) -> bool:
        free, used = np.array(room), False
        for i in shapes:
            need = matches.need[i]
            count = min([left[i], *(free[need > 0] // need[need > 0])])
            free, left[i], used = free - count * need, left[i] - count, used or count > 0
        return used

    for slot, k in zip(snapshot.slots, kind, strict=True):
        if snapshot.now < slot.accepts_until:
            able = accepts[:, k] & (snapshot.now + matches.runtime <= slot.runs_until)
            fill(
                [slot.free.cpus, slot.free.memory, slot.free.disk, slot.free.gpus],
                np.flatnonzero(able).tolist(),
            )
    decisions, entries = [], []
    for e, offer in enumerate(snapshot.offers):
        size = [offer.size.cpus, offer.size.memory, offer.size.disk, offer.size.gpus]
        mine = []
        for g, group in enumerate(config.all_groups):
            shapes = np.flatnonzero(matches.fits[:, e] & (matches.group == g)).tolist()
            have = [p for p in offer.pilots if p.group == group]
            queued, running = sum(p.queued for p in have), sum(p.running for p in have)
            starting = sum(len(p.starting) for p in have)
            needed = 0
            while not offer.down and needed < offer.max_pilots - running + starting and fill(size, shapes):
                needed += 1
            coming = max(0, needed - starting)
            wanted = max(0, coming - queued)
            keep = None if snapshot.unknown else coming
            reason = offer.down or f"{math.ceil(needed)} pilots would start the waiting jobs"
            pressure = min(coming, offer.max_queued)
            mine.append(Decision(offer.name, group, wanted, pressure, running + coming, keep, 0, reason))
        decisions += mine
        entries.append(
            EntryPlan(offer.name, sum(d.wanted for d in mine), sum(d.pressure for d in mine), mine[0].reason)
        )
    stuck = np.flatnonzero(~(matches.fits | matches.maybe).any(axis=1)).tolist()
    unmatched = [
        Unmatched(int(matches.jobs[i]), matches.reason(i), snapshot.shapes[i].example) for i in stuck
    ]
    return Plan(entries, decisions, unmatched)
