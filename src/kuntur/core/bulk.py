"""Many small calls merged into one."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable, Sequence
from typing import Generic, TypeVar

Key = TypeVar("Key", bound=Hashable)
Item = TypeVar("Item")
Answer = TypeVar("Answer")


class Bulk(Generic[Key, Item, Answer]):
    """One call at a time for each key. What arrives during a call goes into the next."""

    def __init__(self, call: Callable[[Key, list[Item]], Awaitable[Sequence[Answer]]], most: int) -> None:
        self._call = call
        self._most = most
        self._waiting: dict[Key, list[tuple[Item, asyncio.Future[Answer]]]] = {}
        self._workers: dict[Key, asyncio.Task[None]] = {}

    def __call__(self, key: Key, item: Item) -> "asyncio.Future[Answer]":
        """Cancelling it withdraws the item, unless its call has begun."""
        answer: asyncio.Future[Answer] = asyncio.get_running_loop().create_future()
        self._waiting.setdefault(key, []).append((item, answer))
        if key not in self._workers:
            self._workers[key] = asyncio.create_task(self._work(key))
        return answer

    async def _work(self, key: Key) -> None:
        waiting = self._waiting[key]
        while waiting:
            taken = [(item, answer) for item, answer in waiting[: self._most] if not answer.done()]
            del waiting[: self._most]
            try:
                results = await self._call(key, [item for item, _ in taken]) if taken else ()
                for (_, answer), result in zip(taken, results, strict=True):
                    if not answer.done():
                        answer.set_result(result)
            except Exception as error:
                for _, answer in taken:
                    if not answer.done():
                        answer.set_exception(error)
        del self._waiting[key], self._workers[key]


class Lull:
    """The end of a burst: nothing more came for `gap` seconds, or it has lasted for `longest`."""

    def __init__(self, gap: float, longest: float) -> None:
        self._gap, self._longest = gap, longest
        self._over = asyncio.Event()
        self._timer: asyncio.TimerHandle | None = None
        self._latest = 0.0

    def after_this(self) -> asyncio.Event:
        loop = asyncio.get_running_loop()
        if self._timer and not self._over.is_set():
            self._timer.cancel()
        else:
            self._over, self._latest = asyncio.Event(), loop.time() + self._longest
        self._timer = loop.call_at(min(loop.time() + self._gap, self._latest), self._over.set)
        return self._over
