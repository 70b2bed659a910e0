"""The factory's service: offer the entries, read the requests, obey them."""

import logging
import secrets
import time
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from kuntur.auth.sealing import SealKey
from kuntur.batch.backend import Cancel
from kuntur.batch.kinds import same_site
from kuntur.condor.board import Board
from kuntur.core.errors import KunturError
from kuntur.core.messages import Offer, Pilots, Request
from kuntur.core.payload import Payload
from kuntur.core.service import Alarm
from kuntur.core.units import plural
from kuntur.factory.config import FactoryConfig
from kuntur.factory.fleet import Fleet
from kuntur.factory.launch import Launcher
from kuntur.factory.obey import Order, obey
from kuntur.factory.premises import FactoryPremises
from kuntur.factory.records import Phase, Pilot
from kuntur.pilot.report import report_key

log = logging.getLogger(__name__)

_PACE = 0.25
_OFFER_LIFETIME = 60
_REVIEW_INTERVAL = 5
_LARGEST_BATCH = 500  # Slurm's arrays hold 1,001 by default
_SLOT_DEADLINE = (
    30  # from joining, or after the scripts' time limits, until a pilot's slot must have been seen
)


class Factory:
    def __init__(
        self, config: FactoryConfig, premises: FactoryPremises, condor_bundle: Path, alarm: Alarm
    ) -> None:
        self._config = config
        self._lock = premises.lock()
        self._lock.acquire()
        self._fleet = Fleet(premises, alarm)
        self._fleet.listen()
        self._ledger = self._fleet.ledger
        self._ledger.forgive()
        self._seal_key = seal_key = SealKey(premises.folder / "seal.key")
        self._launcher = Launcher(premises.url, self._fleet.shelf, condor_bundle, config)
        self._fleet.shelf.put_file(condor_bundle)
        self._site_keys = {name: entry.site_key for name, entry in config.entries.items()}
        self._bare_offers = {
            name: replace(entry.offer(name, 0), public_key=seal_key.public)
            for name, entry in config.entries.items()
        }
        self._offers: dict[str, Offer] = {}
        self._offer_board = Board(Offer)
        self._request_board = Board(Request)
        self._review_at = self._prune_at = 0.0

    def cycle(self) -> float:
        started, now = time.monotonic(), time.time()
        self._fleet.catch_up(now)
        if started >= self._review_at:
            self._review_at = started + _REVIEW_INTERVAL
            self._review(now)
        self._refresh_offers(now)
        for order in obey(list(self._offers.values()), self._request_board.read(), now):
            self._carry_out(order, now)
        self._refresh_offers(now)
        self._offer_board.post(self._offers, _OFFER_LIFETIME)
        return max(_PACE, min(5 * (time.monotonic() - started), 2))

    def _review(self, now: float) -> None:
        """What changes by the clock alone."""
        self._ledger.changed.update(self._config.entries)
        overdue = [
            pilot
            for pilot in self._ledger.live()
            if pilot.phase == Phase.QUEUED and self._overdue(pilot, now)
        ]
        self._fleet.cancel(overdue, Cancel.IF_QUEUED)
        if now >= self._prune_at:
            self._prune_at = now + 3600
            self._ledger.prune(now - self._config.keep_records)
            oldest = min((pilot.submitted for pilot in self._ledger.live()), default=now)
            self._fleet.shelf.prune(unused_for=now - oldest + 86400)

    def _overdue(self, pilot: Pilot, now: float) -> bool:
        if (
            pilot.failed
            or pilot.entry not in self._site_keys
            or not same_site(self._site_keys[pilot.entry], pilot.site)
        ):
            return True  # it can never start, or its entry is gone or now leads elsewhere
        entry = self._config.entries[pilot.entry]
        return now > pilot.submitted + entry.queue_timeout or bool(entry.downtime(now))

    def _refresh_offers(self, now: float) -> None:
        for name in self._ledger.changed & self._bare_offers.keys():
            by_group = defaultdict(list)
            for pilot in self._ledger.by_entry[name].values():
                by_group[pilot.group].append(pilot)
            record = self._ledger.track_records[name]
            groups = sorted(by_group.keys() | {group for group, (count, _) in record.unused.items() if count})
            self._offers[name] = replace(
                self._bare_offers[name],
                down=self._config.entries[name].downtime(now),
                health=record.health,
                cut_short=self._ledger.cut_short(name, now),
                pilots=tuple(self._summary(name, group, by_group[group], now) for group in groups),
            )
        self._ledger.changed.clear()

    def _summary(self, name: str, group: str, pilots: list[Pilot], now: float) -> Pilots:
        entry = self._config.entries[name]
        preparation = entry.preparation(Payload())
        running = [pilot for pilot in pilots if pilot.phase == Phase.RUNNING]
        queued = [pilot for pilot in pilots if pilot.phase != Phase.RUNNING]
        oldest = min(queued, key=lambda pilot: pilot.submitted, default=None)
        unused, last_unused = self._ledger.track_records[name].unused.get(group, (0, 0))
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
            queue_note=self._fleet.site(oldest.site).trouble or oldest.reason if oldest else "",
            unused=unused,
            last_unused=last_unused,
        )

    def _carry_out(self, order: Order, now: float) -> None:
        request = order.request
        own = [
            pilot for pilot in self._ledger.by_entry[request.entry].values() if pilot.group == request.group
        ]
        if order.cancel:
            # The newest go: the oldest are nearest the front of the queue.
            queued = sorted((p for p in own if p.phase != Phase.RUNNING), key=lambda p: (p.submitted, p.id))
            self._fleet.cancel(queued[-order.cancel :], Cancel.IF_QUEUED)
        key = self._site_keys[request.entry]
        site = self._fleet.site(key)
        if not order.submit or not site.free:
            return
        lacking_warm = max(request.warm - sum(pilot.warm for pilot in own), 0)
        count = min(order.submit, lacking_warm or order.submit, _LARGEST_BATCH)
        entry, offer = self._config.entries[request.entry], self._offers[request.entry]
        try:
            if request.token_problem:
                raise KunturError(request.token_problem)
            tag = secrets.token_hex(5)
            given = {
                "token": self._seal_key.open(request.sealed_token),
                "report_key": report_key(self._fleet.report_secret, tag),
            }
            batch = self._launcher.batch(tag, count, entry, offer, request, given, warm=lacking_warm > 0)
        except (KunturError, OSError) as error:
            log.warning("%s: %s", request.entry, error)
            self._ledger.submission_failed(request.entry, [], str(error), now)
            return
        log.info("%s: submitting %s for %s", request.entry, plural(count, "pilot"), request.group)
        pilots = [
            Pilot(each, request.entry, request.vo, request.group, key, now, lacking_warm > 0)
            for each in batch.ids
        ]
        site.submit(batch, pilots)
