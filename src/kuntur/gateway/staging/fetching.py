"""One try at one input."""

from dataclasses import astuple, dataclass
from typing import BinaryIO

from kuntur.gateway.description import Input
from kuntur.gateway.staging.access import Access, Facts, Save
from kuntur.gateway.staging.cache import Cache, Kept
from kuntur.gateway.staging.checksums import Tally, declared
from kuntur.gateway.staging.errors import TransferError
from kuntur.gateway.staging.shares import Aside
from kuntur.gateway.staging.streams import blocking, closing, copy


class CacheError(Exception):
    """The input may yet arrive without the cache."""


@dataclass
class Fetch:
    wanted: Input
    access: Access

    async def direct(self) -> int:
        """Its size."""
        async with self.access.meter.running(), self.access.open({}) as (facts, save):
            return await self._to_session(facts, save)

    async def through(self, cache: Cache, owner: str, aside: Aside, *, renew: bool) -> tuple[int, bool]:
        """Its size, and whether the cache had it. The source is always asked, with this job's own credentials."""
        access = self.access
        # Only what a server gives to anyone is shared between clients.
        key = cache.key(access.is_personal and (owner, access.session.account), astuple(access.place))
        if first := cache.asking.get(key):
            await aside(first)
        filled = False
        while True:
            while other := cache.filling.get(key):
                await aside(other)
            with cache.asking.claim(key) as answered:
                async with cache.open(key) as kept, access.meter.running():
                    known = kept.version if kept and not renew else {}
                    async with access.open(known) as (facts, save):
                        answered()
                        if not facts.version or (facts.size or 0) > cache.size / 2:
                            return await self._to_session(facts, save), False
                        if facts.version != known:
                            if key in cache.filling:
                                continue
                            with cache.filling.claim(key):
                                await self._fill(cache, key, facts, save)
                            filled = True
                    if kept and not filled:
                        try:
                            return await self._from_cache(kept), True
                        except CacheError:
                            await cache.forget(key)
                            raise
            async with cache.open(key) as kept:
                if not kept:
                    raise CacheError("the file left the cache at once")
                return await self._from_cache(kept, just_fetched=True), False

    async def _fill(self, cache: Cache, key: str, facts: Facts, save: Save) -> None:
        self.access.meter.admit(facts.size)
        try:
            async with cache.fill(key, facts.version) as file:
                await self._save(facts, save, file, {})
        except OSError as error:
            raise CacheError(error.strerror) from None

    async def _from_cache(self, kept: Kept, *, just_fetched: bool = False) -> int:
        tally = Tally(sums := declared(self.wanted.checksum))
        async with closing(await self._target()) as file:
            await copy(kept.file, kept.size, file, tally, self.access.meter)
            if wrong := tally.difference(self.wanted.size, sums, "the job"):
                await blocking(file.truncate, 0)
                raise TransferError(wrong) if just_fetched else CacheError(wrong)
        return kept.size

    async def _to_session(self, facts: Facts, save: Save) -> int:
        self.access.meter.admit(facts.size)
        sums = declared(self.wanted.checksum)
        async with closing(await self._target()) as file:
            try:
                tally = await self._save(facts, save, file, sums)
                if wrong := tally.difference(self.wanted.size, sums, "the job"):
                    raise TransferError(wrong)
            except BaseException:
                await blocking(file.truncate, 0)  # gives the space back
                raise
        return tally.size

    async def _save(self, facts: Facts, save: Save, file: BinaryIO, sums: dict[str, str]) -> Tally:
        tally = Tally([*sums, *list(facts.sums)[:1]])
        await save(file, tally)
        self.access.meter.allow(tally.size)  # to sync or close it
        if wrong := tally.difference(facts.size, facts.sums, "the server"):
            raise TransferError(wrong, transient=True)
        return tally

    async def _target(self) -> BinaryIO:
        return await self.access.session.open(self.wanted.name, write=True, executable=self.wanted.executable)
