"""The terms of a node's reservation, and whether those that it has will still do."""

import zlib
from collections.abc import Collection
from dataclasses import replace

from kuntur.policy.drain.backfill import backfill
from kuntur.policy.drain.config import DrainConfig
from kuntur.policy.drain.forecast import Forecast
from kuntur.policy.drain.model import Decision, Hold, Node, Reservation, Snapshot
from kuntur.policy.drain.runtimes import Kind

_REACH = 2  # a kind whose jobs take longer than so many times the wait is not tried as backfill
_MOST_BACKFILLS = 500  # worked out in one cycle; the other nodes get theirs in the next


class Terms:
    def __init__(self, snapshot: Snapshot, config: DrainConfig, now: float) -> None:
        self._times, self._lease, self._now = snapshot.run_times, config.lease, now
        self._kinds = sorted(snapshot.waiting_kinds, key=self._times.mean)
        self._backfills_left = _MOST_BACKFILLS

    def fillers(self, width: int) -> list[Kind]:
        """The shortest first."""
        return [kind for kind in self._kinds if kind.cpus < width]

    def settle(
        self, node: Node, holds: tuple[Hold, ...], decision: Decision, kept: Collection[int]
    ) -> Decision:
        old, drain = node.reservation, next((hold for hold in holds if hold.draining), None)
        kinds = self.fillers(drain.cpus) if drain and self._backfills_left else []
        basis = zlib.crc32(repr(kinds[:3]).encode(), node.checksum) if kinds else 0
        is_fresh = old and old.holds == holds and old.until - self._now > self._lease / 2
        if old and is_fresh and (old.basis == basis or not self._backfills_left):
            return decision._replace(reservation=old)
        new = Reservation(holds, int(self._now + self._lease), (), basis)
        kinds = [kind for kind in kinds if decision.action == "drain" and self._may_fit(kind, decision.wait)]
        if drain and kinds:
            self._backfills_left -= 1
            forecast = Forecast(drain.cpus, drain.memory, kept, self._times, self._now)
            new = replace(new, backfill=backfill(node, forecast, kinds))
        return decision._replace(reservation=new, is_news=True)

    def _may_fit(self, kind: Kind, wait: float) -> bool:
        return self._times.mean(kind) <= _REACH * wait if self._times.knows(kind) else 0 < kind.limit <= wait
