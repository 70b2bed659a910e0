"""Bytes on their way, without blocking the loop."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, BinaryIO, TypeVar

from kuntur.core.units import format_size
from kuntur.gateway.staging.checksums import Tally
from kuntur.gateway.staging.errors import TransferError

T = TypeVar("T")
BLOCK = 1 << 20
_PROGRESS = 64 * 1024
_SLOW_DISK = 5 * 1024**2  # a second
# Not the loop's own few, which one client's slow name server or file system would take from the whole service.
_THREADS = ThreadPoolExecutor(128, "staging")


def in_thread(function: Callable[..., T], *arguments: Any) -> "asyncio.Future[T]":
    return asyncio.get_running_loop().run_in_executor(_THREADS, function, *arguments)


async def finished(work: "asyncio.Future[T]") -> T:
    """If cancelled, it still waits for `work`, which uses files that the caller is about to close."""
    try:
        return await asyncio.shield(work)
    except asyncio.CancelledError:
        while not work.done():
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.wait([work])
        work.cancelled() or work.exception()
        raise


async def blocking(function: Callable[..., T], *arguments: Any) -> T:
    return await finished(in_thread(function, *arguments))


@contextlib.asynccontextmanager
async def closing(file: BinaryIO) -> AsyncIterator[BinaryIO]:
    """On a network file system it is the close that waits, and that finds the disk full."""
    try:
        yield file
    finally:
        await blocking(file.close)


class Meter:
    """Ends a try that stalls or grows too large."""

    def __init__(self, patience: float, largest: int) -> None:
        self.patience, self._largest = patience, largest
        self._timeout: asyncio.Timeout | None = None
        self._since = 0

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(self.patience) as self._timeout:
                yield
        except TimeoutError:
            raise TransferError(f"it stalled for {self.patience:g} s", transient=True) from None
        finally:
            self._timeout = None

    def admit(self, size: int | None) -> None:
        if size and size > self._largest * 1024**2:
            raise TransferError(f"it is larger than this site's limit of {format_size(self._largest)}")

    def reached(self, position: int) -> None:
        self.admit(position)
        if abs(position - self._since) >= _PROGRESS:
            self._since = position
            self.allow(0)

    def allow(self, size: int) -> None:
        """Starts the wait afresh, with time for a slow disk to take `size` bytes without a sign of progress."""
        if self._timeout and not self._timeout.expired():
            self._timeout.reschedule(asyncio.get_running_loop().time() + self.patience + size / _SLOW_DISK)


def write(file: BinaryIO, data: bytes) -> None:
    """Past the file's buffer, since another process may share its position."""
    rest = memoryview(data)
    while rest:
        rest = rest[os.write(file.fileno(), rest) :]


async def pour(chunks: AsyncIterator[bytes], file: BinaryIO, tally: Tally, meter: Meter) -> None:
    """One block is summed and written while the next arrives."""

    def store(parts: list[bytes]) -> None:
        block = b"".join(parts)
        tally.add(block)
        write(file, block)

    storing = in_thread(store, [])
    parts, position, stored = [], 0, 0
    try:
        async for chunk in chunks:
            parts.append(chunk)
            position += len(chunk)
            meter.reached(position)
            if position - stored >= BLOCK or len(parts) > 10_000:
                await finished(storing)
                storing, parts, stored = in_thread(store, parts), [], position
    finally:
        await finished(storing)
    await blocking(store, parts)


async def copy(source: BinaryIO, size: int, target: BinaryIO | None, tally: Tally, meter: Meter) -> None:
    """With no target it only sums."""

    def step() -> None:
        for _ in range(16):
            if tally.size < size:
                block = read(source, size, tally)
                if target:
                    write(target, block)

    while tally.size < size:
        await blocking(step)
        meter.reached(tally.size)


def read(file: BinaryIO, size: int, tally: Tally) -> bytes:
    """The next block after what `tally` has seen."""
    if not (block := os.pread(file.fileno(), min(BLOCK, size - tally.size), tally.size)):
        raise TransferError("the file shrank while it was read", transient=True)
    tally.add(block)
    return block


async def size_of(file: BinaryIO) -> int:
    return (await blocking(os.fstat, file.fileno())).st_size
