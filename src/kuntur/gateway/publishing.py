"""Keeping the site's description fresh, and handing it to the catalog and to whoever asks on this host."""

import asyncio
import contextlib
import json
import time
from collections.abc import Callable

from pydantic import TypeAdapter

from kuntur.catalog.collector import Line
from kuntur.catalog.glue2 import arc_tree, ldif
from kuntur.catalog.model import Site
from kuntur.catalog.resource_ads import resource_ad
from kuntur.condor.tools import Tools
from kuntur.core.errors import KunturError
from kuntur.core.sockets import listen_at
from kuntur.gateway.hotline import answer_at
from kuntur.gateway.pipeline import Pipeline
from kuntur.gateway.rest.documents import xml
from kuntur.gateway.upkeep import every

_RETRY, _PATIENCE, _FIRST_ANSWER = 15, 20, 5
_LONGEST_REQUEST, _MOST_READERS = 100, 16


class Publisher:
    def __init__(self, pipeline: Pipeline) -> None:
        works = pipeline.works
        self._pipeline, self._description, self._premises = pipeline, works.description, works.premises
        self._period = self._pause = works.config.describe.refresh
        self._surveyed, self._news = asyncio.Event(), asyncio.Event()
        self._trouble, self._is_listed, self._readers = "", False, 0
        self._name, self._line = works.premises.host, None
        with contextlib.suppress(FileNotFoundError):
            link = json.loads((self._premises.catalog / "link.json").read_bytes())
            tools = Tools(self._premises.tools.runtime, self._premises.catalog / "condor_config", _PATIENCE)
            self._name, self._line = link["name"], Line(tools, link["address"])
        self._listener = listen_at(self._premises.description_socket)
        self._premises.description_socket.chmod(0o666)

    @property
    def problems(self) -> list[str]:
        queues = (f"the queue {name} {why}" for name, why in self._description.failures.items() if why)
        return [*queues, self._trouble]

    async def run(self) -> None:
        duties = [answer_at(self._listener, self._answer), every(0, self._survey)]
        await asyncio.gather(*duties, *([every(0.1, self._tell)] if self._line else []))

    async def _survey(self) -> None:
        try:
            if await self._description.refresh():
                self._news.set()
        finally:
            self._surveyed.set()
            has_failed = any(self._description.failures.values())
            await asyncio.sleep(min(self._period, _RETRY) if has_failed else self._period)

    async def _tell(self) -> None:
        """By its own clock, so that a batch system that hangs does not make the site absent."""
        await _awaited(self._surveyed, _PATIENCE)
        self._news.clear()
        try:
            await asyncio.to_thread(self._send, resource_ad(self._description.site(), self._name))
            self._trouble, self._pause = "", self._period
        except (KunturError, OSError) as error:
            # Soon at first: a catalog on this host may only just be starting.
            self._pause = min(2 * self._pause if self._trouble else 1, self._period)
            self._trouble = str(error)
        await _awaited(self._news, self._pause)

    def _send(self, ad: str) -> None:
        assert self._line
        self._line.tell(ad)
        # A collector refuses an ad in silence.
        if not self._is_listed or self._trouble:
            self._is_listed = any(site.site == self._name for site in self._line.read([self._name]))
            if not self._is_listed:
                raise KunturError(f"the catalog at {self._line.address} does not take the ad of {self._name}")

    async def _answer(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        forms: dict[str, Callable[[Site], str]] = {
            "json": lambda site: TypeAdapter(Site).dump_json(site, indent=2).decode() + "\n",
            "ldif": lambda site: ldif(site, time.time()),
            "xml": lambda site: xml("InfoRoot", arc_tree(site)),
            "ad": lambda site: resource_ad(site, self._name),
        }
        self._readers += 1
        try:
            with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
                async with asyncio.timeout(_PATIENCE * (self._readers <= _MOST_READERS)):
                    render = forms[json.loads(await reader.read(_LONGEST_REQUEST))]
                    await _awaited(self._surveyed, _FIRST_ANSWER)
                    text = render(self._description.site(self._pipeline.live.values()))
                    writer.write(json.dumps(text).encode())
                    writer.close()
                    await writer.wait_closed()
        finally:
            self._readers -= 1
            writer.transport.abort()


async def _awaited(event: asyncio.Event, seconds: float) -> None:
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(event.wait(), seconds)
