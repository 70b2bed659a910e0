"""Which waiting jobs can run at which entries."""

from functools import cached_property

import numpy as np

from kuntur.frontend.config import FrontendConfig
from kuntur.frontend.matching.clauses import Agreement, clauses, judged
from kuntur.frontend.matching.entries import Entries
from kuntur.frontend.matching.live import live_slots
from kuntur.frontend.matching.logic import COULD_BE_TRUE, could_hold, holds
from kuntur.frontend.matching.needs import REQUESTS, needs
from kuntur.frontend.matching.reasons import Reasons
from kuntur.frontend.matching.rules import groups_of, rule_texts
from kuntur.frontend.matching.screen import flaws
from kuntur.frontend.matching.table import Indices, Mask, Table
from kuntur.frontend.model import Snapshot


class Matches:
    """Arrays over the snapshot's n shapes and e offers."""

    def __init__(self, snapshot: Snapshot, config: FrontendConfig) -> None:
        self._snapshot = snapshot
        self._config = config
        self._entries = entries = Entries(snapshot.offers, snapshot.learned)
        ads = [shape.ad for shape in snapshot.shapes]
        jobs = Table.of(ads)
        texts = [
            "MY.Requirements",
            *(request.text for request in REQUESTS),
            *dict.fromkeys(rule_texts(config)),
        ]

        self.broken = {row: f"its {flaw}" for row, flaw in flaws(texts, jobs, entries.slots).items()}
        """Shapes with a malformed, cyclic or huge expression or an absurd request, and what is wrong."""
        if self.broken:
            jobs = Table.of([{} if row in self.broken else ad for row, ad in enumerate(ads)])
        self._table = jobs
        amounts, absurd = needs(jobs, entries.slots, snapshot.now)
        self.broken |= {row: f"its {cause}" for row, cause in absurd.items()}

        self.jobs = np.array([shape.jobs for shape in snapshot.shapes], np.int64)
        self.need = amounts[:, :4].copy()
        """n by 4: cores, memory in MB, disk in MB and GPUs."""
        self.runtime = amounts[:, 4].copy()
        """MaxRuntime, or 0."""
        self.group = groups_of(jobs, config, snapshot.now)
        """An index into `config.all_groups`; -1 for no group, and for a broken shape."""
        self.group[list(self.broken)] = -1
        self.disk = np.zeros(len(snapshot.offers), np.int64)
        """By entry, a pilot's disk in MB: the declared one, or less where past pilots found less."""
        np.maximum.at(self.disk, entries.entry, entries.capacity[:, 2])
        self._amounts = amounts

        self._verdicts = [
            judged(c, jobs, entries.slots, snapshot.now) for c in clauses(jobs, self.group, config)
        ]
        for verdict in self._verdicts:
            for row in verdict.too_slow().tolist():
                self.broken[row] = f"{verdict.clause.text[:200]} takes too long to evaluate"
                self.group[row] = -1

        self.fits = self._accepted(hopefully=False)
        """n by e: the rules, Requirements, size and run time all accept a fresh pilot."""
        self.maybe: Mask = np.broadcast_to(False, self.fits.shape)
        """n by e: it does not fit as far as is known, but a first pilot there may show that it does."""
        if any((verdict.grid.outcomes & COULD_BE_TRUE).any() for verdict in self._verdicts):
            self.maybe = self._accepted(hopefully=True)
            self.maybe ^= self.fits

    def _accepted(self, hopefully: bool) -> Mask:
        agreement = Agreement(self.group >= 0, self._entries.slots.length)
        for asked, capacity in zip(self._amounts.T, self._entries.capacity.T, strict=True):
            if len(capacity) and asked.max(initial=0) > capacity.min():
                steps = np.unique(capacity)
                enough = np.arange(len(steps) + 1)[:, None] <= np.arange(len(steps))
                agreement.require(enough, np.searchsorted(steps, asked), np.searchsorted(steps, capacity))
        for clause, grid in self._verdicts:
            accepted = could_hold(grid.outcomes) if hopefully else holds(grid.outcomes)
            agreement.require(accepted, grid.job_class, grid.slot_class, clause.rows)
        return self._entries.any_of_each(agreement.mask())

    def slots(self) -> tuple[Mask, Indices]:
        """n by k: whether a kind of live slot takes the job, given room and time; and each slot's kind."""
        usable = self.group >= 0
        applicable = [c._replace(rows=c.rows[usable[c.rows]]) for c, _ in self._verdicts]
        names = list(self._config.all_groups)
        return live_slots(
            self._snapshot.slots, names, self._table, self.group, applicable, self._snapshot.now
        )

    def reason(self, shape: int) -> str:
        """Why no entry can run the shape. Empty if one can."""
        return self._unfit(shape) or self._reasons.everywhere(shape)

    def reason_at(self, shape: int, offer: int) -> str:
        """Why one entry cannot run the shape. Empty if it can."""
        return self._unfit(shape) or self._reasons.at(shape, offer)

    def _unfit(self, shape: int) -> str:
        if shape in self.broken:
            return f"cannot be matched: {self.broken[shape]}"
        if self.group[shape] < 0:
            return f"belongs to no group: it meets the query of none of {', '.join(self._config.all_groups)}"
        return ""

    @cached_property
    def _reasons(self) -> Reasons:
        return Reasons(self._table, self._amounts, self._entries, self._verdicts)


def match(snapshot: Snapshot, config: FrontendConfig) -> Matches:
    """Downtimes, health and limits play no part. Expressions see `snapshot.now` as the time."""
    return Matches(snapshot, config)
