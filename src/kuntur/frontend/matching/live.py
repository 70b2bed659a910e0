"""Which jobs the slots of running pilots would take, if they had the room and the time."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from kuntur.frontend.matching.clauses import Agreement, Clause, judged
from kuntur.frontend.matching.logic import holds
from kuntur.frontend.matching.needs import REQUESTS
from kuntur.frontend.matching.screen import flaws
from kuntur.frontend.matching.slot_table import slot_table
from kuntur.frontend.matching.table import PRESENT, Indices, Mask, Table, classes_of
from kuntur.frontend.model import Slot

# The clauses by which condor_submit asks for room. They would make a kind of nearly every slot.
_ROOM_CLAUSES = {
    f"target.{request.resource}>={scope}{request.attribute}".lower(): request.attribute.lower()
    for request in REQUESTS
    for scope in ("", "my.")
    if request.resource
}


def live_slots(
    slots: Sequence[Slot],
    group_names: Sequence[str],
    jobs: Table,
    groups: Indices,
    clauses: Iterable[Clause],
    now: float,
) -> tuple[Mask, Indices]:
    """Jobs by kinds of slot, and the kind of each slot. Slots that take the same jobs are of one kind."""
    if not slots:
        return np.zeros((jobs.length, 0), np.bool_), np.zeros(0, np.intp)
    table = slot_table([slot.ad for slot in slots])
    numbers = {name: index for index, name in enumerate(group_names)}
    slot_group = np.array([numbers.get(slot.group, len(numbers)) for slot in slots], np.intp)
    candidates = groups >= 0
    conditions = []
    kind = slot_group
    for clause in _beyond_room(clauses, jobs):
        # A live slot's expressions may close a cycle that no offered slot does.
        unfit = list(flaws([clause.text], jobs.take(clause.rows), table))
        candidates[clause.rows[unfit]] = False
        verdict = judged(clause._replace(rows=np.delete(clause.rows, unfit)), jobs, table, now)
        accepted = holds(verdict.grid.outcomes)
        if not accepted.all():
            conditions.append((accepted, verdict))
            alike, _ = classes_of(list(np.packbits(accepted, axis=0)), accepted.shape[1])
            kind, _ = classes_of([kind, alike[verdict.grid.slot_class]], len(slots))
    kind, examples = classes_of([kind], len(slots))
    agreement = Agreement(candidates, len(examples))
    agreement.require(np.eye(len(numbers), len(numbers) + 1, dtype=np.bool_), groups, slot_group[examples])
    for accepted, (clause, grid) in conditions:
        agreement.require(accepted, grid.job_class, grid.slot_class[examples], clause.rows)
    return agreement.mask(), kind


def _beyond_room(clauses: Iterable[Clause], jobs: Table) -> Iterator[Clause]:
    for clause in clauses:
        request = _ROOM_CLAUSES.get(clause.text.lower().replace(" ", ""))
        if request:  # still to be judged for a job that lacks the request, which makes it undefined
            clause = clause._replace(rows=clause.rows[jobs[request].codes[clause.rows] < PRESENT])
        if len(clause.rows):
            yield clause
