"""file: URLs, in the folders that the admin allows, as the job's account."""

import contextlib
from collections.abc import AsyncIterator
from dataclasses import replace
from typing import BinaryIO

from kuntur.gateway.deputy.client import Session
from kuntur.gateway.staging.access import Access, Facts, Save, Version
from kuntur.gateway.staging.checksums import Tally
from kuntur.gateway.staging.streams import closing, copy, size_of


class Files(Access):
    @contextlib.asynccontextmanager
    async def open(self, known: Version) -> AsyncIterator[tuple[Facts, Save]]:
        folder, name = self._where()
        async with closing(await folder.open(name)) as file:
            size = await size_of(file)
            yield Facts(size), lambda target, tally: copy(file, size, target, tally, self.meter)

    async def exists(self) -> bool:
        folder, name = self._where()
        try:
            return bool(await folder.entries(name))
        except FileNotFoundError:
            return False

    async def store(self, file: BinaryIO, size: int, tally: Tally, *, replace: bool) -> None:
        folder, name = self._where()
        async with closing(await folder.open(name, write=True)) as target:
            await copy(file, size, target, tally, self.meter)

    async def facts(self) -> Facts:
        return Facts()

    async def delete(self) -> None:
        folder, name = self._where()
        await folder.remove(name)

    def _where(self) -> tuple[Session, str]:
        """As a session folder, so that no link leads out of it."""
        folder, name = self.guard.folder_of(self.place)
        return replace(self.session, path=folder), name
