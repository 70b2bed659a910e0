"""The token that a group's pilots join with, sealed to the factory."""

import time

from kuntur.auth.idtokens import PILOT_RIGHTS, read_token
from kuntur.auth.sealing import seal
from kuntur.core.messages import Offer
from kuntur.frontend.config import FrontendConfig
from kuntur.frontend.premises import FrontendPremises

_REISSUE_AFTER = 3600
_REREAD_AFTER = 10


class PilotTokens:
    def __init__(self, config: FrontendConfig, premises: FrontendPremises) -> None:
        self._config = config
        self._premises = premises
        self._sealed: dict[tuple[str, int, str], tuple[str, float]] = {}

    def sealed(self, group: str, offer: Offer) -> str:
        key = (group, offer.queue_timeout + offer.runs_for, offer.public_key)
        if key not in self._sealed or time.time() > self._sealed[key][1]:
            token, good_for = self._token(group, lifetime=key[1])
            self._sealed[key] = (seal(token, offer.public_key), time.time() + good_for)
        return self._sealed[key][0]

    def _token(self, group: str, lifetime: int) -> tuple[str, int]:
        pool = self._config.pool
        if file := self._config.all_groups[group].pilot_token_file or (pool and pool.pilot_token_file):
            return read_token(file, for_pilots=True), _REREAD_AFTER
        premises = self._premises
        return premises.issuer.token(
            premises.pilot_identity, PILOT_RIGHTS, lifetime + 2 * _REISSUE_AFTER
        ), _REISSUE_AFTER
