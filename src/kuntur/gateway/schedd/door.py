"""The loop that keeps the schedd's queue and the pipeline in step. It holds nothing that a crash must not lose."""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable

from kuntur.auth.authority import Authority
from kuntur.auth.caching import stamp_of
from kuntur.condor.ads import Ad, Value, job_id, whole
from kuntur.condor.queue import MOST_IDS, Queue
from kuntur.core.errors import KunturError
from kuntur.core.units import gist
from kuntur.gateway.config import GatewayConfig
from kuntur.gateway.deputy.client import Session
from kuntur.gateway.job import Job
from kuntur.gateway.pipeline import Pipeline
from kuntur.gateway.premises import GatewayPremises
from kuntur.gateway.schedd import steps
from kuntur.gateway.schedd.gate import Gate
from kuntur.gateway.schedd.intake import Intake
from kuntur.gateway.schedd.places import Places
from kuntur.gateway.schedd.steps import Step, reference_of

log = logging.getLogger(__name__)

_GLANCE = 0.1
_LONGEST_REST = 5
_BY_THE_CLOCK = 600  # between looks at a queue that holds jobs and does not change
_ENDINGS_AT_ONCE = 50  # each takes a call of its own, for which new jobs should not wait long
_STARTING = 20  # for which a schedd may be silent before that is a trouble
_EDITS_AT_ONCE = 4


