"""One batch system as the gateway uses it. Each call is in bulk, and made as the account whose jobs it concerns."""

import asyncio
import contextlib
import time
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from kuntur.batch import backend
from kuntur.batch.backend import Batch, Cancel, Place
from kuntur.batch.kinds import backend_at
from kuntur.core.bulk import Bulk
from kuntur.core.errors import KunturError
from kuntur.gateway.deputy.batch_tasks import SUBMITTING_TIME, adapter
from kuntur.gateway.deputy.client import Deputy
from kuntur.gateway.job import Job

_QUICKEST_POLL = 0.2
_ON_REQUEST = 1  # while a client asks after a job


@dataclass
class Watch:
    """What the polls say of one job."""

    account: str
    seen: backend.Job | None = None  # at the last poll that worked
    polled: float | None = None  # when that poll began
    trouble: str = ""  # why the last poll did not work
    news: asyncio.Event = field(default_factory=asyncio.Event)

    async def wait(self, timeout: float | None = None) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                await self.news.wait()
        self.news.clear()


class BatchSystem:
    def __init__(self, site: str, place: Place, deputy: Deputy) -> None:
        self.backend = backend_at(site, place)
        self.keeps_records = type(self.backend).forget is not backend.Backend.forget
        self.trouble = ""
        self._site, self._instance, self._deputy = site, place.instance, deputy
        self._watches: dict[str, Watch] = {}
        self._stirred = self._asked = 0.0
        self._alarm = asyncio.Event()
        self._poller: asyncio.Task[None] | None = None
        self.submit = Bulk(self._submit, 50)
        self.cancel = Bulk(self._cancel, 2000)
        self.details = Bulk(self._details, 200)
        self.forget = Bulk(self._forget, 2000)

    def watch(self, job: Job) -> Watch:
        """Afresh."""
        self._watches[f"{job.tag}.0"] = watch = Watch(job.account)
        self.stir()
        if self._poller is None or self._poller.done():
            self._poller = asyncio.create_task(self._keep_polling())
        return watch

    def unwatch(self, job: Job) -> None:
        self._watches.pop(f"{job.tag}.0", None)

    def nudge(self, job: Job) -> None:
        if watch := self._watches.get(f"{job.tag}.0"):
            watch.news.set()

    def stir(self) -> None:
        """More is likely to happen soon."""
        self._stirred = time.monotonic()
        self._alarm.set()

    def asked_after(self) -> None:
        self._asked = time.monotonic()
        self._alarm.set()

    async def _keep_polling(self) -> None:
        began = cost = 0.0
        while self._watches:
            calm = min((began - self._stirred) / 10, self.backend.poll_interval[1])
            pause = max(
                min(calm, _ON_REQUEST) if self._asked > began else calm, _QUICKEST_POLL, min(cost * 5, 60)
            )
            self._alarm.clear()
            if (left := began + cost + pause - time.monotonic()) > 0:
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(left):
                        await self._alarm.wait()
                continue
            began = time.monotonic()
            await self._poll(began)
            cost = 0 if self.trouble else time.monotonic() - began
        self.trouble = ""

    async def _poll(self, began: float) -> None:
        wanted: dict[str, dict[str, Watch]] = defaultdict(dict)
        for batch_id, watch in self._watches.items():
            wanted[watch.account][batch_id] = watch
        try:
            shared = await asyncio.to_thread(self.backend.poll_accounts)
        except (KunturError, OSError, ValueError) as error:
            if len(wanted) > 1 and not await self._poll_account(began, [], *wanted.popitem()):
                for watches in wanted.values():  # it is down, so spare it a poll for each
                    self._fail(watches, str(error))
                return
            shared = {}
        accounts = [(shared.get(account, []), account, watches) for account, watches in wanted.items()]
        if all(await asyncio.gather(*(self._poll_account(began, *each) for each in accounts))):
            self.trouble = ""

    async def _poll_account(
        self, began: float, jobs: list[backend.Job], account: str, watches: dict[str, Watch]
    ) -> bool:
        if not watches.keys() <= {
            job.id for job in jobs
        }:  # the batch system may show them to their owner only
            try:
                jobs = adapter(list[backend.Job]).validate_python(await self._ask(account, "poll"))
            except (KunturError, OSError, ValueError) as error:
                self._fail(watches, str(error))
                return False
        # Should there be two of one job, the one that is not over counts.
        by_id = {job.id: job for job in sorted(jobs, key=lambda job: job.state != backend.State.ENDED)}
        for batch_id, watch in watches.items():
            seen = by_id.get(batch_id)
            if seen is None or seen != watch.seen or watch.trouble:
                watch.news.set()
            if seen and watch.seen and seen.state != watch.seen.state:
                self._stirred = began
            watch.seen, watch.polled, watch.trouble = seen, began, ""
        return True

    def _fail(self, watches: dict[str, Watch], trouble: str) -> None:
        self.trouble = trouble
        for watch in watches.values():
            if watch.trouble != trouble:
                watch.trouble = trouble
                watch.news.set()

    async def _ask(self, account: str, task: str, **arguments: Any) -> Any:
        where = {"site": self._site, "instance": self._instance, "home": str(self._deputy.sessions / account)}
        patience = 2 * self.backend.options.timeout + SUBMITTING_TIME + 10
        return await self._deputy.wait_for(account, task, patience, arguments | where)

    async def _submit(self, account: str, batches: list[Batch]) -> list[tuple[str, str]]:
        plain = [adapter(Batch).dump_python(batch, mode="json") for batch in batches]
        try:
            return [
                (outcome, reason) for outcome, reason in await self._ask(account, "submit", batches=plain)
            ]
        except (KunturError, OSError) as error:
            return [("unknown", str(error))] * len(batches)

    async def _cancel(self, key: tuple[str, Cancel], handles: list[str]) -> list[None]:
        await self._ask(key[0], "cancel", handles=handles, how=key[1].name)
        self.stir()
        return [None] * len(handles)

    async def _details(self, account: str, handles: list[str]) -> list[str]:
        details = await self._ask(account, "details", handles=handles)
        return [details.get(handle, "") for handle in handles]

    async def _forget(self, account: str, handles: list[str]) -> list[None]:
        await self._ask(account, "forget", handles=handles)
        return [None] * len(handles)
