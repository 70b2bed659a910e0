"""The frontend's service: observe, plan, and keep the requests standing."""

import logging
import time
from collections.abc import Sequence
from dataclasses import replace

from kuntur.core.errors import KunturError
from kuntur.core.messages import Offer, Request
from kuntur.core.service import Alarm
from kuntur.core.units import gist, plural
from kuntur.frontend.config import DEFAULT_GROUP, FrontendConfig
from kuntur.frontend.credentials import credential_warnings
from kuntur.frontend.factories import Shares
from kuntur.frontend.links import Links
from kuntur.frontend.model import Decision, Plan, Snapshot
from kuntur.frontend.observer import Observer
from kuntur.frontend.orphans import Orphans
from kuntur.frontend.outlook import OutlookFile
from kuntur.frontend.planner import plan
from kuntur.frontend.premises import FrontendPremises
from kuntur.frontend.requests import Outfitter, request_for
from kuntur.frontend.schedds import Schedd
from kuntur.frontend.unheard import Unheard

log = logging.getLogger(__name__)

_PACE = 0.1
_PATIENCE = 1  # for the schedds, before planning without the latecomers
_BUSY_INTERVAL = 1
_POLL_INTERVAL = 3  # with no jobs waiting, in a pool whose queues we cannot watch
_QUIET_INTERVAL = 30


class Frontend:
    def __init__(self, config: FrontendConfig, premises: FrontendPremises, alarm: Alarm) -> None:
        self._config = config
        self._premises = premises
        self._observer = Observer(config, premises, self._look_soon)
        self._orphans = Orphans(Schedd(premises.tools, None))
        self._outfitter = Outfitter(config, premises, self._look_soon)
        self._links = Links(config, premises, self._read_offers_soon)
        self._life = f"{premises.instance}-{time.time_ns()}"  # so that an earlier life's requests are void
        self._offers: list[Offer] = []
        self._unheard = Unheard()
        self._outlook = OutlookFile(premises.folder)
        self._requests: dict[str, dict[str, Request]] = {}  # by factory
        self._queue_version: object = None
        self._look_at = self._rest_until = self._read_offers_at = 0.0
        self._waiting = False
        self._said: set[str] = set()

    def cycle(self) -> float:
        try:
            self._keep_up()
        finally:
            for factory, requests in self._requests.items():
                self._links.by_name[factory].post(requests, self._config.request_lifetime)
        self._outlook.keep_up()
        return _PACE

    def _keep_up(self) -> None:
        now = time.monotonic()
        if now >= self._rest_until:
            due = self._queue_changed() or now >= self._look_at
            if due or now >= self._read_offers_at:
                self._read_offers_at = now + (0.25 if self._waiting or not self._offers else 2)
                previous, self._offers = self._offers, self._links.offers()
                if due or previous != self._offers:
                    self._look_soon()  # stands if this look fails
                    self._look()
        if self._premises.builtin:
            self._orphans.look_after(self._offers)

    def _read_offers_soon(self) -> None:
        self._read_offers_at = 0

    def _look_soon(self) -> None:
        self._look_at = 0

    def _queue_changed(self) -> bool:
        log_file = self._premises.queue_log
        version = log_file and log_file.exists() and (log_file.stat().st_mtime_ns, log_file.stat().st_size)
        changed, self._queue_version = version != self._queue_version, version
        return changed

    def _look(self) -> None:
        started = time.monotonic()
        try:
            snapshot = self._observer.snapshot(self._offers, _PATIENCE, learn=True)
        except KunturError:
            # Blind, it only renews its pilots' credentials, and gives way to any standby.
            idle = [Decision(o.name, p.group, 0, 0, 0, None, 0, "") for o in self._offers for p in o.pilots]
            self._requests = self._requests_for(idle, f"~{self._life}", standby=True)
            raise
        self._outlook.plan = decided = plan(snapshot, self._config)
        self._requests = self._requests_for(decided.decisions, self._life, standby=self._config.standby)
        self._waiting = bool(snapshot.shapes or snapshot.unknown)
        now = time.monotonic()
        quiet = _QUIET_INTERVAL if self._premises.queue_log and not snapshot.slots else _POLL_INTERVAL
        self._look_at = now + min(_BUSY_INTERVAL if self._waiting else quiet, self._config.token_lifetime / 8)
        self._rest_until = now + min(3 * (now - started), 10) if snapshot.shapes else now
        self._report(snapshot, decided)
        self._observer.remember(snapshot.now, decided)

    def _requests_for(
        self, decisions: Sequence[Decision], life: str, *, standby: bool
    ) -> dict[str, dict[str, Request]]:
        config, name = self._config, f"{self._config.vo}@{self._premises.instance}"
        presence = Request(config.vo, DEFAULT_GROUP, "", 0, 0, frontend=life, standby=standby)
        requests = {factory: {name: presence} for factory in self._links.by_name}
        shares, unheard = Shares(self._links.entries), self._unheard.queued(self._links.entries, time.time())
        for decision in decisions:
            whole = request_for(decision, config)
            for factory, offer, share in shares.of(whole, unheard[whole.entry, whole.group]):
                request = replace(self._outfitter.outfit(share, offer), frontend=life)
                requests[factory][f"{request.entry}@{request.group}@{name}"] = request
        return requests

    def _report(self, snapshot: Snapshot, decided: Plan) -> None:
        """Log what is new."""
        lines = [
            *(f"{d.entry}: pressure {d.pressure} for {d.group}: {d.reason}" for d in decided.decisions),
            *(
                f"{plural(u.jobs, 'job')}, such as {u.example}, cannot run: {u.reason}"
                for u in decided.unmatched
            ),
            *snapshot.unknown,
            *self._links.troubles(),
            *self._outfitter.credentials.warnings(),
            *credential_warnings(self._config),
        ]
        by_gist = {gist(line): line for line in lines}
        for key in by_gist.keys() - self._said:
            log.info("%s", by_gist[key])
        self._said = set(by_gist)
