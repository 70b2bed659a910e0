"""The frontend's service: observe, plan, and keep the requests standing."""

import logging
import time
from dataclasses import replace

from kuntur.condor.board import Board
from kuntur.core.errors import KunturError
from kuntur.core.messages import Offer, Request
from kuntur.core.service import Alarm
from kuntur.core.units import gist, plural
from kuntur.frontend.config import FrontendConfig
from kuntur.frontend.credentials import PilotTokens
from kuntur.frontend.matching import start_expression
from kuntur.frontend.model import Decision, Plan, Snapshot
from kuntur.frontend.observer import Observer
from kuntur.frontend.orphans import Orphans
from kuntur.frontend.planner import plan
from kuntur.frontend.premises import FrontendPremises
from kuntur.frontend.requests import request_for
from kuntur.frontend.schedds import Schedd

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
        self._tokens = PilotTokens(config, premises)
        self._starts = {group: start_expression(config, group) for group in config.all_groups}
        self._offer_board = Board(Offer)
        self._request_board = Board(Request)
        self._offers: list[Offer] = []
        self._requests: dict[str, Request] | None = None
        self._withdrawn: dict[str, float] = {}
        self._queue_version: object = None
        self._look_at = self._rest_until = self._read_offers_at = 0.0
        self._waiting = False
        self._said: set[str] = set()

    def cycle(self) -> float:
        now = time.monotonic()
        if self._requests is None:  # an earlier life's requests must be withdrawn, not left to expire
            self._requests = {_key(r): r for r in self._request_board.read() if r.vo == self._config.vo}
        if now >= self._rest_until:
            due = self._queue_changed() or now >= self._look_at
            if due or now >= self._read_offers_at:
                previous, self._offers = self._offers, self._offer_board.read()
                self._read_offers_at = now + (0.25 if self._waiting or not self._offers else 2)
                if due or previous != self._offers:
                    self._look_soon()  # stands if this look fails
                    self._look(self._requests)
        if self._premises.builtin:
            self._orphans.look_after(self._offers)
        self._request_board.post(self._requests, self._config.request_lifetime)
        return _PACE

    def _look_soon(self) -> None:
        self._look_at = 0

    def _queue_changed(self) -> bool:
        log_file = self._premises.queue_log
        version = log_file and log_file.exists() and (log_file.stat().st_mtime_ns, log_file.stat().st_size)
        changed, self._queue_version = version != self._queue_version, version
        return changed

    def _look(self, standing: dict[str, Request]) -> None:
        started = time.monotonic()
        snapshot = self._observer.snapshot(self._offers, _PATIENCE, learn=True)
        decided = plan(snapshot, self._config)
        offers = {offer.name: offer for offer in snapshot.offers}
        fresh = [self._request(decision, offers[decision.entry]) for decision in decided.decisions]
        self._requests = self._withdrawals(standing, {_key(request): request for request in fresh})
        self._waiting = bool(snapshot.shapes or snapshot.unknown)
        now = time.monotonic()
        quiet = _QUIET_INTERVAL if self._premises.builtin and not snapshot.slots else _POLL_INTERVAL
        self._look_at = now + (_BUSY_INTERVAL if self._waiting else quiet)
        self._rest_until = now + min(3 * (now - started), 10) if snapshot.shapes else now
        self._report(snapshot, decided)
        self._observer.remember(snapshot.now, decided)

    def _withdrawals(self, standing: dict[str, Request], fresh: dict[str, Request]) -> dict[str, Request]:
        """`fresh`, and a request for nothing in place of each that is gone, until that would have expired."""
        now = time.monotonic()
        self._withdrawn = {key: self._withdrawn.get(key, now) for key in standing.keys() - fresh.keys()}
        return fresh | {
            key: replace(standing[key], pressure=0, max_pilots=0, keep_queued=None, warm=0, sealed_token="")
            for key, since in self._withdrawn.items()
            if now - since < self._config.request_lifetime
        }

    def _request(self, decision: Decision, offer: Offer) -> Request:
        token = problem = ""
        try:
            token = self._tokens.sealed(decision.group, offer) if decision.pressure else ""
        except KunturError as error:
            problem = str(error)
        return replace(
            request_for(decision, self._config),
            collector=self._premises.collector,
            start=self._starts[decision.group],
            sealed_token=token,
            token_problem=problem,
        )

    def _report(self, snapshot: Snapshot, decided: Plan) -> None:
        """Log what is new."""
        lines = [
            *(f"{d.entry}: pressure {d.pressure} for {d.group}: {d.reason}" for d in decided.decisions),
            *(
                f"{plural(u.jobs, 'job')}, such as {u.example}, cannot run: {u.reason}"
                for u in decided.unmatched
            ),
            *snapshot.unknown,
        ]
        by_gist = {gist(line): line for line in lines}
        for key in by_gist.keys() - self._said:
            log.info("%s", by_gist[key])
        self._said = set(by_gist)


def _key(request: Request) -> str:
    return f"{request.entry}@{request.group}@{request.vo}"
