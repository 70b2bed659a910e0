"""Whether there is room for more jobs."""

import asyncio
import shutil
import time
from collections.abc import Mapping
from pathlib import Path

from kuntur.core.units import format_size

_GOOD_FOR = 0.5
_PATIENCE = 10


class Disks:
    def __init__(self, folders: Mapping[str, Path], least: int) -> None:
        self._folders, self._least = folders, least
        self._look: asyncio.Future[str] | None = None
        self._looked = 0.0

    async def shortage(self) -> str:
        if self._look is None or (self._look.done() and time.monotonic() > self._looked + _GOOD_FOR):
            self._look, self._looked = (
                asyncio.ensure_future(asyncio.to_thread(self._measure)),
                time.monotonic(),
            )
        if not self._look.done():
            await asyncio.wait([self._look], timeout=_PATIENCE)
        return self._look.result() if self._look.done() else "the gateway's file system does not answer"

    def _measure(self) -> str:
        for purpose, folder in self._folders.items():
            try:
                free = shutil.disk_usage(folder).free / 1024**2
            except OSError as error:
                return f"the gateway's disk for {purpose} cannot be used: {error.strerror}"
            if free < self._least:
                needs = format_size(self._least)
                return f"the gateway's disk for {purpose} has {format_size(free)} free, and needs {needs}"
        return ""
