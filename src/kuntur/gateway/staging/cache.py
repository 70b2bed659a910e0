"""Inputs that are kept for later jobs. Each is one file: the content, and after it the version."""

import asyncio
import contextlib
import hashlib
import json
import os
import re
import time
from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from kuntur.core.files import private_folder
from kuntur.gateway.staging.access import Version
from kuntur.gateway.staging.streams import blocking, closing, write

_TRAILER = 1024
_OURS = re.compile(r"[0-9a-f]{64}(\.new)?")


@dataclass(frozen=True)
class Kept:
    file: BinaryIO
    size: int
    version: Version


class Claims(dict[str, asyncio.Event]):
    """Who comes second waits for the event."""

    @contextlib.contextmanager
    def claim(self, key: str) -> Iterator[Callable[[], None]]:
        """Gives a function that ends it early."""

        def end() -> None:
            if self.get(key) is event:
                del self[key]
            event.set()

        self.setdefault(key, event := asyncio.Event())
        try:
            yield end
        finally:
            end()


class Cache:
    def __init__(self, folder: Path, size: int, lifetime: float) -> None:
        self.folder, self.size, self._lifetime = folder, size, lifetime
        self.asking, self.filling = Claims(), Claims()
        self._used = size  # until it has been counted

    @staticmethod
    def key(*parts: object) -> str:
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest()

    @contextlib.asynccontextmanager
    async def open(self, key: str) -> AsyncIterator[Kept | None]:
        """An open file stays whole, whatever happens to the cache."""
        kept = await blocking(self._open, key)
        async with closing(kept.file) if kept else contextlib.nullcontext():
            yield kept

    def _open(self, key: str) -> Kept | None:
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError), contextlib.ExitStack() as stack:
            file = stack.enter_context(open(self.folder / key, "rb"))
            size = file.seek(-_TRAILER, os.SEEK_END)
            trailer = json.loads(file.read())
            if trailer["size"] == size:
                os.utime(file.fileno())
                stack.pop_all()
                return Kept(file, size, trailer["version"])
        return None

    @contextlib.asynccontextmanager
    async def fill(self, key: str, version: Version) -> AsyncIterator[BinaryIO]:
        """A file to write. It is kept if the block ends well."""
        path = self.folder / f"{key}.new"

        def create() -> BinaryIO:
            private_folder(self.folder)
            path.unlink(missing_ok=True)  # a transfer from before a crash may still write to it
            return open(path, "x+b")

        def commit() -> int:
            size = os.lseek(file.fileno(), 0, os.SEEK_END)
            write(file, json.dumps({"size": size, "version": version}).encode().ljust(_TRAILER))
            os.fsync(file.fileno())
            path.replace(self.folder / key)
            return size + _TRAILER

        try:
            async with closing(await blocking(create)) as file:
                yield file
                added = await blocking(commit)
        finally:
            with contextlib.suppress(OSError):
                await blocking(path.unlink)
        self._used += added
        if self._used > self.size:
            await self.trim()

    async def forget(self, key: str) -> None:
        await blocking((self.folder / key).unlink, True)

    async def trim(self) -> None:
        self._used = await blocking(self._trim)

    def _trim(self) -> int:
        files = []
        with contextlib.suppress(FileNotFoundError), os.scandir(self.folder) as entries:
            for entry in entries:
                key, _, partial = entry.name.partition(".")
                if _OURS.fullmatch(entry.name) and not (partial and key in self.filling):
                    with contextlib.suppress(FileNotFoundError):
                        facts = entry.stat()
                        files.append((0 if partial else facts.st_mtime, facts.st_size, entry.path))
        used = sum(size for _, size, _ in files)
        # Well below the limit, so that the next file does not set this off again.
        goal = self.size * 0.9 if used > self.size else self.size
        for last_used, size, path in sorted(files):
            if used <= goal and last_used > time.time() - self._lifetime:
                break
            Path(path).unlink(missing_ok=True)
            used -= size
        return used
