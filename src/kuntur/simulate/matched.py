"""Matching, done once for a whole run: in the model neither a job's ad nor a slot's attributes ever change."""

import numpy as np

from kuntur.frontend.matching import Matches, match
from kuntur.frontend.model import Shape, Snapshot
from kuntur.frontend.planner.sizes import Ints, Mask
from kuntur.simulate.scenario import Scenario


class Matched:
    def __init__(self, scenario: Scenario) -> None:
        offers = [site.offer for site in scenario.sites]
        self.all = match(Snapshot(0, offers, [Shape(ad, 1) for ad in scenario.ads]), scenario.config)
        self.row = {id(ad): row for row, ad in enumerate(scenario.ads)}
        self.site = {offer.name: index for index, offer in enumerate(offers)}


class Excerpt(Matches):
    """The rows for one snapshot's shapes."""

    def __init__(self, matched: Matched, snapshot: Snapshot) -> None:
        self._all = whole = matched.all
        self._rows = rows = [matched.row[id(shape.ad)] for shape in snapshot.shapes]
        self._sites = [matched.site[slot.entry] for slot in snapshot.slots]
        self.jobs = np.array([shape.jobs for shape in snapshot.shapes], np.int64)
        self.need, self.runtime, self.group = whole.need[rows], whole.runtime[rows], whole.group[rows]
        self.fits, self.maybe, self.disk = whole.fits[rows], whole.maybe[rows], whole.disk

    def slots(self) -> tuple[Mask, Ints]:
        return self.fits, np.array(self._sites, np.int64)

    def reason(self, shape: int) -> str:
        return self._all.reason(self._rows[shape])

    def reason_at(self, shape: int, offer: int) -> str:
        return self._all.reason_at(self._rows[shape], offer)
