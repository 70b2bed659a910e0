"""HTTPS with proxy certificates."""

import asyncio
import contextlib
import logging
import os
import socket
import ssl
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

import uvicorn
from cryptography import x509
from starlette.types import ASGIApp
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from kuntur.core.errors import KunturError

log = logging.getLogger(__name__)

_LONGEST_HEAD = 256 * 1024
_HEAD_TIMEOUT = 60
_STALL = 120
_MOST_CONNECTIONS = 2000
_MOST_FROM_ONE_ADDRESS = 500


class _Protocol(HttpToolsProtocol):
    """Hands the client's certificates to the application, and limits what a client can hold on to."""

    _open: ClassVar[Counter[str]] = Counter()  # by the client's address

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        # Python 3.11 has no public way to the chain.
        chain = transport.get_extra_info("ssl_object")._sslobj.get_unverified_chain() or ()
        chain = [each for each in chain if each is not None]
        self.app_state = {"chain": tuple(each.public_bytes(ssl._ssl.ENCODING_DER) for each in chain)}  # type: ignore[attr-defined]
        self._head: int | None = 0
        self._deadline = self.loop.call_later(_HEAD_TIMEOUT, transport.abort)
        with contextlib.suppress(OSError):  # the kernel ends it, should the client stop reading
            transport.get_extra_info("socket").setsockopt(
                socket.SOL_TCP, socket.TCP_USER_TIMEOUT, int(_STALL * 1000)
            )
        self._address = self.client[0] if self.client else ""
        self._open[self._address] += 1
        if self._open[self._address] > _MOST_FROM_ONE_ADDRESS:
            self.send_400_response(f"One address has at most {_MOST_FROM_ONE_ADDRESS} connections.")

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        if self._head is not None:
            self._head += len(data)
            if self._head > _LONGEST_HEAD and not self.transport.is_closing():
                self.send_400_response(f"A request's head has at most {_LONGEST_HEAD} bytes.")

    def on_message_begin(self) -> None:
        super().on_message_begin()
        if self._head is None:
            self._deadline.cancel()
            self._head, self._deadline = 0, self.loop.call_later(_HEAD_TIMEOUT, self.transport.abort)

    def on_headers_complete(self) -> None:
        self._head = None
        self._deadline.cancel()
        super().on_headers_complete()

    def on_response_complete(self) -> None:
        """One more byte, such as of a body that was refused, would stop uvicorn's own timer for good."""
        if self._head is None and not self.pipeline:
            self._deadline = self.loop.call_later(_STALL, self.transport.abort)
        super().on_response_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        self._open[self._address] -= 1
        if not self._open[self._address]:
            del self._open[self._address]
        self._deadline.cancel()
        super().connection_lost(exc)


class Tls:
    """OpenSSL looks in the folders for each CA as it meets it; the Authority then judges the chain."""

    def __init__(self, ca_dirs: Sequence[Path]) -> None:
        self.context = context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.verify_mode = ssl.CERT_OPTIONAL
        context.verify_flags |= ssl.VERIFY_ALLOW_PROXY_CERTS
        context.num_tickets = 0  # a resumed session has lost its chain
        context.options |= ssl.OP_NO_TICKET
        for folder in ca_dirs:
            context.load_verify_locations(capath=folder)
        self.ends = 0.0
        self._loaded = ""

    def present(self, certificate: str, key: str) -> None:
        """From the next connection on. A pair that does not fit changes nothing."""
        if (pem := f"{certificate}\n{key}") == self._loaded:
            return
        with open(os.memfd_create("host"), "w") as file:
            file.write(pem)
            file.flush()
            try:
                ends = x509.load_pem_x509_certificate(certificate.encode()).not_valid_after_utc.timestamp()
                for context in (ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), self.context):
                    context.load_cert_chain(f"/proc/self/fd/{file.fileno()}", password="")
            except (ssl.SSLError, ValueError) as error:
                raise KunturError(f"the host certificate and its key cannot be used: {error}") from None
        log.info("presenting a new host certificate")
        self._loaded, self.ends = pem, ends


async def serve(application: ASGIApp, listener: socket.socket, tls: Tls) -> None:
    config = uvicorn.Config(
        application,
        http=_Protocol,
        ws="none",
        lifespan="off",
        log_config=None,
        log_level="error",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=60,
        limit_concurrency=_MOST_CONNECTIONS,
    )
    config.load()
    config.ssl = tls.context
    await uvicorn.Server(config).serve([listener])
