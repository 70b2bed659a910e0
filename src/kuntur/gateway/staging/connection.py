"""The connection under an HTTP request.

httpx's own looks the host up again, and hands over one TLS record at a time, which costs several times the CPU.
"""

import asyncio
import contextlib
import re
import ssl
from collections.abc import Sequence
from typing import Any

import httpcore
import httpx

from kuntur.gateway.staging.places import Address, Place
from kuntur.gateway.staging.streams import BLOCK

_CONNECT_WITHIN = 15
_CONTINUE_WITHIN = 2


class Connection(httpcore.AsyncNetworkStream):
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer

    @classmethod
    async def open(
        cls, place: Place, addresses: Sequence[Address], tls: ssl.SSLContext | None
    ) -> "Connection":
        """To the first address that answers. Raises OSError."""
        options: dict[str, Any] = {"ssl": tls, "server_hostname": place.host} if tls else {}

        async def to(address: Address) -> Connection:
            async with asyncio.timeout(_CONNECT_WITHIN):
                return cls(*await asyncio.open_connection(str(address), place.port, limit=BLOCK, **options))

        for address in addresses[:-1]:
            with contextlib.suppress(OSError):
                return await to(address)
        return await to(addresses[-1])

    async def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        try:
            return await self._reader.read(BLOCK)
        except OSError as error:
            raise httpcore.ReadError from error

    async def write(self, buffer: bytes, timeout: float | None = None) -> None:
        try:
            if self._writer.is_closing():
                raise ConnectionResetError
            self._writer.write(buffer)
            await self._writer.drain()
        except OSError as error:
            raise httpcore.WriteError from error

    async def aclose(self) -> None:
        self._writer.transport.abort()

    async def early_answer(self) -> httpx.Response | None:
        """To Expect: 100-continue. Storage redirects or refuses an upload before it takes the body."""
        head = b""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_CONTINUE_WITHIN) as waiting:
                while b"\r\n\r\n" not in head and len(head) < 65536 and (part := await self.read(BLOCK)):
                    head += part
                    waiting.reschedule(None)
        if not (status := re.match(rb"HTTP/1\.\d ([2-5]\d\d)", head)):
            return None
        fields = re.findall(rb"\n([\w-]+):[ \t]*([^\r\n]*)", head.partition(b"\r\n\r\n")[0])
        # Success without the body is none.
        return httpx.Response(int(status[1]) if status[1] >= b"300" else 417, headers=fields)
