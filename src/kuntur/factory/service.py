"""The factory's service: publish the entries, and keep as many pilots as the requests ask for."""

import contextlib
import logging
import math
import secrets
import shutil
import time
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from kuntur.auth.expiry import span_of
from kuntur.auth.sealing import SealKey
from kuntur.batch.backend import Cancel
from kuntur.condor.links import Far, Link, Near
from kuntur.core.errors import KunturError
from kuntur.core.messages import TEST_GROUP, Offer, Request
from kuntur.core.service import Alarm
from kuntur.core.units import plural
from kuntur.factory.answers import Answers
from kuntur.factory.config import FactoryConfig
from kuntur.factory.deadlines import dismissal
from kuntur.factory.desk import Desk
from kuntur.factory.fleet import Fleet
from kuntur.factory.launch import Launcher
from kuntur.factory.obey import Order, obey
from kuntur.factory.premises import FactoryPremises
from kuntur.factory.records import Phase, Pilot, record_name
from kuntur.factory.vault import Vault
from kuntur.factory.wanted import Wanted
from kuntur.pilot.report import report_key

log = logging.getLogger(__name__)

_PACE = 0.25
_OFFER_LIFETIME = 60
_REVIEW_INTERVAL = 5
_SLICE = 0.2  # of a cycle, for one VO's credentials, and again for its pilots
_LARGEST_BATCH = 500  # Slurm's arrays hold 1,001 by default


