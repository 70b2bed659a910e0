"""A job's transfers: their turns, tries and waits."""

import asyncio
import contextlib
import random
import time
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from kuntur.core.errors import KunturError
from kuntur.gateway.deputy.client import Session
from kuntur.gateway.description import Description, Input, JobError, RefusalError, Remote
from kuntur.gateway.job import Job
from kuntur.gateway.staging.access import Access
from kuntur.gateway.staging.cache import Cache
from kuntur.gateway.staging.checksums import declared, known_kind
from kuntur.gateway.staging.config import StagingConfig
from kuntur.gateway.staging.credential import Credentials
from kuntur.gateway.staging.errors import TransferError, as_transfer_error
from kuntur.gateway.staging.fetching import CacheError, Fetch
from kuntur.gateway.staging.files import Files
from kuntur.gateway.staging.outputs import Outputs, is_set
from kuntur.gateway.staging.places import Guard, Place, shown
from kuntur.gateway.staging.sending import Journal, send
from kuntur.gateway.staging.shares import Aside, Shares
from kuntur.gateway.staging.streams import Meter, blocking
from kuntur.gateway.staging.trust import Trust
from kuntur.gateway.staging.webdav import WebDav
from kuntur.gateway.staging.xrootd import XRootD

Log = Callable[[str], None]
_PROTOCOLS: dict[str, type[Access]] = {"http": WebDav, "root": XRootD, "file": Files}
_LONGEST_WAIT = 600
_JOURNAL_LIFETIME = 14 * 86400
_MOST_LINES = 100  # in a job's timeline, for each direction
_NO = ("no", "false", "0")


@dataclass
class _Errand:
    job: Job
    session: Session
    credentials: Credentials
    timeline: Log
    lines: int = 0

    def log(self, line: str) -> None:
        self.lines += 1
        if self.lines <= _MOST_LINES:
            self.timeline(line if self.lines < _MOST_LINES else "further transfers are not listed")


