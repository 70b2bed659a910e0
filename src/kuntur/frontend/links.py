"""A frontend's links to its factories."""

import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

from kuntur.condor.links import Far, Link, Near
from kuntur.core.errors import BadInputError
from kuntur.core.messages import Offer, Pilots, Request
from kuntur.core.spelling import unknown
from kuntur.core.waiting import wait_until
from kuntur.frontend.config import DEFAULT_GROUP, FrontendConfig
from kuntur.frontend.factories import Copies, by_entry, merged
from kuntur.frontend.premises import FrontendPremises

OWN = ""  # the name of the factory in the same instance
_PATIENCE = 10


class Links:
    def __init__(
        self,
        config: FrontendConfig,
        premises: FrontendPremises,
        on_news: Callable[[], None] = lambda: None,
        config_file: Path | None = None,
    ) -> None:
        self._far = {
            name: Far(Offer, Request, link.collector, premises.link_config(name), on_news)
            for name, link in config.factories.items()
        }
        self.by_name: dict[str, Link[Offer, Request]] = dict(self._far)
        if premises.has_factory:
            self.by_name[OWN] = Near(Offer, Request, config_file)
        self._read: dict[str, Mapping[str, Offer]] = {}
        self.entries: dict[str, Copies] = {}
        self._offers: list[Offer] = []

    def await_answers(self) -> "Links":
        for link in self._far.values():
            link.answered.wait(_PATIENCE)
        return self

    def offers(self) -> list[Offer]:
        """The same list, as long as nothing changes."""
        read = {name: link.read() for name, link in self.by_name.items()}
        if read != self._read:
            self._read, self.entries = read, by_entry(read)
            self._offers = [merged(copies) for copies in self.entries.values()]
        return self._offers

    def copies_of(self, entry: str) -> Copies:
        self.offers()
        if entry not in self.entries:
            raise BadInputError("; ".join([unknown("entry", entry, self.entries), *self.troubles()]))
        return self.entries[entry]

    def far_pilots(self) -> list[Pilots]:
        return [
            each for link in self._far.values() for offer in link.read().values() for each in offer.pilots
        ]

    def flush(self) -> None:
        for link in self._far.values():
            link.flush()

    def recall(self, config: FrontendConfig, instance: str) -> list[str]:
        """Have other hosts' factories cancel the queued pilots. Returns what stands in the way."""
        name, life = f"{config.vo}@{instance}", f"{instance}-{time.time_ns()}"
        # As a standby that comes last, so that another frontend of the VO keeps its pilots.
        presence = Request(config.vo, DEFAULT_GROUP, "", 0, 0, frontend=f"~{life}", standby=True)

        def queued(link: Far[Offer, Request]) -> list[Request]:
            offers = [offer for offer in link.read().values() if set(offer.frontends) <= {instance}]
            return [
                replace(presence, entry=o.name, group=p.group, keep_queued=0)
                for o in offers
                for p in o.pilots
                if p.queued
            ]

        def is_done() -> bool:
            left = {link: queued(link) for link in self._far.values()}
            for link, requests in left.items():
                link.post({name: presence} | {f"{r.entry}@{r.group}@{name}": r for r in requests}, _PATIENCE)
            return not any(left.values())

        wait_until(is_done, 3 * _PATIENCE)
        self.flush()
        return [
            *self.troubles(),
            *(f"{each.entry}: still queued" for link in self._far.values() for each in queued(link)),
        ]

    def troubles(self) -> list[str]:
        return [f"the factory {name}: {link.trouble}" for name, link in self._far.items() if link.trouble]