class Factory:
    def __init__(
        self, config: FactoryConfig, premises: FactoryPremises, condor_bundle: Path, alarm: Alarm
    ) -> None:
        self._config, self._premises, self._alarm = config, premises, alarm
        self._lock = premises.lock()
        self._lock.acquire()
        self._fleet = Fleet(premises, alarm)
        self._ledger = self._fleet.ledger
        self._ledger.forgive()
        self._key = SealKey(premises.folder / "seal.key")
        self._launcher = Launcher(premises.url, self._fleet.shelf, condor_bundle, config)
        self._fleet.shelf.put_file(condor_bundle)
        self._wanted = Wanted(self._fleet.shelf.folder, premises.uploads)
        self._fleet.listen()
        self._site_keys = {name: entry.site_key for name, entry in config.entries.items()}
        self._bare = {
            name: replace(
                entry.offer(name, 0), public_key=self._key.public, factory=premises.instance, url=premises.url
            )
            for name, entry in config.entries.items()
        }
        self._desks = {name: self._desk(name, alarm) for name in ("", *config.frontends)}
        self._turns = list(self._desks.values())
        self._next_at: dict[str, str] = {}  # by entry: the VO for which a place is kept
        self._served_at: dict[tuple[str, str], float] = {}  # by entry and VO
        self._answers = Answers(config, self._ledger, self._desks)
        self._review_at = self._prune_at = 0.0
        self._read_own_at = 0.0

    def _desk(self, name: str, alarm: Alarm) -> Desk:
        premises, account = self._premises, self._premises.account_of(name)
        link: Link[Request, Offer] = Near(Request, Offer)
        if name:
            link = Far(Request, Offer, premises.collector_of(name), premises.tools.config_file, alarm.ring)
        vault = Vault(premises.folder / "credentials" / f"@{name}", account, self._key)
        return Desk(name, self._config, link, account, vault, self._fleet)

    def cycle(self) -> float:
        started, now = time.monotonic(), time.time()
        self._fleet.catch_up(now, self._answers.to)
        for desk in self._desks.values():
            if (desk.name or started >= self._read_own_at) and desk.read():
                self._take_requests(desk)
            elif desk.lacks:
                self._look_for_files(desk)
            self._open_credentials(desk)
        if started >= self._read_own_at:
            self._read_own_at = started + _PACE * 0.8
        if started >= self._review_at:
            self._review_at = started + _REVIEW_INTERVAL
            self._review(now)
        for desk in list(self._turns):
            self._refresh_offers(now)
            if now >= desk.due and self._serve(desk, now):
                self._turns.sort(key=lambda each: each is desk)
        self._refresh_offers(now)
        for desk in self._desks.values():
            desk.link.post(desk.offers, _OFFER_LIFETIME)
        return max(_PACE, min(5 * (time.monotonic() - started), 2))

    def _take_requests(self, desk: Desk) -> None:
        desk.due = 0
        self._ledger.changed.update(each.entry for each in desk.tests)
        self._look_for_files(desk)

    def _open_credentials(self, desk: Desk) -> None:
        until = time.monotonic() + _SLICE
        while desk.unopened and time.monotonic() < until:
            with contextlib.suppress(KunturError, OSError):  # it is told when a pilot is to be sent
                desk.vault.take(desk.unopened.pop())

    def _look_for_files(self, desk: Desk) -> None:
        lacks = self._wanted.lacking(desk.name, [*desk.requests.values(), *desk.tests])
        self._ledger.changed.update(
            name for name in lacks.keys() | desk.lacks.keys() if lacks.get(name) != desk.lacks.get(name)
        )
        desk.lacks = lacks

    def _review(self, now: float) -> None:
        """What changes by the clock alone."""
        config = self._config
        if self._key.rotate_if_older(config.rotate_key_after):
            self._bare = {
                name: replace(offer, public_key=self._key.public) for name, offer in self._bare.items()
            }
            self._ledger.changed.update(config.entries)
        first = not self._desks[""].offers
        timed = (name for name, entry in config.entries.items() if first or entry.downtimes)
        self._ledger.changed.update(timed, self._ledger.entries_with_news())
        dismissed = defaultdict(list)
        for pilot in self._ledger.live():
            entry, site = config.entries.get(pilot.entry), self._site_keys.get(pilot.entry, "")
            if found := dismissal(pilot, entry, site, self._desks.get(pilot.served), now):
                dismissed[found[0]].append((pilot, found[1]))
        for how, pilots in dismissed.items():
            self._fleet.dismiss(pilots, how, now)
        for desk in self._desks.values():
            self._look_for_files(desk)
        if now >= self._prune_at:
            self._prune_at = now + min([3600, *(entry.keep_logs for entry in config.entries.values())])
            self._prune(now)

    def _prune(self, now: float) -> None:
        config, live = self._config, self._ledger.live()
        self._ledger.prune(now - config.keep_records)
        self._ledger.prune_logs(
            {name: now - entry.keep_logs for name, entry in config.entries.items()}, config.max_logs * 1024**2
        )
        oldest = min((pilot.submitted for pilot in live), default=now)
        self._fleet.shelf.prune(unused_for=now - oldest + 86400)
        for desk in self._desks.values():
            in_use = {(pilot.entry, pilot.group) for pilot in live if pilot.served == desk.name}
            desk.vault.keep_only(in_use | desk.requests.keys(), since=now - 3600)
        known = {f"@{name}" for name in (*self._desks, *(pilot.served for pilot in live))}
        for folder in (self._premises.folder / "credentials").glob("@*"):
            if folder.name not in known:
                shutil.rmtree(folder)

    def _refresh_offers(self, now: float) -> None:
        if changed := self._ledger.changed:
            self._ledger.changed = set()
            for entry in changed:
                self._choose_next(entry, now)
            for desk in self._desks.values():
                desk.refresh(changed, self._bare, self._next_at, now)

    def _choose_next(self, entry: str, now: float) -> None:
        """Of the VOs that want more there, the one that has fewest; and then the one that has waited longest."""
        self._next_at.pop(entry, None)
        if len(self._desks) > 1 and (keen := [d for d in self._desks.values() if d.wants_place(entry, now)]):
            self._next_at[entry] = min(
                keen, key=lambda desk: (len(desk.pilots(entry)), self._served_at.get((entry, desk.name), 0))
            ).name

    def _serve(self, desk: Desk, now: float) -> bool:
        """Whether it got pilots."""
        before = self._ledger.totals[desk.name]
        asked = {entry for entry, _ in desk.requests}
        offers = [offer for name, offer in desk.offers.items() if offer.pilots or name in asked]
        orders = obey(offers, list(desk.requests.values()), now)
        until = time.monotonic() + _SLICE
        for order in orders:
            if time.monotonic() < until:
                self._carry_out(desk, order, now)
            else:
                self._alarm.ring()
        if test := desk.next_test(now):
            self._submit(desk, replace(test, start="false"), 1, now, warm=True)
        retries = (offer.health.retry_at for offer in offers if offer.health.retry_at > now)
        desk.due = 0 if orders or desk.tests else min(retries, default=math.inf)
        return self._ledger.totals[desk.name] > before

    def _carry_out(self, desk: Desk, order: Order, now: float) -> None:
        request = order.request
        own = [pilot for pilot in desk.pilots(request.entry) if pilot.group == request.group]
        if order.cancel:
            # The newest go: the oldest are nearest the front of the queue.
            queued = sorted((p for p in own if p.phase != Phase.RUNNING), key=lambda p: (p.submitted, p.id))
            self._fleet.cancel(queued[-order.cancel :], Cancel.IF_QUEUED)
        lacking_warm = max(request.warm - sum(pilot.warm for pilot in own), 0)
        if count := int(min(order.submit, lacking_warm or order.submit, _LARGEST_BATCH, desk.room)):
            self._submit(desk, request, count, now, warm=lacking_warm > 0)

    def _submit(self, desk: Desk, request: Request, count: int, now: float, *, warm: bool) -> None:
        key = self._site_keys[request.entry]
        site = self._fleet.site(key, desk.account.name if desk.name else "")
        if not site.free or not set(request.payload.files).isdisjoint(desk.lacks.get(request.entry, ())):
            return
        entry, offer = self._config.entries[request.entry], desk.offers[request.entry]
        tag = request.test or secrets.token_hex(5)
        request = replace(request, vo=desk.name or request.vo)
        asked, request = request, replace(request, group=TEST_GROUP) if request.test else request
        first = Pilot(
            f"{tag}.0",
            request.entry,
            request.vo,
            request.group,
            key,
            now,
            warm,
            served=desk.name,
            account=site.account,
            cpus=offer.size.cpus,
            walltime=entry.pilot_walltime,
        )
        pilots = [replace(first, id=f"{tag}.{index}") for index in range(count)]
        try:
            if request.problem:
                raise KunturError(request.problem)
            desk.vault.take(request)
            credentials = desk.vault.for_site(request, offer.needs)
            token = desk.vault.pool_token(request.entry, request.group, math.inf)
            given = {"token": token, "report_key": report_key(self._fleet.report_secret, tag)}
            given |= {"token_ends": str(span.end)} if (span := span_of(token)) else {}
            batch = self._launcher.batch(tag, count, entry, offer, asked, given, warm=warm)
        except (KunturError, OSError, ValueError) as error:
            log.warning("%s: %s", record_name(request.entry, desk.name), error)
            self._ledger.submission_failed(pilots[0], pilots if request.test else [], str(error), now)
            return
        log.info(
            "%s: submitting %s for %s",
            record_name(request.entry, desk.name),
            plural(count, "pilot"),
            request.group,
        )
        self._served_at[request.entry, desk.name] = now
        site.submit(replace(batch, credentials=credentials), pilots)
