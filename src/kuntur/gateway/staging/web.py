"""One HTTP request, through its redirects, to addresses that have been checked."""

import base64
import contextlib
import os
import re
import ssl
from collections.abc import AsyncIterable, AsyncIterator, Callable, Mapping
from typing import cast
from urllib.parse import unquote, urljoin

import httpcore
import httpx

from kuntur.gateway.staging.access import MOST_REDIRECTS, Access
from kuntur.gateway.staging.connection import Connection
from kuntur.gateway.staging.errors import ForbiddenError, TransferError
from kuntur.gateway.staging.places import Place

Body = Callable[[], AsyncIterator[bytes]]
_SIGNED = re.compile(r"(^|&)(authz|access_token|sig|signature|x-\w+-signature)=", re.IGNORECASE)


def token_of(access: Access) -> str | None:
    """None for a URL that carries its own authorisation."""
    place = access.place
    if place.is_secure and not place.user and not _SIGNED.search(place.query):
        return access.credential.storage_token
    return None


@contextlib.asynccontextmanager
async def request(
    access: Access, method: str, place: Place, headers: Mapping[str, str], body: Body | None = None
) -> AsyncIterator[httpx.Response]:
    try:
        for _ in range(MOST_REDIRECTS + 1):
            async with _hop(access, method, place, headers, body) as response:
                if not response.has_redirect_location:
                    yield response
                    return
                place = _redirected(access, place, response.headers["location"])
    except (httpcore.NetworkError, httpcore.ProtocolError) as error:
        raise _explained(error, place) from None
    except (httpx.InvalidURL, UnicodeError):
        raise TransferError("it is not a valid URL") from None
    raise TransferError(f"it redirects more than {MOST_REDIRECTS} times")


def _redirected(access: Access, place: Place, location: str) -> Place:
    try:
        target = Place.of(urljoin(place.url, location))
    except (ValueError, TransferError):
        target = None
    if not target or not target.scheme.startswith("http"):
        raise ForbiddenError("it redirects to something that is no HTTP URL")
    if not target.is_secure and (token := token_of(access)) and token in unquote(target.target):
        raise ForbiddenError("it redirects to plain HTTP with the token in the URL")
    return target


def _authorisation(access: Access, place: Place) -> dict[str, str]:
    named = access.place
    if named.user and (place.scheme, place.authority) == (named.scheme, named.authority):
        name, _, password = named.user.partition(":")
        return {"Authorization": "Basic " + base64.b64encode(unquote(f"{name}:{password}").encode()).decode()}
    if place.is_secure and access.guard.may_have_token(place, named) and (token := token_of(access)):
        return {"Authorization": f"Bearer {token}"}
    return {}


@contextlib.asynccontextmanager
async def _hop(
    access: Access, method: str, place: Place, headers: Mapping[str, str], body: Body | None
) -> AsyncIterator[httpx.Response]:
    addresses = await access.guard.addresses(place)
    proxy = access.credential.proxy if access.place.is_secure else None  # as is_personal says
    tls = await access.trust.context(proxy) if place.is_secure else None
    usual = {"Host": place.authority, "User-Agent": "kuntur", "Accept": "*/*", "Accept-Encoding": "identity"}
    sent = httpx.Headers({**usual, **_authorisation(access, place), **headers}).raw
    url = httpcore.URL(scheme="http", host="checked", port=80, target=httpx.URL(place.url).raw_path)
    try:
        connection = await Connection.open(place, addresses, tls)
    except OSError as error:
        raise httpcore.ConnectError from error

    async def content() -> AsyncIterator[bytes]:
        if "Expect" in headers and (answer := await connection.early_answer()):
            raise _AnsweredError(answer)
        if body:
            async for block in body():
                yield block

    async with contextlib.aclosing(connection):
        try:
            reply = await httpcore.AsyncHTTP11Connection(url.origin, connection).handle_async_request(
                httpcore.Request(method, url, headers=sent, content=content())
            )
            parts = cast(AsyncIterable[bytes], reply.stream)
            response = httpx.Response(reply.status, headers=reply.headers, stream=_Parts(parts))
        except _AnsweredError as early:
            response = early.response
        yield response


class _Parts(httpx.AsyncByteStream):
    def __init__(self, parts: AsyncIterable[bytes]) -> None:
        self._parts = parts

    def __aiter__(self) -> AsyncIterator[bytes]:
        return aiter(self._parts)


class _AnsweredError(Exception):
    def __init__(self, response: httpx.Response) -> None:
        self.response = response


def _explained(error: BaseException, place: Place) -> TransferError:
    while deeper := error.__cause__ or error.__context__:
        if isinstance(error, OSError):
            break
        error = deeper
    if isinstance(error, ssl.SSLCertVerificationError):
        return TransferError(f"the certificate of {place.host} is not trusted: {error.verify_message}")
    reason = getattr(error, "reason", None) or ""
    if isinstance(error, ssl.SSLError) and re.search(
        "ALERT_.*(CERTIFICATE|UNKNOWN_CA|ACCESS_DENIED)", reason
    ):
        return TransferError(f"{place.host} refused the job's proxy, or wants one: {reason}")
    if isinstance(error, ConnectionError) and error.errno:
        reason = os.strerror(error.errno)
    # The library quotes a header that it will not send, which may be the token.
    cause = reason or re.sub(r"(bytearray\()?b['\"].*", "", str(error)).strip(": ") or "no answer"
    return TransferError(f"the connection to {place.host} failed: {cause}", transient=True)
