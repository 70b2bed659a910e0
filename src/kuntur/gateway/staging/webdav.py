"""HTTP and WebDAV."""

import contextlib
import dataclasses
import re
import time
from collections.abc import AsyncIterator
from email.utils import mktime_tz, parsedate_tz
from functools import partial
from typing import BinaryIO

import httpx

from kuntur.gateway.staging.access import EXISTS, SETTLED, Access, Facts, Save, Version
from kuntur.gateway.staging.checksums import IN_HTTP, Tally, from_digest
from kuntur.gateway.staging.credential import Credential
from kuntur.gateway.staging.errors import TransferError
from kuntur.gateway.staging.places import Place
from kuntur.gateway.staging.streams import blocking, pour, read
from kuntur.gateway.staging.web import request, token_of

_PASSING = (408, 423, 425, 429, 500, 502, 503, 504, 507)
_NO_PARENT = (404, 409)
_WORTH_ASKING = 64 * 1024
_DEEPEST = 40


class WebDav(Access):
    @property
    def is_personal(self) -> bool:
        return bool(token_of(self) or (self.place.is_secure and self.credential.proxy))

    @contextlib.asynccontextmanager
    async def open(self, known: Version) -> AsyncIterator[tuple[Facts, Save]]:
        # A date alone would miss a file that was replaced by an older one.
        unless = {"If-None-Match": known["etag"]} if "etag" in known else {}
        refusal = None
        # Public web servers turn away a token that they do not know.
        anonymous = dataclasses.replace(self, credential=Credential(self.credential.proxy))
        for access in [self, anonymous] if token_of(self) else [self]:
            async with access._with_digest("GET", unless) as response:
                if response.status_code == 200 or (response.status_code == 304 and unless):
                    facts = self._facts(response) if response.status_code == 200 else Facts(version=known)
                    yield facts, partial(pour, response.aiter_raw(), meter=self.meter)
                    return
                refusal = refusal or _failure(response)
                if response.status_code not in (400, 401, 403, 404):
                    break
        assert refusal
        raise refusal

    async def exists(self) -> bool | None:
        response = await self._ask("HEAD", self.place)
        return {200: True, 404: False}.get(response.status_code)

    async def store(self, file: BinaryIO, size: int, tally: Tally, *, replace: bool) -> None:
        async def body() -> AsyncIterator[bytes]:
            tally.restart()
            while tally.size < size:
                yield await blocking(read, file, size, tally)
                self.meter.reached(tally.size)

        headers = {"Content-Length": str(size), "Content-Type": "application/octet-stream"}
        headers |= {} if replace else {"If-None-Match": "*"}
        headers |= {"Expect": "100-continue"} if size > _WORTH_ASKING else {}
        made_folders = False
        while True:
            async with request(self, "PUT", self.place, headers, body) as response:
                status = response.status_code
            if status in _NO_PARENT and not made_folders:
                made_folders = True
                await self._make_parent(self.place, _DEEPEST)
            elif status != 417 or not headers.pop("Expect", None):
                break
        if not response.is_success:
            raise TransferError(EXISTS) if status == 412 else _failure(response)

    async def facts(self) -> Facts:
        async with self._with_digest("HEAD", {}) as response:
            return self._facts(response) if response.status_code == 200 else Facts()

    async def delete(self) -> None:
        await self._ask("DELETE", self.place)

    async def _make_parent(self, place: Place, depth: int) -> None:
        parent = dataclasses.replace(place, path=place.path.rstrip("/").rpartition("/")[0] + "/")
        if parent.path.strip("/") and depth and (await self._ask("MKCOL", parent)).status_code in _NO_PARENT:
            await self._make_parent(parent, depth - 1)
            await self._ask("MKCOL", parent)

    async def _ask(self, method: str, place: Place) -> httpx.Response:
        async with request(self, method, place, {}) as response:
            if (
                response.status_code in _PASSING and response.status_code != 500
            ):  # some say that for a bad HEAD
                raise _failure(response)
            return response

    @contextlib.asynccontextmanager
    async def _with_digest(self, method: str, headers: dict[str, str]) -> AsyncIterator[httpx.Response]:
        if self.kind:
            async with request(
                self, method, self.place, headers | {"Want-Digest": IN_HTTP[self.kind]}
            ) as response:
                # How XRootD's server says that it has no checksum, and hides the real cause if there is one.
                if response.status_code not in (403, 405, 500):
                    yield response
                    return
        async with request(self, method, self.place, headers) as response:
            yield response

    def _facts(self, response: httpx.Response) -> Facts:
        headers = response.headers
        length = headers.get("content-length", "")
        size = int(length) if re.fullmatch("[0-9]{1,18}", length) else None
        sums = from_digest(headers.get("digest", "")) if self.kind else {}
        version = dict(sums)
        if re.fullmatch(r'"[!#-~]{1,200}"', etag := headers.get("etag", "")):
            version["etag"] = etag
        changed, now = _moment(headers.get("last-modified")), _moment(headers.get("date")) or time.time()
        if changed is not None:
            version["changed"] = str(changed)
        # Web servers make their ETags from that time, too.
        is_fresh = changed is not None and now - changed < SETTLED and not sums
        if not version or is_fresh or "no-store" in headers.get("cache-control", ""):
            return Facts(size, sums)
        return Facts(size, sums, version | {"size": str(size)})


def _moment(text: str | None) -> int | None:
    with contextlib.suppress(ValueError, OverflowError):
        return mktime_tz(parts) if (parts := parsedate_tz(text)) else None
    return None


def _failure(response: httpx.Response) -> TransferError:
    status, wait = response.status_code, response.headers.get("retry-after", "")
    return TransferError(
        f"the server answered {status} {httpx.codes.get_reason_phrase(status)}".strip(),
        transient=status in _PASSING,
        wait=int(wait) if re.fullmatch("[0-9]{1,9}", wait) else 0,
    )
