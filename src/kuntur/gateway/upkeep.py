"""What the gateway does by the clock: bans, expiry and reloading; and its answers to the admin."""

import asyncio
import contextlib
import json
import logging
import sqlite3
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Hashable, Iterable
from itertools import starmap

from kuntur.accounting import usage_log
from kuntur.core.errors import KunturError
from kuntur.core.sockets import listen_at
from kuntur.core.units import gist
from kuntur.gateway.delegations import named_in
from kuntur.gateway.hotline import ADMIN_SOCKET, answer_at
from kuntur.gateway.job import Job, State
from kuntur.gateway.own_test import answer_test
from kuntur.gateway.pipeline import Pipeline

log = logging.getLogger(__name__)

_AT_ONCE = 200


async def every(seconds: float, task: Callable[[], Awaitable[object]]) -> None:
    """It runs again at once while it says that it has more to do."""
    complaint = ""
    while True:
        more = False
        try:
            more, complaint = await task() is True, ""
        except Exception as error:
            if str(error) != complaint:
                log.warning(
                    "%s", error, exc_info=not isinstance(error, KunturError | OSError | sqlite3.Error)
                )
            complaint = str(error)
        await asyncio.sleep(0 if more else seconds)


class Upkeep:
    def __init__(self, pipeline: Pipeline, doors_troubles: Callable[[], Iterable[str]]) -> None:
        self._pipeline, self._works = pipeline, pipeline.works
        self._doors_troubles = doors_troubles
        self._stamp: Hashable = None
        self._trust_problems: list[str] = []
        self._logged: set[str] = set()
        self._hotline = listen_at(self._works.premises.state / ADMIN_SOCKET)

    async def run(self) -> None:
        await asyncio.gather(
            answer_at(self._hotline, self._answer),
            every(0.5, self._apply_bans),
            every(1, self._expire),
            every(5, self._report),
            every(60, self._refresh_trust),
            every(min(self._works.config.keep_sessions, 600), self._sweep),
        )

    async def _apply_bans(self) -> None:
        pipeline, authority = self._pipeline, self._works.authority
        if (stamp := authority.stamp()) != self._stamp:
            self._stamp = stamp
            bans = {who: authority.ban_on(who) for who in {job.identity for job in pipeline.live.values()}}
            unstarted = (
                job
                for job in pipeline.live.values()
                if not job.running_since and job.state != State.FINISHING
            )
            await self._kill(
                [(job, f"its owner is banned: {ban}") for job in unstarted if (ban := bans[job.identity])]
            )

    async def _kill(self, doomed: list[tuple[Job, str]]) -> None:
        """A few at a time, so that clients are served meanwhile. The newest first, or they would start."""
        doomed.sort(key=lambda each: each[0].accepted, reverse=True)
        for start in range(0, len(doomed), _AT_ONCE):
            await asyncio.gather(*starmap(self._pipeline.kill_durably, doomed[start : start + _AT_ONCE]))

    async def _expire(self) -> bool:
        store = self._pipeline.store
        jobs = [job for job in store.expired(time.time(), _AT_ONCE) if job.id not in self._pipeline.live]
        if old := [job.id for job in jobs if job.state == State.DELETED]:
            store.forget(old)
        await self._pipeline.wipe([job for job in jobs if job.state == State.FINISHED])
        return len(jobs) == _AT_ONCE and not store.trouble

    async def _refresh_trust(self) -> None:
        in_use = {
            job.account for job in self._pipeline.live.values()
        } | self._pipeline.store.accounts_with_files()
        self._trust_problems = await self._works.authority.upkeep(in_use)

    async def _sweep(self) -> None:
        jobs = self._pipeline.live.values()
        in_use = {(job.identity.name, name) for job in jobs for name in named_in(job.description)}
        self._works.journal.audit.rotate()
        usage_log.prune(self._pipeline.store.usage_folder, time.time() - self._works.config.keep_records)
        await self._works.stager.upkeep()
        self._works.delegations.expire(time.time(), in_use)

    async def _problems(self) -> list[str]:
        systems = self._works.batch_systems.values()
        batch = [f"the batch system: {each.trouble}" for each in systems if each.trouble]
        others = [
            await self._pipeline.disks.shortage(),
            self._pipeline.store.trouble,
            *self._doors_troubles(),
        ]
        return [
            *dict.fromkeys(batch),
            *filter(None, others),
            *self._trust_problems,
            *self._works.catalog.problems,
        ]

    async def _report(self) -> None:
        problems = await self._problems()
        for problem in (each for each in problems if gist(each) not in self._logged):
            log.warning("%s", problem)
        self._logged = set(map(gist, problems))

    async def _answer(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        pipeline = self._pipeline
        with contextlib.closing(writer), contextlib.suppress(ConnectionError):
            request = json.loads(await reader.read())
            if "test" in request:
                writer.write(json.dumps(await answer_test(pipeline, request["test"])).encode())
                await writer.drain()
                return
            doomed = [pipeline.live[each] for each in request.get("kill", ()) if each in pipeline.live]
            await self._kill([(job, request["reason"]) for job in doomed])
            jobs = Counter(job.status.lower() for job in pipeline.live.values())
            writer.write(json.dumps({"jobs": jobs, "problems": await self._problems()}).encode())
            await writer.drain()