class ScheddDoor:
    def __init__(
        self, config: GatewayConfig, premises: GatewayPremises, pipeline: Pipeline, authority: Authority
    ) -> None:
        self._pipeline, self._places, self._queue = pipeline, Places(premises), Queue(premises.tools)
        self._gate = Gate(pipeline.works, self._places, self._queue)
        self._intake = Intake(pipeline, self._places, self._gate, self._wake)
        self._editors = asyncio.Semaphore(_EDITS_AT_ONCE)
        self._due = 0.0
        self._trouble, self._quiet_until = "", time.monotonic() + _STARTING

    @property
    def trouble(self) -> str:
        troubles = [self._trouble, *self._gate.troubles.values()]
        return next(filter(None, troubles), "") if time.monotonic() > self._quiet_until else ""

    async def bring_files(self, job: Job, session: Session) -> None:
        await self._intake.spool(job.ad).bring(session)

    async def return_files(self, job: Job, session: Session) -> None:
        if job.offered and not job.killed:
            await self._intake.spool(job.ad).give_back(session)

    def changed(self, job: Job) -> None:
        self._wake()

    def _wake(self) -> None:
        self._due = 0

    async def run(self) -> None:
        await asyncio.gather(self._gate.run(), self._follow_queue())

    async def _follow_queue(self) -> None:
        seen = None
        while True:
            began = time.monotonic()
            if (stamp := stamp_of(self._places.queue_log)) == seen and began < self._due:
                await asyncio.sleep(_GLANCE)
                continue
            seen, self._due = stamp, float("inf")
            try:
                rows = await self._queue.rows(steps.UNSETTLED, steps.ATTRIBUTES)
                rest = 2 * (time.monotonic() - began)  # so that a long queue cannot take up the whole loop
                troubles = await self._reconcile(rows)
            except (KunturError, OSError) as error:
                rows, troubles, rest = [], [str(error)], 0
            trouble = f"the schedd: {troubles[0]}" if troubles else ""
            if trouble and gist(trouble) != gist(self._trouble) and time.monotonic() > self._quiet_until:
                log.warning("%s", trouble)
            self._trouble = trouble
            if rows or trouble:
                self._due = min(self._due, time.monotonic() + (0.5 if trouble else self._next_deadline(rows)))
            await asyncio.sleep(min(max(rest, _GLANCE), _LONGEST_REST))

    def _next_deadline(self, rows: list[Ad]) -> float:
        now = time.time()
        leases = (whole(row.get("TimerRemove")) + 1 for row in rows)
        retries = (refusal.retry_at or 0 for refusal in self._intake.refusals.values())
        return min([_BY_THE_CLOCK, *(moment - now for moment in (*leases, *retries) if moment > now - 1)])

    async def _reconcile(self, rows: list[Ad]) -> list[str]:
        pipeline, intake, now = self._pipeline, self._intake, time.time()
        by_reference = {reference_of(row): row for row in rows}
        live = {job.reference: job for job in pipeline.live.values() if job.door == "condor"}
        for gone in live.keys() - by_reference.keys():
            pipeline.kill(live[gone], steps.WITHDRAWN)
            await pipeline.clean(live[gone])
        for kept in (intake.refusals, intake.proxy_ends):
            for gone in kept.keys() - by_reference.keys():
                del kept[gone]
        planned: list[tuple[Ad, Job | None, Step]] = []
        for reference, row in by_reference.items():
            if reference not in intake.busy:
                job = live.get(reference) or pipeline.by_reference(reference)
                planned.append((row, job, self._step(row, job, now)))
        new = [job_id(row) for row, _, step in planned if step.take][: max(MOST_IDS - len(intake.busy), 0)]
        for ad in await self._queue.ads(new) if new else ():
            if steps.next_step(ad, None, now).take and reference_of(ad) in by_reference:
                intake.take(ad)
        endings = [plan for plan in planned if plan[2].clean and plan[2].move]
        if len(endings) > _ENDINGS_AT_ONCE:
            self._wake()
        others = [plan for plan in planned if not (plan[2].clean and plan[2].move)]
        return await self._write(others + endings[:_ENDINGS_AT_ONCE])

    def _step(self, row: Ad, job: Job | None, now: float) -> Step:
        step = steps.next_step(row, job, now)
        if job and step.kill:
            self._pipeline.kill(job, steps.WITHDRAWN)
        elif job and not job.is_over:
            self._intake.renew_proxy(row, job)
        elif step.take and (refusal := self._intake.refusals.get(reference_of(row))):
            if refusal.retry_at is None:
                del self._intake.refusals[reference_of(row)]  # a release offers it again
                return Step(move=steps.hold(f"the gateway refused it: {refusal.reason}", now))
            return Step(
                take=now > refusal.retry_at, facts=steps.waiting(row, f"the gateway: {refusal.reason}")
            )
        return step

    async def _write(self, planned: list[tuple[Ad, Job | None, Step]]) -> list[str]:
        """What went wrong. Each job's writes stop at its first failure, and are planned again."""
        failed: dict[str, str] = {}
        over = [job for _, job, step in planned if job and step.clean and not job.cleaned]
        # Or else after a crash the pipeline could go on with a job whose files the client has taken away.
        await asyncio.gather(*map(self._pipeline.store.save, over))
        await self._in_groups(((row, step.facts) for row, _, step in planned), self._edit, failed)
        await self._in_groups(((row, step.move) for row, _, step in planned), self._queue.move, failed)
        done = (job for row, job, step in planned if job and step.clean and job_id(row) not in failed)
        await asyncio.gather(*(self._pipeline.clean(job) for job in done if not job.cleaned))
        return list(failed.values())

    def _edit(self, ids: list[str], _: int, values: Ad) -> Awaitable[None]:
        return self._queue.edit(ids, values)

    async def _in_groups(
        self,
        changes: Iterable[tuple[Ad, Ad]],
        write: Callable[[list[str], int, Ad], Awaitable[None]],
        failed: dict[str, str],
    ) -> None:
        """One call for all the jobs that get the same values."""
        groups: dict[tuple[int, tuple[tuple[str, Value], ...]], list[str]] = defaultdict(list)
        for row, values in changes:
            if values and job_id(row) not in failed:
                groups[whole(row.get("JobStatus")), tuple(values.items())].append(job_id(row))

        async def one(ids: list[str], status: int, values: Ad) -> None:
            async with self._editors:
                try:
                    await write(ids, status, values)
                except KunturError as error:
                    failed.update(dict.fromkeys(ids, str(error)))

        await asyncio.gather(
            *(
                one(ids[start : start + MOST_IDS], status, dict(values))
                for (status, values), ids in groups.items()
                for start in range(0, len(ids), MOST_IDS)
            )
        )
