"""Doing work once, and noticing at the next use when a file that it rests on has changed."""

import asyncio
import os
import threading
from collections.abc import Awaitable, Callable, Hashable
from pathlib import Path
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")
Stamp = tuple[int, int, int] | None


def stamp_of(path: str | Path) -> Stamp:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_ctime_ns


class Grounds:
    """The files that a verdict rests on, and the time when it lapses."""

    def __init__(self, until: float) -> None:
        self.until = until
        self.stamps: dict[str, Stamp] = {}

    def note(self, path: Path) -> Stamp:
        """Call it before reading the file. A folder's stamp covers the files that it lacks."""
        return self.stamps.setdefault(str(path), stamp_of(path))

    def lapse_by(self, moment: float) -> None:
        self.until = min(self.until, moment)

    def hold(self, now: float) -> bool:
        return now < self.until and all(stamp_of(path) == stamp for path, stamp in self.stamps.items())


class Bounded(dict[K, V]):
    """Forgets its oldest entry when it is full."""

    def __init__(self, limit: int = 4096) -> None:
        self._limit = limit
        self._lock = threading.Lock()

    def put(self, key: K, value: V) -> V:
        with self._lock:
            if key not in self and len(self) >= self._limit:
                del self[next(iter(self))]
            self[key] = value
        return value


class Watched(Generic[V]):
    """What `read` makes of a file, as the file is now."""

    def __init__(self, path: Path, read: Callable[[Path], V]) -> None:
        self.path = path
        self._read = read
        self._kept: tuple[Stamp, V] | None = None
        self._lock = threading.Lock()

    def now(self, *, afresh: bool = False) -> V:
        """Read it `afresh` after a failure, which may have been the disk's and not the file's."""
        with self._lock:
            stamp = stamp_of(self.path)
            if afresh or self._kept is None or self._kept[0] != stamp:
                self._kept = stamp, self._read(self.path)
            return self._kept[1]


class Merged(Generic[K, V]):
    """Those who ask for the same thing at once share one piece of work, which outlives any of them."""

    def __init__(self) -> None:
        self._running: dict[K, asyncio.Future[V]] = {}

    def __len__(self) -> int:
        return len(self._running)

    def __contains__(self, key: K) -> bool:
        return key in self._running

    async def run(self, key: K, work: Callable[[], Awaitable[V]]) -> V:
        def finished(task: asyncio.Future[V]) -> None:
            del self._running[key]
            if not task.cancelled():
                task.exception()  # or asyncio logs it, if all who asked have left

        if key not in self._running:
            self._running[key] = asyncio.ensure_future(work())
            self._running[key].add_done_callback(finished)
        return await asyncio.shield(self._running[key])
