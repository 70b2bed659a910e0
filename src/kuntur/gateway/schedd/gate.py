"""Who gets into the schedd, and whose each job is. The Authority decides both."""

import asyncio
import contextlib
import os
import re
import time
from collections.abc import Iterator
from typing import BinaryIO

from kuntur.auth.identity import Client, NotAllowedError, Right
from kuntur.condor.ads import Ad, whole
from kuntur.condor.queue import Queue
from kuntur.core.errors import KunturError
from kuntur.gateway.schedd.certificates import Certificates
from kuntur.gateway.schedd.places import Places
from kuntur.gateway.schedd.register import Register, domain_of
from kuntur.gateway.schedd.tokens import Tokens
from kuntur.gateway.works import Works

_GLANCE = 0.1
_REVIEW = 1


class Gate:
    def __init__(self, works: Works, places: Places, queue: Queue) -> None:
        self._authority, self._places = works.authority, places
        register = Register(places.register, max(works.config.identity.lease_idle, works.config.wait_timeout))
        self._tokens = Tokens(works, places, register)
        self._certificates = Certificates(works, places, register, queue)
        self._log: BinaryIO | None = None
        self._unfinished_line = b""
        self._lacks_a_key = False
        self.troubles = {"keys": "", "certificates": ""}

    async def run(self) -> None:
        # Apart, for an issuer may be slow.
        await asyncio.gather(self._tokens.serve(), self._keep_keys(), self._keep_certificates())

    async def client(self, ad: Ad, proxy: str | None) -> Client:
        """Raises KunturError. Only the schedd can set the attributes that this reads."""
        user = str(ad.get("KunturClient"))
        identity = self._tokens.identity(user, ad) or await asyncio.to_thread(
            self._certificates.identity, proxy, whole(ad.get("QDate"))
        )
        if domain_of(identity) != user.partition("@")[2]:
            raise NotAllowedError(f"its proxy is that of {identity.name}, who did not submit it")
        client = await self._authority.client_for(identity)
        if Right.CREATE not in identity.rights:
            raise NotAllowedError("its credential does not allow new jobs")
        if client.account != ad.get("Owner"):
            raise NotAllowedError(f"{identity.name} now has the account {client.account}; submit it again")
        return client

    async def _keep_keys(self) -> None:
        while True:
            with self._noting("keys"):
                lacking, self._lacks_a_key = self._lacks_a_key, False
                await (self._tokens.look_for_new_keys() if lacking else self._tokens.publish_keys())
            await asyncio.sleep(_REVIEW)

    async def _keep_certificates(self) -> None:
        due = 0.0
        while True:
            text = self._news()
            mark = self._places.log_mark
            self._lacks_a_key |= "Key ID is not published" in text
            line = rf"^{mark} [\d/: ]+(?:\([\w:]+\) )*SSL authentication succeeded to (/[ -~]+)$"
            names = dict.fromkeys(re.findall(line, text, re.MULTILINE)) if text else {}
            if names or time.monotonic() > due:
                with self._noting("certificates"):
                    for name in names:
                        await self._certificates.meet(name)
                    await self._certificates.publish()
                due = time.monotonic() + _REVIEW
            await asyncio.sleep(_GLANCE)

    def _news(self) -> str:
        """The whole lines that the schedd has logged since the last call."""
        text = self._unfinished_line
        with contextlib.suppress(FileNotFoundError):
            self._log = self._log or self._places.security_log.open("rb", buffering=0)
            rotated = not os.path.samestat(os.fstat(self._log.fileno()), self._places.security_log.stat())
            text += self._log.read()
            if rotated:
                self._log.close()
                self._log = None
        lines, _, self._unfinished_line = text.rpartition(b"\n")
        return lines.decode(errors="replace")

    @contextlib.contextmanager
    def _noting(self, what: str) -> Iterator[None]:
        try:
            yield
            self.troubles[what] = ""
        except (KunturError, OSError) as error:
            self.troubles[what] = f"cannot give the schedd its clients' {what}: {error}"
