"""The `map` rules of the configuration."""

from collections.abc import Mapping

from kuntur.auth.config import IssuerConfig, MapRule
from kuntur.auth.identity import Identity
from kuntur.auth.names import Patterns, glob


class Rule:
    def __init__(self, rule: MapRule, issuers: Mapping[str, IssuerConfig]) -> None:
        self.account = rule.account
        issuer = issuers[rule.issuer].url if rule.issuer and rule.issuer in issuers else rule.issuer
        conditions = {"subject": rule.subject, "issuer": issuer, "groups": rule.group}
        self._names = {key: Patterns([(pattern, True)]) for key, pattern in conditions.items() if pattern}
        self._sub, self._scope, self._vo = (
            glob(text) if text else None for text in (rule.subject, rule.scope, rule.vo)
        )
        # An issuer chooses its subjects, and could choose one that reads like a DN.
        self._for_dns = not issuer and any(mark in (rule.subject or "") for mark in "/=")

    def fits(self, identity: Identity) -> bool:
        texts = {"subject": [identity.subject], "issuer": [identity.issuer], "groups": identity.groups}
        if identity.kind == "token":
            if self._for_dns or (self._sub and not self._sub.match(identity.subject)):
                return False
            del texts["subject"]
        return (
            all(patterns.first(*texts[key]) for key, patterns in self._names.items() if key in texts)
            and (not self._scope or any(map(self._scope.match, identity.scopes)))
            and (not self._vo or bool(identity.vo and self._vo.match(identity.vo)))
        )
