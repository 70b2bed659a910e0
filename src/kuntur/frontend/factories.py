"""Several factories as one. An entry that two of them offer under one name is one entry."""

import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from kuntur.core.messages import Offer, Pilots, Request

Copies = Mapping[str, Offer]  # of one entry, by factory


def by_entry(offers: Mapping[str, Mapping[str, Offer]]) -> dict[str, Copies]:
    """From each factory's offers. An entry's first copy is its home: the one that gets its new pilots."""
    found: defaultdict[str, dict[str, Offer]] = defaultdict(dict)
    for factory, its in offers.items():
        for offer in its.values():
            found[offer.name][factory] = offer
    return {
        name: dict(sorted(copies.items(), key=_rank)) if len(copies) > 1 else copies
        for name, copies in sorted(found.items())
    }


def _rank(copy: tuple[str, Offer]) -> tuple[bool, bool, bool, int, int]:
    """Those that work come first. Among equals the entries are spread over the factories, and stay put."""
    _, offer = copy
    spread = zlib.crc32(f"{offer.name} {offer.factory}".encode())
    failures = offer.health.failures
    return (
        bool(offer.down),
        not (offer.max_pilots and offer.max_queued),
        offer.health.probing,
        bool(failures),
        spread,
    )


def merged(copies: Copies) -> Offer:
    """Its limits are its home's, and the pilots of all count against them."""
    home, *others = copies.values()
    if not others:
        return home
    groups = defaultdict(list)
    for offer in copies.values():
        for pilots in offer.pilots:
            groups[pilots.group].append(pilots)
    cut_short = tuple(pilot for offer in copies.values() for pilot in offer.cut_short)
    return replace(home, pilots=tuple(map(_sum, groups.values())), cut_short=cut_short)


def _sum(parts: Sequence[Pilots]) -> Pilots:
    oldest = min(parts, key=lambda part: part.oldest_queued or float("inf"))
    return replace(
        oldest,
        queued=sum(part.queued for part in parts),
        running=sum(part.running for part in parts),
        starting=tuple(pilot for part in parts for pilot in part.starting),
        unused=max(part.unused for part in parts),
        last_unused=max(part.last_unused for part in parts),
    )


class Shares:
    """Each factory is asked for what is left once the others' pilots are counted."""

    def __init__(self, entries: Mapping[str, Copies]) -> None:
        self._entries = entries
        self._totals: Counter[tuple[str | None, str | None]] = Counter()  # by factory and group; None is all
        for copies in entries.values():
            for factory, offer in copies.items():
                for pilots in offer.pilots:
                    for key in (factory, pilots.group), (factory, None), (None, pilots.group), (None, None):
                        self._totals[key] += pilots.queued + pilots.running

    def of(self, request: Request, unheard: int = 0) -> Iterator[tuple[str, Offer, Request]]:
        """`unheard` pilots may be queued through a silent factory. One more goes to find out."""
        pressure = max(request.pressure - unheard, min(request.pressure, 1))
        copies = self._entries[request.entry]
        own = {
            factory: next(
                (each for each in offer.pilots if each.group == request.group), Pilots(request.group)
            )
            for factory, offer in copies.items()
        }
        keep = request.keep_queued
        # Where some must go, those that have waited longest stay.
        for factory in sorted(copies, key=lambda each: own[each].oldest_queued or float("inf")):
            is_home = factory == next(iter(copies))
            others = [pilots for each, pilots in own.items() if each != factory]
            queued, running = sum(each.queued for each in others), sum(each.running for each in others)
            if is_home or own[factory].queued or own[factory].running:
                share = replace(
                    request,
                    pressure=max(pressure - queued, 0) * is_home,
                    max_pilots=max(request.max_pilots - queued - running, 0),
                    keep_queued=keep,
                    wants_turn=request.wants_turn and is_home,
                    warm=max(request.warm - queued - running, 0) * is_home,
                    group_limit=self._left(request.group_limit, factory, request.group),
                    pool_limit=self._left(request.pool_limit, factory, None),
                )
                yield factory, copies[factory], share
            keep = keep and max(keep - own[factory].queued, 0)

    def _left(self, limit: int | None, factory: str, group: str | None) -> int | None:
        return limit and max(limit - self._totals[None, group] + self._totals[factory, group], 0)
