"""Offering the schedd's jobs to the pipeline, and keeping their proxies fresh."""

import asyncio
import logging
import time
from collections.abc import Callable, Coroutine
from dataclasses import replace
from typing import Any, NamedTuple

from kuntur.auth.identity import Client, NoVerdictError
from kuntur.condor.ads import Ad, job_id, whole
from kuntur.core.commands import CommandTimeoutError
from kuntur.core.errors import KunturError
from kuntur.gateway.control import PROXY
from kuntur.gateway.description import NotNowError, Runtime
from kuntur.gateway.job import Job, State
from kuntur.gateway.pipeline import Pipeline
from kuntur.gateway.schedd.gate import Gate
from kuntur.gateway.schedd.hiding import MARK, restored
from kuntur.gateway.schedd.places import Places
from kuntur.gateway.schedd.reading import Reading
from kuntur.gateway.schedd.spool import Spool
from kuntur.gateway.schedd.steps import reference_of
from kuntur.gateway.store import StoreError

log = logging.getLogger(__name__)

_RETRY = 10
_CREDENTIALS = Runtime("ENV/PROXY", optional=True)


class Refusal(NamedTuple):
    reason: str
    retry_at: float | None


class Intake:
    def __init__(self, pipeline: Pipeline, places: Places, gate: Gate, wake: Callable[[], None]) -> None:
        self._pipeline, self._places, self._gate, self._wake = pipeline, places, gate, wake
        self.busy: dict[str, asyncio.Task[None]] = {}  # by reference, as are the others
        self.refusals: dict[str, Refusal] = {}
        self.proxy_ends: dict[str, float] = {}

    def spool(self, ad: Ad) -> Spool:
        return Spool(self._pipeline.works.deputy, self._places, ad)

    def take(self, ad: Ad) -> None:
        self._start(reference_of(ad), self._take(ad))

    def _start(self, reference: str, work: Coroutine[Any, Any, None]) -> None:
        def done(_: object) -> None:
            del self.busy[reference]
            self._wake()

        self.busy[reference] = asyncio.create_task(work)
        self.busy[reference].add_done_callback(done)

    async def _take(self, ad: Ad) -> None:
        reference = reference_of(ad)
        try:
            await self._offer(ad, reference)
        except Exception as error:  # one job must not stop the rest
            if not isinstance(error, KunturError | OSError):
                log.exception("job %s in the schedd", job_id(ad))
            log.info("job %s in the schedd is not taken: %s", job_id(ad), error)
            passing = isinstance(error, NotNowError | NoVerdictError | CommandTimeoutError | StoreError)
            self.refusals[reference] = Refusal(str(error), time.time() + _RETRY if passing else None)
        else:
            self.refusals.pop(reference, None)

    async def _offer(self, ad: Ad, reference: str) -> None:
        if attempt := whole(ad.get(MARK)):
            ad = restored(ad, self._pipeline.by_reference(reference_of({**ad, "KunturAttempt": attempt - 1})))
        spool, description = self.spool(ad), Reading(ad).description()
        proxy, token = await spool.proxy(), await spool.token()
        client = await self._gate.client(ad, proxy)
        if proxy or token:
            name = self._pipeline.delegations.store(
                client, proxy=proxy, token=token, name=f"condor-{job_id(ad)}"
            )
            description = replace(description, delegation=name, runtimes=(_CREDENTIALS,))
        await self._pipeline.accept(client, description, door="condor", reference=reference, ad=ad)

    def renew_proxy(self, row: Ad, job: Job) -> None:
        """If the client has sent one that lasts longer."""
        reference, ends = reference_of(row), whole(row.get("x509UserProxyExpiration"))
        if ends and job.description.delegation and reference not in self.busy:
            if reference not in self.proxy_ends:
                self.proxy_ends[reference] = self._pipeline.delegations.proxy_ends(job) or 0
            if ends > self.proxy_ends[reference]:
                self.proxy_ends[reference] = ends
                self._start(reference, self._renew(job))

    async def _renew(self, job: Job) -> None:
        pipeline = self._pipeline
        try:
            proxy, token = await self.spool(job.ad).proxy(), pipeline.delegations.credential(job).token
            client = Client(job.identity, job.account)
            pipeline.delegations.store(client, proxy=proxy, token=token, name=job.description.delegation)
            if proxy and job.state in (State.SUBMIT, State.INLRMS):
                script = f"umask 077; cat >.{PROXY} && mv .{PROXY} {PROXY}"
                async with (session := pipeline.session(job)).turn("renewal"):
                    await session.run(["/bin/sh", "-c", script], timeout=60, stdin=proxy)
            pipeline.journal.log(job, "its proxy was renewed")
        except (KunturError, OSError) as error:
            pipeline.journal.log(job, f"its proxy could not be renewed: {error}")
