"""What the doors and the admin can do with jobs."""

import asyncio
import contextlib
import logging
import secrets
import time
from collections import Counter
from collections.abc import Iterable

from kuntur.auth.identity import Client
from kuntur.condor.ads import Ad
from kuntur.core.bulk import Lull
from kuntur.core.errors import KunturError
from kuntur.core.units import format_size
from kuntur.gateway.course import follow, let_go
from kuntur.gateway.deputy.client import Session
from kuntur.gateway.description import LARGEST_DESCRIPTION, Description, JobError, NotNowError, RefusalError
from kuntur.gateway.disks import Disks
from kuntur.gateway.downtime import Downtime
from kuntur.gateway.job import Job, State, Usage
from kuntur.gateway.queues import with_defaults
from kuntur.gateway.store import StoreError
from kuntur.gateway.vetting import call_out, vetted
from kuntur.gateway.works import Works

log = logging.getLogger(__name__)

_MOST_RESTARTS = 5
_USUAL_TEXT = 5 * 1024


class Pipeline:
    def __init__(self, works: Works) -> None:
        self.works, self.journal, self.store = works, works.journal, works.journal.store
        self.delegations = works.delegations
        self.live: dict[str, Job] = {}
        places = {"session directories": works.premises.sessions, "its records": works.premises.state}
        self.disks = Disks(places, works.config.min_free_disk)
        self._tasks: set[asyncio.Task[None]] = set()
        self._wiping: set[str] = set()
        self._text: Counter[str] = Counter()  # the size of each client's descriptions, which are in memory
        self._most_text = max(works.config.max_jobs * _USUAL_TEXT, 4 * LARGEST_DESCRIPTION * 1024**2)
        # A client that is sending jobs waits for each answer, and its jobs do not. So they go on in bulk, after it.
        self._lull = Lull(gap=0.05, longest=3)

    def resume(self) -> None:
        for job in self.store.unfinished():
            if job.state != State.FINISHING:
                self.works.dispatch.count(job)
                if job.offered and job.placement and (room := self.works.rooms.get(job.placement.queue)):
                    room.inside.add(job.id)
            self._follow(job)

    def get(self, job_id: str) -> Job | None:
        return self.store.get(job_id)

    def by_reference(self, reference: str) -> Job | None:
        return self.store.by_reference(reference)

    def session(self, job: Job) -> Session:
        return self.works.session(job)

    async def accept(
        self,
        client: Client,
        description: Description,
        *,
        door: str,
        source: str = "",
        reference: str | None = None,
        ad: Ad | None = None,
    ) -> Job:
        """Returns once the job is on disk. Raises RefusalError."""
        if reference and (known := self.by_reference(reference)):
            return known
        now = time.time()
        # In the order of time, so that the store's indexes grow at their ends.
        job_id = f"{int(now * 1000):011x}{secrets.token_hex(6)}"
        job = Job(
            job_id, door, client.identity, client.account, description, now, source, reference, dict(ad or {})
        )
        who = {"client": client.identity.name, "account": client.account, "door": door}
        try:
            await self._admit(job)
        except (KunturError, JobError, OSError) as error:
            self.works.dispatch.count(job, gone=True)
            self.store.withdraw(job)
            self.journal.audit("refused", **who, reason=str(error))
            passing = isinstance(error, StoreError | NotNowError | OSError)
            raise (NotNowError if passing else RefusalError)(str(error)) from None
        self.journal.audit("accepted", job=job.id, **who, vo=client.identity.vo)
        self._follow(job, self._lull.after_this())
        return job

    async def _admit(self, job: Job) -> None:
        works = self.works
        if len(self.live) >= works.config.max_jobs:
            raise NotNowError(f"the gateway has its limit of {works.config.max_jobs:,} unfinished jobs")
        if self._text[job.identity.name] + len(job.source) > (most := self._most_text):
            raise NotNowError(
                f"the descriptions of one client's unfinished jobs may take {format_size(most / 1024**2)}"
            )
        if shortage := await self.disks.shortage():
            raise NotNowError(shortage)
        await works.deputy.check(job.account)
        job.description = vetted(works, job, job.description)
        if works.callouts.has(State.ACCEPTED):
            await call_out(works, job, State.ACCEPTED)
        placement = works.dispatch.verdict(job).placement
        if downtime := Downtime.read(works.premises.state):
            asked = job.description.resources
            if placement:
                asked = with_defaults(
                    placement.resources, works.config.queues[placement.queue], job.account, None
                )
            if downtime.stops(asked.walltime):
                raise NotNowError(f"the gateway is draining for {downtime}")
        job.entered = job.accepted
        job.timeline.insert(0, (round(job.accepted, 3), f"accepted at the {job.door} door, as {job.account}"))
        if placement and not job.description.start_after:
            works.dispatch.settle(job, placement)
            job.timeline.append((round(time.time(), 3), f"route {placement.route}, queue {placement.queue}"))
        await self.store.save(job)

    def _follow(self, job: Job, go: asyncio.Event | None = None) -> None:
        async def course() -> None:
            if go:
                await go.wait()
            await follow(self.works, job)
            del self.live[job.id]
            self._text[job.identity.name] -= size
            await let_go(self.works, job)

        self.live[job.id], size = job, len(job.source)
        self._text[job.identity.name] += size
        task = asyncio.create_task(course())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def kill(self, job: Job, reason: str) -> None:
        if job.is_over or job.killed:
            return
        failed_in, job.killed, job.failure = job.failed_in, True, ""
        self.journal.fail(job, reason)
        job.failed_in = failed_in or job.failed_in  # a restart must not skip a step that had failed
        self.journal.audit("killed", job=job.id, reason=reason)
        self.journal.changed(job)
        self.journal.interrupt(job)
        if job.site:
            self.works.batch_system(job.site).nudge(job)

    async def kill_durably(self, job: Job, reason: str) -> None:
        if not job.is_over:
            self.kill(job, reason)
            with contextlib.suppress(StoreError):  # it is being killed all the same
                await self.store.save(job)

    def asked_after(self, ids: Iterable[str]) -> None:
        for site in {job.site for each in ids if (job := self.live.get(each)) and job.state == State.INLRMS}:
            self.works.batch_system(site).asked_after()

    async def clean(self, job: Job) -> None:
        """Its owner is done with it. Upkeep removes its files, once it is over."""
        self.kill(job, "its owner cleaned it away")
        if not job.cleaned:
            job.cleaned = True
            job.expires = time.time() if job.state == State.FINISHED else job.expires
            self.journal.log(job, "cleaned by its owner")
            self.journal.audit("cleaned", job=job.id)
        await self.store.save(job)

    async def restart(self, job: Job) -> None:
        """From the step that failed."""
        if job.state != State.FINISHED or not job.failure or job.id in self.live or job.id in self._wiping:
            raise RefusalError(f"only a job that has failed can be restarted, and this one is {job.status}")
        allowed = min(
            _MOST_RESTARTS, _MOST_RESTARTS if job.description.reruns is None else job.description.reruns
        )
        if job.attempt >= allowed:
            raise RefusalError(f"it has had the {allowed} restarts that it may")
        if downtime := Downtime.read(self.works.premises.state):
            raise RefusalError(f"the gateway is draining for {downtime}")
        only_outputs = job.failed_in == State.FINISHING
        job.attempt += 1
        job.failure, job.failed_in, job.killed, job.ended, job.expires = "", None, False, None, None
        if not only_outputs:
            job.placement, job.offered, job.handle, job.running_since, job.held = (
                None,
                None,
                None,
                None,
                False,
            )
            job.usage, job.kept = Usage(), None
        self.journal.log(job, "restarted by its owner")
        self.journal.audit("restarted", job=job.id)
        self.journal.enter(job, State.FINISHING if only_outputs else State.ACCEPTED)
        job.called_out = only_outputs
        self._follow(job)
        await self.store.save(job)

    async def wipe(self, jobs: list[Job]) -> None:
        """Remove ended jobs' files."""
        self._wiping = {job.id for job in jobs}
        try:
            await asyncio.gather(*map(self._wipe, jobs))
        finally:
            self._wiping = set()

    async def _wipe(self, job: Job) -> None:
        if self.works.callouts.has(State.DELETED):
            await self._last_callouts(job)
        try:
            problem = await self.works.tidy(job.account, (job.id, None))
        except (KunturError, OSError) as error:
            problem = str(error)
        now, config = time.time(), self.works.config
        if problem and now < (job.ended or 0) + config.keep_sessions + config.keep_records:
            log.warning("the files of job %s cannot be removed: %s", job.id, problem)
            job.expires = now + 3600
            self.store.note(job)
        else:
            job.expires = now + config.keep_records
            self.journal.enter(job, State.DELETED)

    async def _last_callouts(self, job: Job) -> None:
        try:
            await call_out(self.works, job, State.DELETED)
        except (JobError, OSError, KeyError) as error:
            self.journal.log(job, str(error))
