"""Permanent workers: the waiting jobs that need no pilot for their sake, and why a job is on none of them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kuntur.condor.ads import Ad, Expr, whole
from kuntur.condor.expr import checked, literal
from kuntur.condor.expr_syntax import conjuncts
from kuntur.condor.tools import Tools
from kuntur.core.units import format_size, plural
from kuntur.frontend.matching.grid import grid
from kuntur.frontend.matching.logic import holds
from kuntur.frontend.matching.needs import REQUESTS, needs
from kuntur.frontend.matching.screen import flaws
from kuntur.frontend.matching.slot_table import slot_table
from kuntur.frontend.matching.table import Mask, Table
from kuntur.frontend.model import Shape, Slot
from kuntur.frontend.slots import WORKERS

# A job that a free worker has not taken by then is kept off it by something that we cannot see.
_COUNTED_FOR = 120
_RESOURCES = ("Cpus", "Memory", "Disk", "GPUs")
_JOBS_TEXTS = ["MY.Requirements", *(request.text for request in REQUESTS)]
_NO_OPT_IN = (
    "only cloud nodes could run it. They take a job with `+WantExternalCloud = true`; "
    "one with a Kerberos credential also needs `+WantCredentialInCloud = true`"
)


class Prospect(NamedTuple):
    can_run: bool
    is_free: bool
    reason: str


def worker_ads(tools: Tools, constraint: str = "true") -> list[Ad]:
    return tools.ads("condor_status", constraint=f"{WORKERS} && DynamicSlot =!= true && ({constraint})")


def _emptied(worker: Ad) -> Ad:
    return {**worker, **{name: worker.get(f"TotalSlot{name}", worker.get(name, 0)) for name in _RESOURCES}}


def _amounts(worker: Ad) -> list[int]:
    return [whole(worker.get(name)) // (1024 if name == "Disk" else 1) for name in _RESOURCES]


def _holds(text: str, mine: Table, others: Table, now: float) -> Mask:
    """`mine` by `others`. An ad that is unfit to evaluate agrees to nothing."""
    result = np.zeros((mine.length, others.length), np.bool_)
    sound = np.delete(np.arange(mine.length), list(flaws([text], mine, others)))
    if len(sound):
        found = grid(text, mine.take(sound), others, now)
        result[sound] = holds(found.outcomes)[found.job_class][:, found.slot_class]
    return result


def left_for_pilots(shapes: list[Shape], rooms: Sequence[Slot], tools: Tools, now: float) -> list[Shape]:
    """Less the jobs that free workers are about to take."""
    young = [index for index, shape in enumerate(shapes) if now - (shape.since or now) < _COUNTED_FOR]
    free = {str(room.ad.get("Name")): room.free for room in rooms if room.free.cpus > 0}
    if not young or not free:
        return shapes
    ads = worker_ads(
        tools, f"member(Name, {{{', '.join(map(literal, free))}}})" if len(free) < 500 else "true"
    )
    if not (ads := [ad for ad in ads if ad.get("Name") in free]):
        return shapes
    workers = slot_table([_emptied(ad) for ad in ads])
    unfit = flaws(_JOBS_TEXTS, Table.of([shapes[index].ad for index in young]), workers)
    young = [index for row, index in enumerate(young) if row not in unfit]
    jobs = Table.of([shapes[index].ad for index in young])
    agreed = _holds("MY.Requirements", jobs, workers, now) & _holds("MY.Start", workers, jobs, now).T
    asked, absurd = needs(jobs, workers, now)
    sizes = [free[str(ad["Name"])] for ad in ads]
    room = np.array([(size.cpus, size.memory, size.disk, size.gpus) for size in sizes], np.int64)
    left = [shape.jobs for shape in shapes]
    for row in (row for row in np.flatnonzero(agreed.any(axis=1)).tolist() if row not in absurd):
        need = asked[row, :4]
        where = np.flatnonzero(agreed[row] & (room[:, 0] >= need[0]))
        fit = (room[where][:, need > 0] // need[need > 0]).min(axis=1)
        taken = np.diff(np.minimum(fit.cumsum(), left[young[row]]), prepend=0)
        room[where] -= np.outer(taken, need)
        left[young[row]] -= int(taken.sum())
    return [shape._replace(jobs=count) for shape, count in zip(shapes, left, strict=True) if count]


def prospect(job: Ad, ads: Sequence[Ad], now: float) -> Prospect:
    """For a job's whole ad, among the workers' whole ads."""
    jobs, workers = Table.of([job]), slot_table([_emptied(ad) for ad in ads])
    if unfit := flaws(_JOBS_TEXTS, jobs, workers):
        return Prospect(False, False, f"its {unfit[0]}")
    need = needs(jobs, workers, now)[0][0, :4]
    sizes = np.array([_amounts(_emptied(ad)) for ad in ads])
    able = (sizes >= need).all(axis=1)
    if not able.any():
        largest = _size(max(sizes.tolist()), need.tolist())
        return Prospect(
            False,
            False,
            f"it asks for {_size(need.tolist(), need.tolist())}; the largest worker has {largest}",
        )
    requirements = job.get("Requirements")
    for clause in conjuncts(
        checked(requirements.text if isinstance(requirements, Expr) else literal(requirements))
    ):
        able &= _holds(clause, jobs, workers, now)[0]
        if not able.any():
            return Prospect(
                False, False, f"no worker that is large enough meets its Requirements: {clause[:200]}"
            )
    willing = able & _holds("MY.Start", workers, jobs, now)[:, 0]
    if not willing.any():
        if all(ads[index].get("XBatch") is True for index in np.flatnonzero(able).tolist()):
            return Prospect(False, False, _NO_OPT_IN)
        example = ads[int(able.argmax())]  # its START may change, as while it drains
        return Prospect(
            True, False, f"the START of {example['Name']} refuses it: {literal(example.get('Start'))[:300]}"
        )
    for ad in (ads[index] for index in np.flatnonzero(willing).tolist()):
        if ad.get("State") == "Unclaimed" and not ad.get("Draining") and (_amounts(ad) >= need).all():
            last = str(job.get("LastRejMatchReason", "")).strip()
            refusal = "" if last in ("", "no match found") else f". HTCondor last turned it down with: {last}"
            return Prospect(True, True, f"the worker {ad['Name']} has room for it{refusal}")
    return Prospect(
        True, False, f"{plural(int(willing.sum()), 'worker')} could run it, but none has room now"
    )


def _size(amounts: Sequence[int], need: Sequence[int]) -> str:
    cpus, memory, disk, gpus = amounts
    parts = [plural(cpus, "core"), f"{format_size(memory)} of memory", f"{format_size(disk)} of disk"]
    return ", ".join(parts + [plural(gpus, "GPU")] * bool(need[3]))
