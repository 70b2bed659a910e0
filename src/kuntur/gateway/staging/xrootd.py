"""XRootD."""

import calendar
import contextlib
import re
import time
from collections.abc import AsyncIterator
from typing import BinaryIO

from kuntur.gateway.staging.access import EXISTS, SETTLED, Access, Facts, Save, Version
from kuntur.gateway.staging.checksums import Tally, declared
from kuntur.gateway.staging.errors import TransferError
from kuntur.gateway.staging.streams import copy, size_of
from kuntur.gateway.staging.xrootd_client import ServerError, run

_NOT_FOUND, _EXISTS = 3011, 3018


class XRootD(Access):
    @contextlib.asynccontextmanager
    async def open(self, known: Version) -> AsyncIterator[tuple[Facts, Save]]:
        async def save(file: BinaryIO, tally: Tally) -> None:
            await run(self, lambda _: ["xrdcp", "--nopbar", "--infiles", "url", "-"], file, "out")
            await copy(file, await size_of(file), None, tally, self.meter)

        yield await self.facts(), save

    async def exists(self) -> bool | None:
        try:
            return bool(await self._ask("stat"))
        except ServerError as error:
            if error.transient:
                raise
            return False if error.code == _NOT_FOUND else None

    async def store(self, file: BinaryIO, size: int, tally: Tally, *, replace: bool) -> None:
        options = ["--nopbar", "--posc", "--path", *["--force"] * replace]
        try:
            await run(self, lambda place: ["xrdcp", *options, "-", place.url], file, "in")
        except ServerError as error:
            raise (TransferError(EXISTS) if error.code == _EXISTS else error) from None
        await copy(file, size, None, tally, self.meter)

    async def facts(self) -> Facts:
        if "authz=" in self.place.query:  # xrdfs would show the secret among its arguments
            return Facts()
        try:
            status = await self._ask("stat")
        except ServerError:
            return Facts()
        sums = {}
        if self.kind:
            with contextlib.suppress(ServerError):
                answer = await self._ask("query", "checksum")
                with contextlib.suppress(TransferError):  # a type that is unknown here
                    sums = declared(":".join(answer.split()[:2]))
        size = re.search(r"^Size: +(\d+)$", status, re.MULTILINE)
        changed = re.search(r"^MTime: +(\d{4})-(\d\d)-(\d\d) (\d\d):(\d\d):(\d\d)$", status, re.MULTILINE)
        if not size or not changed:
            return Facts(None, sums)
        settled = sums or time.time() - calendar.timegm(tuple(map(int, changed.groups()))) >= SETTLED
        return Facts(int(size[1]), sums, {"size": size[1], "changed": changed[0], **sums} if settled else {})

    async def delete(self) -> None:
        await self._ask("rm")

    async def _ask(self, *words: str) -> str:
        return await run(
            self, lambda at: ["xrdfs", f"{at.scheme}://{at.authority}", *words, "/" + at.target.lstrip("/")]
        )
