"""Giving jobs their routes, first come first served, within the routes' limits."""

import asyncio
from collections import Counter, deque

from kuntur.core.units import gist
from kuntur.gateway.config import GatewayConfig
from kuntur.gateway.description import RefusalError
from kuntur.gateway.job import Job, Placement
from kuntur.gateway.queues import check_limits
from kuntur.gateway.routes.router import Load, Router, Verdict


class Dispatch:
    def __init__(self, config: GatewayConfig) -> None:
        self._queues = config.queues
        self._router = Router(config.routes, list(config.queues))
        self._counted: dict[str, tuple[str, bool]] = {}  # each job's route, and whether it is idle
        self._tally: Counter[tuple[str, bool]] = Counter()
        # Jobs that wait for the same routes stand in one line, so only the first need be tried.
        self._lines: dict[str, deque[tuple[Job, asyncio.Future[None]]]] = {}
        self._due = False

    def count(self, job: Job, *, gone: bool = False) -> None:
        """Call it when a job has got a route, started or left it."""
        was = self._counted.pop(job.id, None)
        if was:
            self._tally[was] -= 1
        if job.placement and not gone:
            self._counted[job.id] = (job.placement.route, job.running_since is None)
            self._tally[self._counted[job.id]] += 1
        if was and self._lines and not self._due:
            self._due = True
            asyncio.get_running_loop().call_soon(self._move_up)

    def verdict(self, job: Job) -> Verdict:
        """Raises RefusalError if no route will ever take it."""
        load = loads(self._tally)
        verdict = self._router.place(job.description, job.identity, job.account, job.ad, load)
        if verdict.placement:
            queue = verdict.placement.queue
            check_limits(verdict.placement.resources, queue, self._queues[queue])
        elif not verdict.full:
            raise RefusalError(verdict.reason)
        return verdict

    def settle(self, job: Job, placement: Placement | None) -> None:
        job.placement = placement
        self.count(job)

    async def turn(self, job: Job, reason: str) -> None:
        placed: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._lines.setdefault(gist(reason), deque()).append((job, placed))
        await placed

    def _move_up(self) -> None:
        self._due = False
        for key, line in sorted(self._lines.items(), key=lambda item: item[1][0][0].accepted):
            while line and self._try(*line[0]):
                line.popleft()
            if not line:
                del self._lines[key]

    def _try(self, job: Job, placed: "asyncio.Future[None]") -> bool:
        if not placed.done():
            try:
                if placement := self.verdict(job).placement:
                    self.settle(job, placement)
                    placed.set_result(None)
            except RefusalError as error:
                placed.set_exception(error)
        return placed.done()


def loads(tally: Counter[tuple[str, bool]]) -> dict[str, Load]:
    """From the count of jobs by their route and whether they are idle."""
    return {route: Load(tally[route, True] + tally[route, False], tally[route, True]) for route, _ in tally}
