"""The factory as one VO sees it: its own offers and pilots, and nobody else's."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace

from kuntur.condor.links import Link
from kuntur.core.accounts import Account
from kuntur.core.messages import TEST_GROUP, Offer, Pilots, Request, TestPilot
from kuntur.factory.config import FactoryConfig, Served
from kuntur.factory.fleet import Fleet
from kuntur.factory.records import Phase, Pilot, record_name
from kuntur.factory.timeline import timeline
from kuntur.factory.vault import Vault

_SLOT_DEADLINE = (
    30  # from joining, or after the scripts' time limits, until a pilot's slot must have been seen
)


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
        sound = [
            replace(each, vo=self.name) if self.name else each for each in read.values() if each.is_sound
        ]
        present = [
            name for _, name in sorted((each.standby, each.frontend) for each in sound if not each.entry)
        ]
        leader = next(iter(present), None)
        mine = [each for each in sound if each.entry in self.entries]
        self.tests = [each for each in mine if each.test]
        self.requests = {
            (each.entry, each.group): each for each in mine if each.frontend == leader and not each.test
        }
        if self._frontends != (
            frontends := tuple(name.lstrip("~").partition("-")[0][:20] for name in present[:10])
        ):
            self._frontends = frontends
            self._ledger.changed.update(self.entries)
        return True

    def pilots(self, entry: str) -> list[Pilot]:
        return [pilot for pilot in self._ledger.by_entry[entry].values() if pilot.served == self.name]

    @property
    def room(self) -> float:
        limit = self._served.max_pilots
        return math.inf if limit is None else max(limit - self._ledger.totals[self.name], 0)

    def refresh(self, changed: Iterable[str], bare: Mapping[str, Offer], now: float) -> None:
        was, self._room = self._room, self.room
        names = self.entries.intersection(changed)
        if was != self._room:
            names |= {name for name in self.entries if min(was, self._room) < bare[name].max_pilots}
        for name in names:
            if (offer := self._offer(bare[name], now)) != self.offers.get(name):
                self.offers[name], self.due = offer, 0

    def _offer(self, bare: Offer, now: float) -> Offer:
        name, served, ledger = bare.name, self._served, self._ledger
        by_group, others, others_queued = defaultdict(list), 0, 0
        for pilot in ledger.by_entry[name].values():
            if pilot.served == self.name and pilot.group != TEST_GROUP:
                by_group[pilot.group].append(pilot)
            else:
                others, others_queued = others + 1, others_queued + (pilot.phase != Phase.RUNNING)
        record = ledger.track_records[record_name(name, self.name)]
        groups = by_group.keys() | {group for group, (count, _) in record.unused.items() if count}
        most = [
            bare.max_pilots - others,
            served.max_pilots_per_entry,
            sum(map(len, by_group.values())) + self._room,
        ]
        tests = (ledger.find(f"{each.test}.0") for each in self.tests if each.entry == name)
        return replace(
            bare,
            max_pilots=_least(most),
            max_queued=_least([bare.max_queued - others_queued, served.max_queued_per_entry]),
            crowded=bool(others and bare.max_pilots and bare.max_queued)
            or self._room == 0 < (served.max_pilots or 0),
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


def _least(limits: Iterable[float | None]) -> int:
    return max(int(min(limit for limit in limits if limit is not None)), 0)


def _test(pilot: Pilot) -> TestPilot:
    return TestPilot(
        pilot.id,
        tuple(text for _, text in timeline(pilot)),
        bool(pilot.joined),
        not pilot.live,
        pilot.log[-4000:],
    )
