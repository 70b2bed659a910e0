"""One batch system as the factory uses it: a call at a time, in a thread, so that one that hangs delays no other."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import replace

from kuntur.batch.backend import Batch, BusyError, Cancel, Job, Place, State
from kuntur.batch.kinds import backend_at
from kuntur.core.commands import CommandTimeoutError
from kuntur.core.errors import KunturError
from kuntur.core.service import Alarm
from kuntur.factory.ledger import Ledger
from kuntur.factory.records import Phase, Pilot, after_poll

log = logging.getLogger(__name__)

_PAUSE_AFTER_ERROR = 2
_PAUSE_WHEN_BUSY = 10
LOST_AND_FOUND = 900

Outcome = Callable[[float], None]  # what a call leaves for the main thread, which alone touches the ledger


class Site:
    def __init__(self, key: str, account: str, place: Place, ledger: Ledger, alarm: Alarm) -> None:
        self._backend = backend_at(key, place)
        self._key, self.account = key, account
        self._ledger = ledger
        self._alarm = alarm
        self._busy = False
        self._outcome: Outcome | None = None
        self._rest_until = 0.0
        self._interval = self._backend.poll_interval[0]
        self._poll_at = 0.0
        self._foreign: set[str] = set()  # live jobs that are not ours to follow
        self.trouble = ""
        self.polls = 0
        self.doubt_until = 0.0  # a pilot given up for lost may still turn up

    @property
    def pilots(self) -> dict[str, Pilot]:
        return self._ledger.by_site[self._key, self.account]

    @property
    def free(self) -> bool:
        return not self._busy and time.monotonic() >= self._rest_until

    @property
    def in_doubt(self) -> bool:
        return time.time() < self.doubt_until

    def expect_news(self) -> None:
        self._interval = self._backend.poll_interval[0]
        self._poll_at = min(self._poll_at, time.monotonic() + self._interval)

    def step(self, now: float) -> None:
        """Record what the last call found, and poll if that is due."""
        if outcome := self._outcome:
            self._outcome, self._busy = None, False
            outcome(now)
        if self.free and (self.pilots or self.in_doubt) and time.monotonic() >= self._poll_at:
            self._call(self._poll)

    def submit(self, batch: Batch, pilots: list[Pilot]) -> None:
        self._ledger.add(pilots)  # the intent, before the act

        def submit() -> Outcome:
            try:
                self._backend.submit(batch)
            except (KunturError, OSError) as error:
                reason = str(error)
                absent = [] if isinstance(error, CommandTimeoutError) else self._absent(pilots)
                log.warning("%s: %s", pilots[0].entry, reason)
                if is_busy := isinstance(error, BusyError):  # no fault of the entry's
                    self._rest_until, self.trouble = time.monotonic() + _PAUSE_WHEN_BUSY, reason
                return lambda now: self._ledger.submission_failed(
                    pilots[0], absent, reason, now, counts=not is_busy
                )
            return self._poll()

        self._call(submit)
        self.expect_news()

    def _absent(self, pilots: list[Pilot]) -> list[Pilot]:
        """A submission can fail after it took effect."""
        try:
            present = {job.id for job in self._backend.poll()}
        except (KunturError, OSError):
            return []
        return [pilot for pilot in pilots if pilot.id not in present]

    def cancel(self, pilots: Sequence[Pilot], how: Cancel) -> None:
        def cancel() -> Outcome:
            self._backend.cancel([pilot.handle for pilot in pilots], how)
            jobs = self._backend.poll()
            spared = {job.id for job in jobs if how == Cancel.IF_QUEUED and job.state != State.ENDED}
            if spared:  # they have started, or else the batch system is slow: do not press it
                self._rest_until = time.monotonic() + _PAUSE_AFTER_ERROR
            return lambda now: self._record(jobs, now, {pilot.id for pilot in pilots} - spared)

        self._call(cancel)
        self.expect_news()

    def _poll(self) -> Outcome:
        jobs = self._backend.poll()
        return lambda now: self._record(jobs, now, set())

    def _record(self, jobs: list[Job], now: float, cancelled: set[str]) -> None:
        self.trouble = ""
        self.polls += 1
        by_id = {job.id: job for job in jobs}
        pilots = dict(self.pilots)
        for job in jobs:
            # One that was given up for lost can turn up after all.
            if job.id not in pilots and job.id not in self._foreign and job.state != State.ENDED:
                found = self._ledger.find(job.id)
                if (
                    found
                    and (found.site, found.account) == (self._key, self.account)
                    and found.phase == Phase.LOST
                ):
                    pilots[job.id] = found
                else:
                    self._foreign.add(job.id)
        changes = [
            (
                pilot,
                after_poll(replace(pilot, cancelled=True) if key in cancelled else pilot, by_id, now),
            )
            for key, pilot in pilots.items()
        ]
        changed = self._ledger.change(changes, now)
        for before, after in changes:
            if after.phase == Phase.LOST and not after.started:
                self.doubt_until = now + LOST_AND_FOUND
            if before.phase != after.phase:
                log.info(
                    "%s: pilot %s is %s%s",
                    after.entry,
                    after.id,
                    after.phase,
                    after.reason and f": {after.reason}",
                )
        self._foreign &= by_id.keys()
        ended = (job for job in jobs if job.state == State.ENDED)
        self._backend.forget([job.handle for job in ended if not self._ledger.is_live(job.id)])
        least, most = self._backend.poll_interval
        unsettled = changed or any(pilot.missing_since for pilot in self.pilots.values())
        self._interval = least if unsettled else min(self._interval * 1.5, most)
        self._poll_at = time.monotonic() + self._interval

    def _call(self, work: Callable[[], Outcome]) -> None:
        def run() -> None:
            try:
                self._outcome = work()
            except Exception as error:  # a back end from another package may raise anything
                reason = str(error) or repr(error)
                self._outcome = lambda _: self._failed(reason)
            self._alarm.ring()

        self._busy = True
        threading.Thread(target=run, daemon=True).start()

    def _failed(self, reason: str) -> None:
        if reason != self.trouble:
            log.warning("%s", reason)
        self.trouble = reason
        self._rest_until = time.monotonic() + _PAUSE_AFTER_ERROR
