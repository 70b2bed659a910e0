"""From the planner's decisions to what the factories are told."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

from kuntur.auth.idtokens import CLOUD_PILOTS
from kuntur.core.errors import KunturError
from kuntur.core.messages import LONGEST_PROBLEM, Offer, Request
from kuntur.core.payload import Payload
from kuntur.frontend.config import FrontendConfig
from kuntur.frontend.credentials import Credentials
from kuntur.frontend.deliveries import Deliveries
from kuntur.frontend.matching import start_expression
from kuntur.frontend.model import Decision
from kuntur.frontend.payloads import Payloads
from kuntur.frontend.premises import FrontendPremises


def request_for(decision: Decision, config: FrontendConfig) -> Request:
    """The numbers. The Outfitter adds how pilots are to join."""
    group = config.all_groups.get(decision.group)
    return Request(
        config.vo,
        decision.group,
        decision.entry,
        decision.pressure,
        decision.max_pilots,
        decision.keep_queued,
        decision.warm,
        group_limit=group.max_pilots if group else None,
        pool_limit=config.max_pilots,
        lifetime=config.request_lifetime,
        idle_timeout=config.pilot_idle_timeout,
        wants_turn=decision.wants_turn,
        former=group is None,
    )


class Outfitter:
    def __init__(
        self, config: FrontendConfig, premises: FrontendPremises, on_news: Callable[[], None]
    ) -> None:
        self.credentials = Credentials(config, premises, on_news)
        self._collector = self._for_clouds = premises.collector
        if config.pool is None:
            self._for_clouds += f"?sock={CLOUD_PILOTS}"
        self._payloads = Payloads(config, premises.folder)
        self._deliveries = Deliveries()
        self._starts = {group: start_expression(config, group) for group in config.all_groups}

    def outfit(self, request: Request, offer: Offer) -> Request:
        sealed: str | None = ""
        files: Mapping[str, Path] = {}
        payload = Payload()
        try:
            sealed, problem = self.credentials.sealed(request.group, offer)
            if not request.former:
                payload, files = self._payloads.of(request.group)
        except KunturError as error:
            problem = str(error)  # the pilots already sent still get their credentials
        for digest in files.keys() & offer.lacks:
            self._deliveries.send(offer.url, digest, files[digest])
        return replace(
            request,
            pressure=0 if sealed is None else request.pressure,
            collector=self._for_clouds if offer.cloud else self._collector,
            start=self._starts.get(request.group, "false"),
            payload=payload,
            sealed=sealed or "",
            problem=problem[:LONGEST_PROBLEM],
            revoked=self.credentials.revoked_at(offer),
        )
