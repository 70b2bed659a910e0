"""The factory as one VO sees it: its own offers and pilots, and nobody else's."""

import logging
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace

from kuntur.condor.links import Link
from kuntur.core.accounts import Account
from kuntur.core.messages import TEST_GROUP, Offer, Pilots, Request, TestPilot
from kuntur.core.units import plural
from kuntur.factory.config import FactoryConfig, Served
from kuntur.factory.fleet import Fleet
from kuntur.factory.records import Phase, Pilot, record_name
from kuntur.factory.timeline import timeline
from kuntur.factory.vault import Vault

log = logging.getLogger(__name__)

_SLOT_DEADLINE = 30  # from joining, or the scripts' time limits, until a pilot's slot must have been seen
_MOST_GROUPS = 200
_MOST_TESTS, _MOST_TEST_PILOTS = 20, 3  # asked for, and live
_TEST_PAUSE = 1


class Desk:
    """`name` is the VO's under [factory.frontends], or "" for the frontend in the same instance."""

    def __init__(
        self,
        name: str,
        config: FactoryConfig,
        link: Link[Request, Offer],
        account: Account,
        vault: Vault,
        fleet: Fleet,
    ) -> None:
        self.name, self.link, self.account, self.vault = name, link, account, vault
        self._config, self._fleet, self._ledger = config, fleet, fleet.ledger
        self._served = config.frontends.get(name, Served())
        self.entries = {entry for entry in config.entries if self._served.may_use(entry)}
        self.offers: dict[str, Offer] = {}
        self.requests: dict[tuple[str, str], Request] = {}  # by entry and group
        self.tests: list[Request] = []
        self.unopened: list[Request] = []  # whose credentials the vault has yet to look at
        self._by_entry: dict[str, list[Request]] = {}
        self._tested_at = 0.0
        self._frontends: tuple[str, ...] = ()
        self.lacks: dict[str, tuple[str, ...]] = {}  # by entry
        self.due = 0.0  # when its requests must next be looked at
        self._read: Mapping[str, Request] | None = None
        self._room: float = math.inf

    def read(self) -> bool:
        """Whether its requests have changed. Of several frontends it obeys one, and a standby only if it is alone."""
        read = self.link.read()
        if read is self._read or not (read or self._read):
            return False
        self._read = read
        ranked = sorted((each.standby, each.frontend) for each in read.values() if not each.entry)
        present = [name for _, name in ranked]
        mine = [each for each in read.values() if each.entry in self.entries]
        self.tests = [each for each in mine if each.test][:_MOST_TESTS]
        self._obey([each for each in mine if [each.frontend] == present[:1] and not each.test])
        if self._frontends != (
            frontends := tuple(name.lstrip("~").partition("-")[0][:20] for name in present[:10])
        ):
            self._frontends = frontends
            self._ledger.changed.update(self.entries)
        return True

    def _obey(self, requests: list[Request]) -> None:
        groups = sorted({each.group for each in requests})
        if excess := set(groups[_MOST_GROUPS:]):
            log.warning(
                "%s has more than %s groups; ignoring %s and on", self.name, _MOST_GROUPS, min(excess)
            )
        before, self._by_entry = self._by_entry, {}
        self.requests = {(each.entry, each.group): each for each in requests if each.group not in excess}
        self.unopened = list(self.requests.values())
        for request in self.unopened:
            self._by_entry.setdefault(request.entry, []).append(request)
        names = before.keys() | self._by_entry.keys()
        self._ledger.changed.update(name for name in names if before.get(name) != self._by_entry.get(name))

    def next_test(self, now: float) -> Request | None:
        """A test goes beyond the entry's limits, so a VO has few at a time, and none if it may have no pilot."""
        untried = [each for each in self.tests if not self._ledger.find(f"{each.test}.0")]
        if untried and self.name:
            if now < self._tested_at + _TEST_PAUSE:
                return None
            self._tested_at = now
            busy = [p.entry for p in self._ledger.live() if (p.served, p.group) == (self.name, TEST_GROUP)]
            untried = [each for each in untried if len(busy) < _MOST_TEST_PILOTS and each.entry not in busy]
            if untried and 0 in self._served.limits:
                return replace(untried[0], problem="the factory allows this VO no pilots")
        return next(iter(untried), None)

    def wants_place(self, entry: str, now: float) -> bool:
        """Whether it would use a further place there, and may."""
        requests = [each for each in self._by_entry.get(entry, ()) if not each.problem]
        if not requests or not self.room or 0 in self._served.limits or entry in self.lacks:
            return False
        health = self._ledger.track_records[record_name(entry, self.name)].health
        own, served = self.pilots(entry), self._served
        queued = [pilot.group for pilot in own if pilot.phase != Phase.RUNNING]

        def asks(request: Request) -> bool:
            has = sum(pilot.group == request.group for pilot in own)
            return request.pressure > queued.count(request.group) and request.max_pilots > has

        return (
            not (health.probing or now < health.retry_at)
            and len(own) < (served.max_pilots_per_entry or math.inf)
            and len(queued) < (served.max_queued_per_entry or math.inf)
            and any(each.wants_turn or asks(each) for each in requests)
        )

    def pilots(self, entry: str) -> list[Pilot]:
        return [pilot for pilot in self._ledger.by_entry[entry].values() if pilot.served == self.name]

    @property
    def room(self) -> float:
        limit = self._served.max_pilots
        return math.inf if limit is None else max(limit - self._ledger.totals[self.name], 0)

    def refresh(
        self, changed: Iterable[str], bare: Mapping[str, Offer], turns: Mapping[str, str], now: float
    ) -> None:
        """`turns` says, by entry, for whom the next place is kept."""
        was, self._room = self._room, self.room
        names = self.entries.intersection(changed)
        if was != self._room:
            names |= {name for name in self.entries if min(was, self._room) < bare[name].max_pilots}
        for name in names:
            if (
                offer := self._offer(bare[name], turns.get(name, self.name) != self.name, now)
            ) != self.offers.get(name):
                self.offers[name], self.due = offer, 0

    def _offer(self, bare: Offer, place_is_kept: bool, now: float) -> Offer:
        name, served, ledger = bare.name, self._served, self._ledger
        by_group, others, others_queued = defaultdict(list), int(place_is_kept), int(place_is_kept)
        for pilot in ledger.by_entry[name].values():
            if pilot.served == self.name and pilot.group != TEST_GROUP:
                by_group[pilot.group].append(pilot)
            else:
                others, others_queued = others + 1, others_queued + (pilot.phase != Phase.RUNNING)
        record = ledger.track_records[record_name(name, self.name)]
        groups = by_group.keys() | {group for group, (count, _) in record.unused.items() if count}
        allows = "the factory allows this VO"
        most, limited_by = _tightest(
            (bare.max_pilots, ""),
            (
                served.max_pilots_per_entry,
                f"{allows} {plural(served.max_pilots_per_entry or 0, 'pilot')} at {name}",
            ),
            (
                sum(map(len, by_group.values())) + self._room,
                f"{allows} {plural(served.max_pilots or 0, 'pilot')} in all",
            ),
            (bare.max_pilots - others, f"other VOs' pilots take the rest of {name}"),
        )
        most_queued, queue_limited_by = _tightest(
            (bare.max_queued, ""),
            (served.max_queued_per_entry, f"{allows} {served.max_queued_per_entry} queued pilots at {name}"),
            (bare.max_queued - others_queued, f"other VOs' pilots fill the queue at {name}"),
        )
        tests = (ledger.find(f"{each.test}.0") for each in self.tests if each.entry == name)
        return replace(
            bare,
            max_pilots=most,
            max_queued=most_queued,
            limited_by=limited_by,
            queue_limited_by=queue_limited_by,
            crowded=bool(others or not self._room)
            and 0 not in (bare.max_pilots, bare.max_queued, *served.limits),
            down=self._config.entries[name].downtime(now),
            health=record.health,
            cut_short=ledger.cut_short(record_name(name, self.name), now),
            pilots=tuple(
                self._summary(name, group, by_group[group], record.unused.get(group, (0, 0)), now)
                for group in sorted(groups - {TEST_GROUP})
            ),
            frontends=self._frontends,
            lacks=self.lacks.get(name, ()),
            tests=tuple(_test(pilot) for pilot in tests if pilot and pilot.served == self.name),
        )

    def _summary(
        self, name: str, group: str, pilots: list[Pilot], unused: tuple[int, float], now: float
    ) -> Pilots:
        request = self.requests.get((name, group)) or Request("", group, name, 0, 0)
        preparation = self._config.entries[name].preparation(request.payload, self._config)
        running = [pilot for pilot in pilots if pilot.phase == Phase.RUNNING]
        queued = [pilot for pilot in pilots if pilot.phase != Phase.RUNNING]
        oldest = min(queued, key=lambda pilot: pilot.submitted, default=None)
        return Pilots(
            group,
            queued=len(queued),
            running=len(running),
            starting=tuple(
                pilot.id
                for pilot in running
                if not pilot.farewell
                and now < (pilot.joined or (pilot.started or now) + preparation) + _SLOT_DEADLINE
            ),
            oldest_queued=oldest.submitted if oldest else None,
            queue_note=self._fleet.site_of(oldest).trouble or oldest.reason if oldest else "",
            unused=unused[0],
            last_unused=unused[1],
            next_up=oldest.id if oldest else "",
        )


def _tightest(*limits: tuple[float | None, str]) -> tuple[int, str]:
    """Each with its reason. Among equals, the first."""
    limit, why = min(((limit, why) for limit, why in limits if limit is not None), key=lambda each: each[0])
    return max(int(limit), 0), why


def _test(pilot: Pilot) -> TestPilot:
    return TestPilot(
        pilot.id,
        tuple(text for _, text in timeline(pilot)),
        bool(pilot.joined),
        not pilot.live,
        pilot.log[-4000:],
    )