class Stager:
    def __init__(self, config: StagingConfig, state: Path, ca_dirs: Sequence[Path]) -> None:
        self._config = config
        self._guard = Guard(config)
        self._trust = Trust([config.ca_dir] if config.ca_dir else ca_dirs, also_system=not config.ca_dir)
        self._shares = Shares(config.transfers)
        self._cache = Cache(
            config.cache_dir or state / "cache", config.cache_size << 20, config.cache_lifetime
        )
        self._journals = state / "sent"

    def check(self, description: Description) -> None:
        """Raises RefusalError for what can never work. One usable source is enough for an input."""
        for file in description.inputs:
            refusals = [self._refusal(source, file.checksum) for source in file.sources]
            if refusals and all(refusals):
                raise RefusalError(f"cannot fetch {file.name} from {refusals[0]}")
        for output in description.outputs:
            for target in output.targets:
                if refusal := self._refusal(target, None):
                    raise RefusalError(f"cannot send {output.name} to {refusal}")

    def with_uploads(self, description: Description, log: Log) -> Description:
        """To ARC's clients a file: source is a file of their own, which they upload. So it is, unless it is allowed."""
        inputs, noted = [], False
        for file in description.inputs:
            own = [
                each for each in file.sources if each.url.startswith("file:") and self._refusal(each, None)
            ]
            inputs.append(replace(file, sources=tuple(each for each in file.sources if each not in own)))
            if own and not inputs[-1].sources and not noted:
                noted = True
                log(f"its client must upload {file.name}, for {self._refusal(own[0], None)}")
        return replace(description, inputs=tuple(inputs))

    async def stage_in(self, job: Job, session: Session, credentials: Credentials, log: Log) -> None:
        errand = _Errand(job, session, credentials, log)
        await self._each(
            [partial(self._fetch, errand, file) for file in job.description.inputs if file.sources]
        )

    async def stage_out(self, job: Job, session: Session, credentials: Credentials, log: Log) -> list[str]:
        """The names to keep for the client: all outputs that were not sent. One that fails stops no other."""
        errand = _Errand(job, session, credentials, log)
        outputs = Outputs(job, session, errand.log)
        await outputs.gather()
        if outputs.sends:
            journal = Journal(self._journals / job.id)
            await blocking(journal.load)
            await self._each([partial(self._send, errand, outputs, journal, *each) for each in outputs.sends])
        if failures := outputs.failures:
            more = f" (and {len(failures) - 1} more failed)" if failures[1:] else ""
            raise JobError(f"{failures[0]}{more}")
        return list(dict.fromkeys(outputs.keep))

    async def upkeep(self) -> None:
        await self._cache.trim()
        await blocking(self._expire_journals)

    def _expire_journals(self) -> None:
        for path in self._journals.glob("*"):
            if path.stat().st_mtime < time.time() - _JOURNAL_LIFETIME:
                path.unlink()

    def _refusal(self, remote: Remote, checksum: str | None) -> str | None:
        try:
            self._guard.check(Place.of(remote.url))
            declared(checksum)
            _kind(remote)
        except TransferError as error:
            return f"{shown(remote.url)}: {error}"
        return None

    async def _each(self, works: Sequence[Callable[[], Awaitable[None]]]) -> None:
        """The first failure ends the others."""

        async def worker(waiting: Iterable[Callable[[], Awaitable[None]]]) -> None:
            for work in waiting:
                await work()

        waiting = iter(works)
        try:
            async with asyncio.TaskGroup() as group:
                for _ in works[: self._config.transfers]:
                    group.create_task(worker(waiting))
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None

    async def _fetch(self, errand: _Errand, file: Input) -> None:
        async def attempt(source: Remote, access: Access, aside: Aside) -> str:
            fetch, wish = Fetch(file, access), source.options.get("cache", "yes").lower()
            if self._config.cache and wish not in _NO:
                try:
                    owner = errand.job.identity.name
                    size, was_kept = await fetch.through(self._cache, owner, aside, renew=wish == "renew")
                    return f"{size:,} bytes{', from the cache' * was_kept}"
                except CacheError as error:
                    errand.log(f"fetching {file.name} without the cache: {error}")
            return f"{await fetch.direct():,} bytes"

        try:
            await self._persist(
                errand, f"fetch {file.name} from", f"fetched {file.name} from", file.sources, attempt
            )
        except JobError as error:
            if not all(is_set(source, "failureallowed") for source in file.sources):
                raise
            errand.log(f"{error}; the job allows that")
            with contextlib.suppress(OSError, KunturError):
                await errand.session.remove(file.name)

    async def _send(self, errand: _Errand, outputs: Outputs, journal: Journal, name: str, to: Remote) -> None:
        async def attempt(_: Remote, access: Access, __: Aside) -> str:
            return f"{await send(name, access, journal, overwrite=is_set(to, 'overwrite')):,} bytes"

        try:
            await self._persist(errand, f"send {name} to", f"sent {name} to", [to], attempt)
        except JobError as error:
            outputs.keep.append(name)
            if is_set(to, "failureallowed"):
                errand.log(f"{error}; the job allows that")
            else:
                outputs.failures.append(error)

    async def _persist(
        self,
        errand: _Errand,
        do: str,
        done: str,
        remotes: Sequence[Remote],
        attempt: Callable[[Remote, Access, Aside], Awaitable[str]],
    ) -> None:
        """Until it works with one of `remotes`."""
        config = self._config
        errors: dict[int, TransferError] = {}
        for tries in range(1, config.tries + 1):
            for index, remote in enumerate(remotes):
                if index in errors and not errors[index].transient:
                    continue
                try:
                    async with self._shares.turn(errand.job.identity.name) as aside:
                        began = time.monotonic()
                        result = await attempt(remote, self._access(errand, remote), aside)
                    return errand.log(
                        f"{done} {shown(remote.url)}: {result}, in {time.monotonic() - began:.1f} s"
                    )
                except (TransferError, OSError, KunturError) as error:
                    errors[index] = as_transfer_error(error)
            causes = "; or ".join(
                f"{shown(remotes[i].url)}: {error}" for i, error in list(errors.items())[:5]
            )
            asked = [error.wait for error in errors.values() if error.transient]
            if not asked or tries == config.tries:
                break
            wait = min(
                max(config.backoff * 2 ** min(tries - 1, 10) * random.uniform(0.8, 1), *asked), _LONGEST_WAIT
            )
            errand.log(f"cannot {do} {causes}; trying again in {wait:.0f} s")
            await asyncio.sleep(wait)
        raise JobError(f"cannot {do} {causes}" + (f" (tried {tries} times)" if tries > 1 else ""))

    def _access(self, errand: _Errand, remote: Remote) -> Access:
        self._guard.check(place := Place.of(remote.url))
        meter = Meter(self._config.stall_timeout, self._config.largest_file)
        credential = errand.credentials(remote.delegation)
        protocol = _PROTOCOLS[place.scheme.removesuffix("s")]
        return protocol(place, credential, errand.session, self._guard, self._trust, meter, _kind(remote))


def _kind(remote: Remote) -> str | None:
    """The checksum to compare with the server's."""
    name = remote.options.get("checksum", "").partition(":")[0].lower()
    return None if name in _NO else "adler32" if name in ("", "yes") else known_kind(name)
