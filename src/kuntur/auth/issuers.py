"""An issuer's public keys: found by OpenID discovery, kept on disk, and refreshed as the WLCG profile asks."""

import asyncio
import contextlib
import hashlib
import json
import ssl
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import httpx
from joserfc.errors import JoseError
from joserfc.jwk import ECKey, RSAKey

from kuntur.auth.caching import Merged, Watched
from kuntur.auth.config import IssuerConfig
from kuntur.auth.identity import NoVerdictError
from kuntur.core.errors import KunturError
from kuntur.core.files import private_folder, write_atomically

REFRESH = 6 * 3600
EXPIRY = 2 * 86400
RETRY = 30  # the least time between fetches, however many unknown keys clients name
TIMEOUT = 10
_LARGEST = 2**20

Key = RSAKey | ECKey
Keys = list[tuple[str | None, Key]]


def _usable(document: Any) -> Keys:
    """Keys of other kinds are passed over."""
    keys: Keys = []
    for entry in document["keys"]:
        with contextlib.suppress(JoseError, ValueError, KeyError, TypeError):
            public = {name: entry[name] for name in ("kty", "crv", "x", "y", "n", "e") if name in entry}
            if entry.get("use", "sig") != "sig":
                continue
            if public["kty"] == "EC" and public["crv"] == "P-256":
                keys.append((entry.get("kid"), ECKey.import_key(public)))
            elif public["kty"] == "RSA" and len(public["n"]) * 6 >= 2048:
                keys.append((entry.get("kid"), RSAKey.import_key(public)))
    return keys


def as_jwks(keys: Keys) -> dict[str, Any]:
    return {
        "keys": [
            {**key.as_dict(), "alg": "RS256" if isinstance(key, RSAKey) else "ES256", "use": "sig"}
            | ({"kid": kid} if kid else {})
            for kid, key in keys
        ]
    }


class FileKeys:
    def __init__(self, url: str, file: Path) -> None:
        self._url = url
        self._file = Watched(file, self._read)
        self.problem = ""

    def current(self) -> Keys:
        """The same list for as long as the keys are the same."""
        return self._file.now()

    async def having(self, kid: str | None) -> Keys:
        if not (keys := self.current()):
            raise NoVerdictError(f"the site cannot read its copy of the keys of {self._url}")
        return keys

    async def refresh(self) -> None:
        self._file.now(afresh=bool(self.problem))

    def _read(self, file: Path) -> Keys:
        try:
            keys = _usable(json.loads(file.read_bytes()))
            self.problem = "" if keys else f"{file} has no RS256 or ES256 key"
        except (OSError, ValueError, KeyError, TypeError) as error:
            keys, self.problem = [], f"cannot read {file} as a JWKS: {error}"
        return keys


class FetchedKeys:
    def __init__(self, issuer: IssuerConfig, folder: Path, ca_dirs: Sequence[Path]) -> None:
        self._issuer, self._ca_dirs = issuer, ca_dirs
        self._file = folder / f"{hashlib.sha256(issuer.url.encode()).hexdigest()[:32]}.json"
        self._keys: Keys = []
        self._fetched = self._tried = 0.0
        self._fetching: Merged[None, None] = Merged()
        self.problem = ""
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
            kept = json.loads(self._file.read_bytes())
            self._keys, self._fetched = _usable(kept), float(kept["fetched"])

    def current(self) -> Keys:
        if self._keys and time.time() - self._fetched > EXPIRY:
            self._keys = []
        return self._keys

    async def having(self, kid: str | None) -> Keys:
        """The keys, fetched afresh if `kid` is not among them."""

        def known() -> bool:
            return any(kid in (name, None) for name, _ in self.current())

        if not known():
            await self._fetching.run(None, self._fetch)
            if not known() and self.problem:
                raise NoVerdictError(self.problem)
        return self.current()

    async def refresh(self) -> None:
        if self.problem or not 0 <= time.time() - self._fetched < REFRESH:
            await self._fetching.run(None, self._fetch)

    async def _fetch(self) -> None:
        if 0 <= time.time() - self._tried < RETRY:
            return
        # Only a fetch for a key that we lack is held against the next, so a rotation is seen at once.
        routine = time.time() - self._fetched >= REFRESH
        try:
            async with asyncio.timeout(TIMEOUT):
                keys = await self._download()
        except (httpx.HTTPError, httpx.InvalidURL, OSError, KunturError) as error:
            reason = f"no answer within {TIMEOUT} s" if isinstance(error, TimeoutError) else error
            self.problem = f"cannot get the keys of {self._issuer.url}: {reason}"
            self._tried = time.time()
            return
        self._keys, self._fetched, self.problem = keys, time.time(), ""
        self._tried = 0 if routine else time.time()
        try:
            await asyncio.to_thread(self._save)
        except OSError as error:
            self.problem = f"cannot keep the keys of {self._issuer.url} on disk: {error.strerror}"

    def _save(self) -> None:
        private_folder(self._file.parent)
        kept = {"issuer": self._issuer.url, "fetched": self._fetched, **as_jwks(self._keys)}
        write_atomically(self._file, json.dumps(kept))

    def _client(self) -> httpx.AsyncClient:
        context = ssl.create_default_context(cafile=self._issuer.ca_file)
        for folder in [] if self._issuer.ca_file else self._ca_dirs:
            context.load_verify_locations(capath=folder)
        return httpx.AsyncClient(verify=context, timeout=None, headers={"Accept-Encoding": "identity"})

    async def _download(self) -> Keys:
        url = urlsplit(self._issuer.url.rstrip("/"))
        async with await asyncio.to_thread(self._client) as client:
            try:
                found = await _get(client, f"{url.geturl()}/.well-known/openid-configuration")
            except KunturError:
                if not url.path:
                    raise
                # RFC 8414 puts the issuer's path last, and the WLCG profile allows either.
                found = await _get(client, f"https://{url.netloc}/.well-known/openid-configuration{url.path}")
            if found.get("issuer") != self._issuer.url:
                raise KunturError(f"it calls itself {str(found.get('issuer'))[:200]!r}")
            if not str(found.get("jwks_uri")).startswith("https://"):
                raise KunturError("its jwks_uri is not an https URL")
            document = await _get(client, found["jwks_uri"])
        if not isinstance(document.get("keys"), list):
            raise KunturError(f"{found['jwks_uri']} is not a JWKS")
        return _usable(document)


async def _get(client: httpx.AsyncClient, url: str) -> dict[str, Any]:
    body = b""
    async with client.stream("GET", url) as response:
        if response.status_code != 200:
            raise KunturError(f"{url} answers with status {response.status_code}")
        async for chunk in response.aiter_bytes():
            if len(body := body + chunk) > _LARGEST:
                raise KunturError(f"{url} is larger than 1 MB")
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(document := json.loads(body), dict):
            return document
    raise KunturError(f"{url} is not a JSON object")
