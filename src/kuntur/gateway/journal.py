"""What happens to jobs: each change goes to the store, the timeline and the job's door."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator

from kuntur.core.units import format_duration, gist
from kuntur.gateway.audit import Audit
from kuntur.gateway.description import JobError
from kuntur.gateway.door import Door
from kuntur.gateway.job import Job, State
from kuntur.gateway.store import Store

_LONGEST_TIMELINE = 200
_LONGEST_LINE = 4000


def _storable(text: str) -> str:
    return text[:_LONGEST_LINE].encode(errors="replace").decode()


class Journal:
    def __init__(self, store: Store, audit: Audit, wait_timeout: int) -> None:
        self.store = store
        self.audit = audit
        self.doors: dict[str, Door] = {}
        self._wait_timeout = wait_timeout
        self._waits: dict[str, asyncio.Timeout] = {}

    def changed(self, job: Job) -> None:
        self.store.note(job)
        if door := self.doors.get(job.door):
            door.changed(job)

    def log(self, job: Job, text: str) -> None:
        job.timeline.append((round(time.time(), 3), _storable(text)))
        if len(job.timeline) > _LONGEST_TIMELINE:
            del job.timeline[_LONGEST_TIMELINE // 4]  # its beginning and its end say most
        self.store.note(job)

    def enter(self, job: Job, state: State) -> None:
        job.state, job.entered, job.called_out, job.waits_for = state, time.time(), False, ""
        self.log(job, f"state {state}")
        self.changed(job)

    def waits(self, job: Job, what: str, *, quietly: bool = False) -> None:
        if (what := _storable(what)) != job.waits_for:
            if what and not quietly and gist(what) != gist(job.waits_for):
                self.log(job, f"waits for {what}")
            job.waits_for = what
            self.changed(job)

    def fail(self, job: Job, reason: str) -> None:
        """The first cause is the one that counts."""
        if reason != job.failure:
            self.log(job, reason)
        if not job.failure:
            job.failure, job.failed_in = job.timeline[-1][1], job.state

    @contextlib.asynccontextmanager
    async def waiting(self, job: Job) -> AsyncIterator[None]:
        """Raises JobError once the job has waited too long, or `interrupt` is called."""
        if job.killed and job.state != State.FINISHING:
            raise JobError(job.failure)
        left = self._wait_timeout - (time.time() - job.entered)
        try:
            async with asyncio.timeout(left) as limit:
                self._waits[job.id] = limit
                yield
        except TimeoutError:
            if not limit.expired():
                raise
            waited = f"it waited {format_duration(self._wait_timeout)} for {job.waits_for or job.state}"
            raise JobError(job.failure if job.killed else waited) from None
        finally:
            del self._waits[job.id]

    def interrupt(self, job: Job) -> None:
        if (limit := self._waits.get(job.id)) and not limit.expired():
            limit.reschedule(asyncio.get_running_loop().time())
