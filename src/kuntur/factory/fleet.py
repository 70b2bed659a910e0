"""The factory's pilots: the ledger, kept true by the batch systems' answers and the pilots' own reports."""

import secrets
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from kuntur.batch.backend import Cancel, Place
from kuntur.core.accounts import Account, account_exists
from kuntur.core.files import write_atomically
from kuntur.core.service import Alarm
from kuntur.factory.inbox import Inbox
from kuntur.factory.ledger import Ledger
from kuntur.factory.premises import FactoryPremises
from kuntur.factory.records import Pilot, Report, after_report
from kuntur.factory.shelf import Shelf
from kuntur.factory.site import LOST_AND_FOUND, Site

_TIME_TO_LEAVE = 30
_FORCE_INTERVAL = 5


class Fleet:
    def __init__(self, premises: FactoryPremises, alarm: Alarm) -> None:
        self._premises = premises
        self._alarm = alarm
        self.ledger = Ledger(premises.ledger)
        self.shelf = Shelf(premises.folder / "files")
        secret_file = premises.folder / "report.key"
        if not secret_file.exists():
            write_atomically(secret_file, secrets.token_hex())
        self.report_secret = secret_file.read_text()
        self.inbox: Inbox | None = None
        self._sites: dict[tuple[str, str], Site] = {}
        for pilot in self.ledger.live():
            self.site_of(pilot)
        for key, account in self.ledger.sites_with_lost_pilots(since=time.time() - LOST_AND_FOUND):
            self.site(key, account).doubt_until = time.time() + LOST_AND_FOUND

    @property
    def in_doubt(self) -> bool:
        """Whether a batch system that may hold a pilot given up for lost is yet to be asked."""
        return any(site.in_doubt and not site.polls and not site.trouble for site in self._sites.values())

    def listen(self) -> None:
        premises = self._premises
        premises.uploads.mkdir(0o700, exist_ok=True)
        self.inbox = Inbox(
            premises.address, self.shelf.folder, premises.uploads, self.report_secret, self._alarm
        )

    def site(self, key: str, account: str) -> Site:
        if (key, account) not in self._sites:
            premises = self._premises
            owner = Account.named(account) if account and account_exists(account) else premises.account
            place = Place(premises.instance, premises.folder / "jobs", owner, premises.tools)
            self._sites[key, account] = Site(key, account, place, self.ledger, self._alarm)
        return self._sites[key, account]

    def site_of(self, pilot: Pilot) -> Site:
        return self.site(pilot.site, pilot.account)

    def catch_up(self, now: float, answer: Callable[[Pilot, Report, float], object] = lambda *_: {}) -> None:
        changes: dict[str, tuple[Pilot, Pilot]] = {}
        replies = []
        for report, reply in self.inbox.take() if self.inbox else ():
            if (first := self.ledger.find(report.pilot)) is None:
                reply({})
                continue
            latest = changes[first.id][1] if first.id in changes else first
            replies.append((reply, answer(latest, report, now)))
            changes[first.id] = (first, after := after_report(latest, report, now))
            if after.farewell or after.phase != first.phase:
                self.site_of(first).expect_news()
        self.ledger.change(changes.values(), now)
        for reply, text in replies:
            reply(text)
        for site in list(self._sites.values()):
            site.step(now)

    def dismiss(self, pilots: Sequence[tuple[Pilot, str]], how: Cancel, now: float) -> None:
        """Each with the reason."""
        self.ledger.change(
            [(pilot, replace(pilot, dismissal=why)) for pilot, why in pilots if not pilot.dismissal], now
        )
        self.cancel((pilot for pilot, _ in pilots), how)

    def cancel(self, pilots: Iterable[Pilot], how: Cancel) -> None:
        """At the sites that are free; the caller comes back for the rest."""
        by_site = defaultdict(list)
        for pilot in pilots:
            if pilot.handle:
                by_site[self.site_of(pilot)].append(pilot)
        for site, batch in by_site.items():
            if site.free:
                site.cancel(batch, how)

    def recall(self, timeout: float) -> list[str]:
        """Cancel every pilot, and wait until they are gone. Returns what stands in the way if some are not."""
        began = time.monotonic()
        forced_at = began + _TIME_TO_LEAVE
        while ((live := self.ledger.live()) or self.in_doubt) and time.monotonic() < began + timeout:
            if time.monotonic() > forced_at:
                forced_at += _FORCE_INTERVAL
                self.cancel(live, Cancel.BY_FORCE)
            self.cancel((pilot for pilot in live if not pilot.cancelled), Cancel.GENTLY)
            self.catch_up(time.time())
            for site in self._sites.values():
                site.expect_news()
            self._alarm.sleep(0.1)
        return sorted({f"{pilot.entry}: {self.site_of(pilot).trouble or 'still ending'}" for pilot in live})
