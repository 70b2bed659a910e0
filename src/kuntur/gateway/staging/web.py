"""One HTTP request, through its redirects, to addresses that have been checked."""

import asyncio
import base64
import contextlib
import os
import re
import ssl
from collections.abc import AsyncIterator, Callable, Mapping
from typing import Any
from urllib.parse import unquote, urljoin

import httpx

from kuntur.gateway.staging.access import MOST_REDIRECTS, Access
from kuntur.gateway.staging.errors import ForbiddenError, TransferError
from kuntur.gateway.staging.places import Place

Body = Callable[[], AsyncIterator[bytes]]
_CONNECT_WITHIN = 15
_CONTINUE_WITHIN = 2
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
    except (httpx.TransportError, ssl.SSLError) as error:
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
    """The transport knows no proxy variables and no cookies, and is given an address, so it resolves nothing."""
    addresses = await access.guard.addresses(place)
    context = await access.trust.context(access.credential.proxy if access.place.is_secure else None)
    usual = {"Host": place.authority, "User-Agent": "kuntur", "Accept": "*/*", "Accept-Encoding": "identity"}
    sent = {**usual, **_authorisation(access, place), **headers}
    async with httpx.AsyncHTTPTransport(verify=context, trust_env=False) as transport:
        for address in addresses:
            asking = _Asking()
            extensions = {
                "sni_hostname": place.host,
                "timeout": {"connect": _CONNECT_WITHIN},
                "trace": asking.note,
            }
            url = httpx.URL(place.url).copy_with(host=str(address))
            content = body and (asking.before(body) if "Expect" in headers else body())
            try:
                response = await transport.handle_async_request(
                    httpx.Request(method, url, headers=sent, content=content, extensions=extensions)
                )
                break
            except _AnsweredError as early:
                response = early.response
                break
            except (httpx.ConnectError, httpx.ConnectTimeout):
                if address == addresses[-1]:
                    raise
        yield response


class _AnsweredError(Exception):
    def __init__(self, response: httpx.Response) -> None:
        self.response = response


class _Asking:
    """Expect: 100-continue, which httpx lacks. Storage redirects or refuses an upload before it takes the body."""

    _stream: Any

    async def note(self, event: str, details: Mapping[str, Any]) -> None:
        if event in ("connection.connect_tcp.complete", "connection.start_tls.complete"):
            self._stream = details["return_value"]

    async def before(self, body: Body) -> AsyncIterator[bytes]:
        head = b""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_CONTINUE_WITHIN) as waiting:
                while (
                    b"\r\n\r\n" not in head and len(head) < 65536 and (part := await self._stream.read(65536))
                ):
                    head += part
                    waiting.reschedule(None)
        if status := re.match(rb"HTTP/1\.\d ([2-5]\d\d)", head):
            fields = re.findall(rb"\n([\w-]+):[ \t]*([^\r\n]*)", head.partition(b"\r\n\r\n")[0])
            # Success without the body is none.
            raise _AnsweredError(
                httpx.Response(int(status[1]) if status[1] >= b"300" else 417, headers=fields)
            )
        async for block in body():
            yield block


def _explained(error: BaseException, place: Place) -> TransferError:
    while deeper := error.__cause__ or error.__context__:
        if isinstance(error, ssl.SSLError):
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
    cause = reason or str(error) or type(error).__name__
    return TransferError(f"the connection to {place.host} failed: {cause}", transient=True)
