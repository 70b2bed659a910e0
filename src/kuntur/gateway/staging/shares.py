"""Turns at transferring, shared fairly between clients."""

import asyncio
import contextlib
from collections import Counter, deque
from collections.abc import AsyncIterator, Awaitable, Callable

Aside = Callable[[asyncio.Event], Awaitable[None]]


class Shares:
    """A free place goes to the client that has fewest. Since transfers can last for hours, a client that has none
    gets one at once, up to twice the limit."""

    def __init__(self, places: int) -> None:
        self._places = places
        self._running: Counter[str] = Counter()
        self._waiting: dict[str, deque[asyncio.Future[None]]] = {}

    @contextlib.asynccontextmanager
    async def turn(self, client: str) -> AsyncIterator[Aside]:
        """Gives a function that waits for an event without holding the place."""

        held = True

        async def aside(event: asyncio.Event) -> None:
            nonlocal held
            held = False
            self._leave(client)
            await event.wait()
            await self._enter(client, first=True)
            held = True

        await self._enter(client)
        try:
            yield aside
        finally:
            if held:
                self._leave(client)

    async def _enter(self, client: str, *, first: bool = False) -> None:
        granted = asyncio.get_running_loop().create_future()
        queue = self._waiting.setdefault(client, deque())
        (queue.appendleft if first else queue.append)(granted)
        self._grant()
        try:
            await granted
        except asyncio.CancelledError:
            if not granted.cancelled():
                self._leave(client)
            raise

    def _leave(self, client: str) -> None:
        self._running -= Counter([client])
        self._grant()

    def _grant(self) -> None:
        while self._waiting:
            client = min(self._waiting, key=self._running.__getitem__)
            if self._running.total() >= self._places * (1 if self._running[client] else 2):
                return
            queue = self._waiting.pop(client)
            if not (granted := queue.popleft()).cancelled():
                self._running[client] += 1
                granted.set_result(None)
            if queue:
                self._waiting[client] = queue  # behind its equals
