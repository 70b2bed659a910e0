"""The factory's pilots: the ledger, kept true by the batch systems' answers and the pilots' own reports."""

import secrets
import time
from collections import defaultdict
from collections.abc import Iterable

from kuntur.batch.backend import Cancel, Place
from kuntur.core.files import write_atomically
from kuntur.core.service import Alarm
from kuntur.factory.inbox import Inbox
from kuntur.factory.ledger import Ledger
from kuntur.factory.premises import FactoryPremises
from kuntur.factory.records import Pilot, after_report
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
        self._sites: dict[str, Site] = {}
        for key in {pilot.site for pilot in self.ledger.live()}:
            self.site(key)
        for key in self.ledger.sites_with_lost_pilots(since=time.time() - LOST_AND_FOUND):
            self.site(key).doubt_until = time.time() + LOST_AND_FOUND

    @property
    def in_doubt(self) -> bool:
        """Whether a batch system that may hold a pilot given up for lost is yet to be asked."""
        return any(site.in_doubt and not site.polls and not site.trouble for site in self._sites.values())

    def listen(self) -> None:
        self.inbox = Inbox(self._premises.address, self.shelf.folder, self.report_secret, self._alarm)

    def site(self, key: str) -> Site:
        if key not in self._sites:
            place = Place(self._premises.instance, self._premises.folder / "jobs", self._premises.account)
            self._sites[key] = Site(key, place, self.ledger, self._alarm)
        return self._sites[key]

    def catch_up(self, now: float) -> None:
        for report in self.inbox.take() if self.inbox else ():
            if pilot := self.ledger.find(report.pilot):
                self.ledger.change([(pilot, after_report(pilot, report, now))], now)
                self.site(pilot.site).expect_news()
        for site in self._sites.values():
            site.step(now)

    def cancel(self, pilots: Iterable[Pilot], how: Cancel) -> None:
        """At the sites that are free; the caller comes back for the rest."""
        by_site = defaultdict(list)
        for pilot in pilots:
            if pilot.handle:
                by_site[pilot.site].append(pilot)
        for key, batch in by_site.items():
            if self.site(key).free:
                self.site(key).cancel(batch, how)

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
        return sorted({f"{pilot.entry}: {self.site(pilot.site).trouble or 'still ending'}" for pilot in live})
