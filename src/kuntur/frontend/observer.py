"""Taking a snapshot of the live pool, for the service and for the commands that explain it."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from kuntur.core.messages import Offer
from kuntur.frontend.config import FrontendConfig
from kuntur.frontend.demand import Demand
from kuntur.frontend.history_file import load_history, save_history
from kuntur.frontend.learning import Lessons
from kuntur.frontend.matching import slot_attributes
from kuntur.frontend.model import STEP, Plan, Snapshot
from kuntur.frontend.premises import FrontendPremises
from kuntur.frontend.promises import with_promises
from kuntur.frontend.slots import query_slots
from kuntur.frontend.workers import left_for_pilots


class Observer:
    def __init__(
        self,
        config: FrontendConfig,
        premises: FrontendPremises,
        on_late_answer: Callable[[], None] = lambda: None,
    ) -> None:
        self._config = config
        self._tools = premises.tools
        self._demand = Demand(config, premises, on_late_answer)
        self._lessons = Lessons(premises.store)
        self._history_file = premises.folder / "history.json"
        self._history = load_history(self._history_file)
        self._save_at = 0.0
        self._slot_attributes = slot_attributes(config, [])
        self._seen: set[str] = set()

    def snapshot(self, offers: Sequence[Offer], patience: float, *, learn: bool = False) -> Snapshot:
        # Offers, then slots, then jobs: a job that starts meanwhile is never counted as waiting for a full slot.
        slots, workers = query_slots(self._tools, self._config, self._slot_attributes)
        shapes, unknown = self._demand.gather(patience)
        known, self._slot_attributes = self._slot_attributes, slot_attributes(self._config, shapes)
        if slots and not set(self._slot_attributes) <= set(known):
            fuller = {
                slot.pilot: slot.ad
                for slot in query_slots(self._tools, self._config, self._slot_attributes)[0]
            }
            slots = [slot._replace(ad={**fuller.get(slot.pilot, {}), **slot.ad}) for slot in slots]
        now = time.time()
        shapes = left_for_pilots(shapes, workers, self._tools, now)
        if learn:
            self._lessons.learn(self._tools, offers, slots, now)
        young = {pilot for offer in offers for pilots in offer.pilots for pilot in pilots.starting}
        self._seen = (self._seen | {slot.pilot for slot in slots}) & young
        offers = [self._less_the_seen(offer) for offer in offers]
        learned = self._lessons.about(offers, now)
        offers = [with_promises(offer, self._config, learned.get(offer.name, ())) for offer in offers]
        return Snapshot(now, offers, shapes, slots, learned, unknown, self._history.trends(now))

    def remember(self, now: float, decided: Plan) -> None:
        self._history.note(now, decided.loads)
        if time.monotonic() >= self._save_at:
            self._save_at = time.monotonic() + STEP
            save_history(self._history_file, self._history)

    def _less_the_seen(self, offer: Offer) -> Offer:
        if not any(pilots.starting for pilots in offer.pilots):
            return offer
        unseen = (
            replace(p, starting=tuple(each for each in p.starting if each not in self._seen))
            for p in offer.pilots
        )
        return replace(offer, pilots=tuple(unseen))
