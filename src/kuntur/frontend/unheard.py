"""Pilots that a factory had queued when it fell silent. They may wait there still, so another must not double them."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from kuntur.frontend.factories import Copies

_KEPT_FOR = 86400


class _Left(NamedTuple):
    queued: dict[str, int]  # by group
    starting: set[str]  # the other factories' pilots that had started before
    until: float


def _starting(copies: Copies) -> set[str]:
    return {pilot for offer in copies.values() for pilots in offer.pilots for pilot in pilots.starting}


class Unheard:
    def __init__(self) -> None:
        self._entries: Mapping[str, Copies] = {}
        self._left: dict[tuple[str, str], _Left] = {}  # by entry and factory

    def queued(self, entries: Mapping[str, Copies], now: float) -> Counter[tuple[str, str]]:
        """By entry and group. They count until a later pilot starts there, for then the queue has passed them."""
        for name, copies in self._entries.items() if entries is not self._entries else ():
            for factory in copies.keys() - entries.get(name, copies).keys():
                queued = {pilots.group: pilots.queued for pilots in copies[factory].pilots}
                self._left[name, factory] = _Left(queued, _starting(entries[name]), now + _KEPT_FOR)
        self._entries, counts = entries, Counter[tuple[str, str]]()
        for (name, factory), left in list(self._left.items()):
            copies = entries.get(name, {})
            if factory in copies or now > left.until or _starting(copies) - left.starting:
                del self._left[name, factory]
            else:
                counts.update({(name, group): count for group, count in left.queued.items()})
        return counts
