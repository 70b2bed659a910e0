"""TLS towards storage."""

import os
import ssl
import time
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

from kuntur.gateway.staging.errors import TransferError
from kuntur.gateway.staging.streams import blocking

_FRESH_FOR = 600  # a context remembers the CAs that it has met


class Trust:
    def __init__(self, ca_dirs: Sequence[Path], *, also_system: bool) -> None:
        system = ssl.get_default_verify_paths().capath or "/etc/ssl/certs"
        self.ca_dirs = [*ca_dirs, *[Path(system)] * also_system]
        self._also_system = also_system
        self._context = lru_cache(32)(self._build)

    async def context(self, proxy: str | None) -> ssl.SSLContext:
        return await blocking(self._context, proxy, time.monotonic() // _FRESH_FOR)

    def _build(self, proxy: str | None, _period: float) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.post_handshake_auth = True
        for folder in self.ca_dirs:
            context.load_verify_locations(capath=folder)
        if self._also_system:
            context.load_default_certs()
        if proxy:
            with open(os.memfd_create("proxy"), "w") as file:  # OpenSSL wants a path
                file.write(proxy)
                file.flush()
                try:
                    context.load_cert_chain(f"/proc/self/fd/{file.fileno()}", password="")
                except ssl.SSLError as error:
                    raise TransferError(f"the delegated proxy cannot be used: {error.reason}") from None
        return context
