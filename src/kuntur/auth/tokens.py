"""WLCG tokens and SciTokens."""

import json
import re
import time
from collections.abc import Mapping, Sequence
from typing import Any

from joserfc import jws
from joserfc.errors import JoseError
from joserfc.util import urlsafe_b64decode

from kuntur.auth.caching import Bounded
from kuntur.auth.config import IssuerConfig
from kuntur.auth.identity import Identity, NotAuthenticatedError, Right
from kuntur.auth.issuers import FetchedKeys, FileKeys, Keys
from kuntur.auth.names import Patterns, is_dn
from kuntur.auth.trust import CLOCK_SKEW, moment

ANY_AUDIENCE = ("https://wlcg.cern.ch/jwt/v1/any", "ANY")  # in WLCG tokens, and in SciTokens
_LONGEST = 16 * 1024
_KEY_TYPES = {"RS256": "RSA", "ES256": "EC"}
_REGISTRY = jws.JWSRegistry(algorithms=list(_KEY_TYPES), strict_check_header=False)
_RIGHTS = {f"compute.{right}": {right} for right in Right} | {
    "condor:/READ": {Right.READ},
    "condor:/WRITE": set(Right),  # in HTCondor, WRITE implies READ
}


class Issuer:
    def __init__(self, config: IssuerConfig, keys: FileKeys | FetchedKeys, audiences: Sequence[str]) -> None:
        self.config, self.keys = config, keys
        self.audiences = config.audience or tuple(audiences)
        groups = config.groups or ([f"/{config.vo}/*"] if config.vo else ["*"])
        self.may_assert = Patterns((pattern, True) for pattern in groups)


class Tokens:
    def __init__(self, issuers: Sequence[Issuer]) -> None:
        self.issuers = {issuer.config.url: issuer for issuer in issuers}
        self._verified: Bounded[str, tuple[Identity, Keys]] = Bounded()

    async def verify(self, token: str) -> Identity:
        if kept := self._verified.get(token):
            identity, keys = kept
            if time.time() < identity.expires and self.issuers[identity.issuer].keys.current() is keys:
                return identity
        header, claims = _opened(token.strip())
        algorithm, kid = str(header.get("alg")), header.get("kid")
        if algorithm not in _KEY_TYPES:
            raise NotAuthenticatedError(f"the token is signed with {_shown(algorithm)}, not RS256 or ES256")
        # Before the signature, so that a token which is of no use anyway causes no fetch.
        identity = self.identity_from(claims)
        keys = await self.issuers[identity.issuer].keys.having(kid)
        fitting = [key for name, key in keys if kid in (name, None) and key.key_type == _KEY_TYPES[algorithm]]
        if not fitting:
            raise NotAuthenticatedError(f"{identity.issuer} has no {algorithm} key named {_shown(kid)}")
        for key in fitting:
            try:
                jws.deserialize_compact(token.strip(), key, registry=_REGISTRY)
            except (JoseError, ValueError, TypeError):
                continue
            return self._verified.put(token, (identity, keys))[0]
        raise NotAuthenticatedError("the token's signature is wrong")

    def identity_from(self, claims: Mapping[str, Any]) -> Identity:
        url, subject = _text(claims, "iss"), _text(claims, "sub")
        if not (issuer := self.issuers.get(url)):
            near = [known for known in self.issuers if known.rstrip("/") == url.rstrip("/")]
            hint = f", only {near[0]}" if near else ""
            raise NotAuthenticatedError(f"this site does not trust the issuer {_shown(url)}{hint}")
        for claim, pattern in (("wlcg.ver", r"1\.\d+"), ("ver", r"scitokens?:[12]\.\d+")):
            if claim in claims:
                if not re.fullmatch(pattern, str(claims[claim])):
                    raise NotAuthenticatedError(f"the token has the unknown version {_shown(claims[claim])}")
                break
        if time.time() >= (expires := _time(claims, "exp")):
            raise NotAuthenticatedError(f"the token expired at {moment(expires)}")
        if "nbf" in claims and time.time() < (starts := _time(claims, "nbf")) - CLOCK_SKEW:
            raise NotAuthenticatedError(f"the token is not valid until {moment(starts)}")
        audiences = _texts(claims, "aud")
        if not {*audiences} & {*issuer.audiences, *ANY_AUDIENCE}:
            raise NotAuthenticatedError(
                f"the token's audience is {_shown(', '.join(audiences))}, not {' or '.join(issuer.audiences)}"
            )
        scopes = tuple(scope for several in _texts(claims, "scope") for scope in several.split())
        asserted = (
            group if group.startswith("/") else f"/{group}" for group in _texts(claims, "wlcg.groups")
        )
        groups = tuple(group for group in asserted if not is_dn(group) and issuer.may_assert.first(group))
        return Identity(
            "token",
            subject,
            url,
            vo=issuer.config.vo or (groups[0].split("/")[1] if groups else ""),
            groups=groups,
            scopes=scopes,
            rights=frozenset(
                right for scope in scopes for right in _RIGHTS.get(scope.removesuffix(":/"), ())
            ),
            expires=expires,
        )


def _opened(token: str) -> tuple[dict[str, Any], dict[str, Any]]:
    if len(token) > _LONGEST:
        raise NotAuthenticatedError(f"the token is longer than {_LONGEST >> 10} KB")
    try:
        header, claims, _ = token.encode().split(b".")
        first, second = (json.loads(urlsafe_b64decode(part)) for part in (header, claims))
        if isinstance(first, dict) and isinstance(second, dict):
            return first, second
    except (ValueError, RecursionError):
        pass
    raise NotAuthenticatedError("the token is not a JWT")


def _shown(value: object) -> str:
    return json.dumps(str(value)[:200])


def _text(claims: Mapping[str, Any], name: str) -> str:
    value = claims.get(name)
    if not isinstance(value, str) or not 0 < len(value) <= 1024 or not value.isprintable():
        raise NotAuthenticatedError(f"the token's {name} is missing, or is not a short line of text")
    return value


def _texts(claims: Mapping[str, Any], name: str) -> Sequence[str]:
    value = claims.get(name, [])
    values = value if isinstance(value, list | tuple) else [value]
    if not all(isinstance(one, str) and one.isprintable() for one in values):
        raise NotAuthenticatedError(f"the token's {name} is not text")
    return values


def _time(claims: Mapping[str, Any], name: str) -> float:
    value = claims.get(name)
    if not isinstance(value, int | float) or not 0 <= value < 2**36:
        raise NotAuthenticatedError(f"the token's {name} is missing, or is not a time")
    return value
