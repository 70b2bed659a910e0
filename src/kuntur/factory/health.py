"""An entry's track record, from which the factory backs off and the frontend chooses."""

import statistics
from dataclasses import dataclass, field, replace

from kuntur.core.messages import Health
from kuntur.factory.obey import retry_delay
from kuntur.factory.records import Failure, Phase, Pilot

_WAITS_KEPT = 9
_TELLING_WAIT = 60  # a pilot that is cancelled sooner says nothing of the queue


@dataclass(frozen=True)
class TrackRecord:
    waits: tuple[float, ...] = ()
    failures: int = 0
    failed_at: float = 0
    last_failure: str = ""
    unused: dict[str, tuple[int, float]] = field(
        default_factory=dict
    )  # by group: how many in a row, and when
    startup: float | None = None
    outwaited: float = 0
    timed_at: float | None = None
    counts: dict[Failure, int] = field(default_factory=dict)  # ever

    def counting(self, failure: Failure, count: int = 1) -> "TrackRecord":
        return replace(self, counts=self.counts | {failure: self.counts.get(failure, 0) + count})

    @property
    def health(self) -> Health:
        wait = round(statistics.median(self.waits), 1) if self.waits else None
        retry_at = self.failed_at + retry_delay(self.failures) if self.failures else 0
        return Health(
            wait, self.failures, self.last_failure, retry_at, self.startup, self.outwaited, self.timed_at
        )


def after_failure(record: TrackRecord, reason: str, attempted: float, now: float) -> TrackRecord:
    """Pilots sent together fail together, and that is one failure: only a retry adds to the count."""
    if record.failures and attempted <= record.failed_at:
        return record
    return replace(record, failures=record.failures + 1, failed_at=now, last_failure=reason)


def after_change(record: TrackRecord, before: Pilot, after: Pilot, now: float) -> TrackRecord:
    if after.started and not before.started:
        waits = (*(() if record.health.stale(now) else record.waits), max(after.started - after.submitted, 0))
        record = replace(record, waits=waits[-_WAITS_KEPT:], outwaited=0, timed_at=now)
    waited = now - after.submitted
    if before.live and after.phase == Phase.CANCELLED and not after.started and waited >= _TELLING_WAIT:
        earlier = 0 if record.health.stale(now) else record.outwaited
        record = replace(record, outwaited=round(max(earlier, waited)), timed_at=now)
    if after.joined and not before.joined:
        startup = round(max(after.joined - (after.started or after.joined), 0), 1)
        record = replace(record, failures=0, last_failure="", startup=startup)
    if after.used and not before.used:
        record = replace(record, unused={g: each for g, each in record.unused.items() if g != after.group})
    if before.live and after.failure:
        record = record.counting(after.failure)
    if before.live and after.phase == Phase.FAILED:
        where = f" on {after.host}" if after.host else ""
        record = after_failure(
            record, f"{after.reason}{where and f' (pilot {after.id}{where})'}", after.submitted, now
        )
    if before.live and after.phase == Phase.DONE and after.farewell and not (after.used or after.warm):
        count, _ = record.unused.get(after.group, (0, 0))
        record = replace(record, unused=record.unused | {after.group: (count + 1, now)})
    return record
