"""Tokens at the schedd. It checks signatures with the keys that it is given, and asks here about the rest."""

import asyncio
import base64
import contextlib
import json
import sqlite3
import time
from typing import Any

from kuntur.auth.identity import Identity, NotAuthenticatedError
from kuntur.condor.ads import Ad
from kuntur.core.errors import KunturError
from kuntur.core.files import write_atomically
from kuntur.core.sockets import listen_at, peer_uid
from kuntur.gateway.hotline import answer_at
from kuntur.gateway.schedd.places import Places
from kuntur.gateway.schedd.register import Register, refused_user, user_of
from kuntur.gateway.works import Works

_LONGEST = 64 * 1024
_KEPT_CLAIMS = ("iss", "sub", "aud", "scope", "wlcg.groups")
_NEVER = 2**31 - 1


class Tokens:
    def __init__(self, works: Works, places: Places, register: Register) -> None:
        self._works, self._places, self._register = works, places, register
        self._keys: dict[str, dict[str, Any]] | None = None

    async def serve(self) -> None:
        listener = listen_at(self._places.socket)
        self._places.socket.chmod(0o666)
        await answer_at(listener, self._answer, backlog=1024)

    async def _answer(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(OSError, ValueError):
            if peer_uid(writer.get_extra_info("socket")) == self._works.premises.condor_account.uid:
                try:
                    await reader.readexactly(_LONGEST)
                except asyncio.IncompleteReadError as whole:
                    writer.write((await self._user(json.loads(whole.partial))).encode())

    async def _user(self, claims: dict[str, Any]) -> str:
        works = self._works
        try:
            client = await works.authority.client_for(works.authority.identity_from_claims(claims))
            await works.deputy.check(client.account)
            await self._register.note(user_of(client), {key: claims.get(key, "") for key in _KEPT_CLAIMS})
        except KunturError as error:
            works.journal.audit.denial("condor", None, reason=str(error))
            return refused_user(error)
        return user_of(client)

    def identity(self, user: str, ad: Ad) -> Identity | None:
        """Of the token with which the job was submitted, or None if it came with none."""
        if (claims := self._register.get(user)) is None:
            if "AuthTokenIssuer" in ad:
                raise NotAuthenticatedError("the gateway no longer knows its token; submit it again")
            return None
        if "AuthTokenIssuer" in ad:  # only the schedd can set these, and the client may have several tokens
            groups, scopes = (str(ad.get(f"AuthToken{name}", "")).split(",") for name in ("Groups", "Scopes"))
            claims = claims | {"wlcg.groups": list(filter(None, groups)), "scope": " ".join(scopes)}
        claims = {key: value for key, value in claims.items() if value}
        return self._works.authority.identity_from_claims(claims | {"exp": time.time() + 60})

    async def publish_keys(self) -> None:
        keys = await self._works.authority.issuer_keys()
        if keys != self._keys:
            await asyncio.to_thread(self._write_cache, keys)
            self._keys = keys

    async def look_for_new_keys(self) -> None:
        """The schedd met a key that it lacks, and does not say whose. Such a token makes the Authority look."""
        for issuer in self._works.config.identity.issuers.values():
            claims = {"iss": issuer.url, "sub": "?", "aud": "ANY", "exp": time.time() + 60}
            parts = (json.dumps(part).encode() for part in ({"alg": "ES256", "kid": "?"}, claims))
            token = ".".join(base64.urlsafe_b64encode(part).decode().rstrip("=") for part in parts) + "."
            with contextlib.suppress(KunturError):
                await self._works.authority.admit(token, ())
        await self.publish_keys()

    def _write_cache(self, keys: dict[str, dict[str, Any]]) -> None:
        """As libSciTokens keeps it."""
        file = self._places.key_cache
        file.parent.mkdir(exist_ok=True)
        file.parent.chmod(0o755)
        with contextlib.closing(sqlite3.connect(":memory:", isolation_level=None)) as cache:
            cache.execute(
                "CREATE TABLE keycache (issuer text UNIQUE PRIMARY KEY NOT NULL, keys text NOT NULL)"
            )
            for issuer, jwks in keys.items():
                entry = json.dumps({"jwks": jwks, "next_update": _NEVER, "expires": _NEVER})
                cache.execute("INSERT INTO keycache VALUES (?, ?)", (issuer, entry))
            write_atomically(file, cache.serialize(), 0o644)
