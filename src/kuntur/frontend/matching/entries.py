"""The entries, as the table of slots that their pilots may offer."""

from collections.abc import Mapping, Sequence

import numpy as np

from kuntur.condor.ads import Ad
from kuntur.core.messages import Offer
from kuntur.frontend.matching.offered import only_a_pilot_can_tell, possible_slots
from kuntur.frontend.matching.slot_table import slot_table
from kuntur.frontend.matching.table import Mask


class Entries:
    """Each entry has one row, or a few consecutive ones where past pilots have been seen."""

    def __init__(self, offers: Sequence[Offer], learned: Mapping[str, Sequence[Ad]]) -> None:
        self.offers = offers
        rows = [
            (index, slot, disk)
            for index, offer in enumerate(offers)
            for slot, disk in possible_slots(offer, learned.get(offer.name, ()))
        ]
        self.ads = [slot for _, slot, _ in rows]
        self.entry = np.array([index for index, _, _ in rows], np.intp)
        self.first_row = np.searchsorted(self.entry, np.arange(len(offers)))
        # In the order of REQUESTS. A pilot has been running for a moment before its first job starts.
        self.capacity = np.array(
            [
                (offer.size.cpus, offer.size.memory, disk, offer.size.gpus, offer.runs_for - 1)
                for index, _, disk in rows
                for offer in [offers[index]]
            ],
            np.int64,
        ).reshape(-1, 5)
        unseen = np.array([not learned.get(offer.name) for offer in offers], np.bool_)[self.entry]
        declared_for_gpus = [
            {name.lower() for name in offer.attrs} if offer.size.gpus else set() for offer in offers
        ]

        def unknown(name: str) -> Mask:
            described = np.array([f"gpus_{name}" in names for names in declared_for_gpus], np.bool_)
            return unseen & ~described[self.entry] & only_a_pilot_can_tell(name)

        self.slots = slot_table(self.ads, unknown)

    def any_of_each(self, by_row: Mask) -> Mask:
        """From jobs by rows to jobs by entries."""
        if len(self.entry) == len(self.offers):
            return by_row
        by_entry = by_row.take(self.first_row, axis=1)
        counts = np.bincount(self.entry)
        for step in range(1, counts.max()):
            by_entry |= by_row.take(self.first_row + np.minimum(step, counts - 1), axis=1)
        return by_entry
