"""The parts that each step of a job draws on."""

import asyncio
from collections import deque
from dataclasses import dataclass, field

from kuntur.auth.authority import Authority
from kuntur.batch.backend import Place
from kuntur.core.bulk import Bulk
from kuntur.gateway.batch_system import BatchSystem
from kuntur.gateway.callouts import Callouts
from kuntur.gateway.config import GatewayConfig
from kuntur.gateway.control import control_files
from kuntur.gateway.delegations import Delegations
from kuntur.gateway.deputy.client import Deputy, Session
from kuntur.gateway.dispatch import Dispatch
from kuntur.gateway.job import Job
from kuntur.gateway.journal import Journal
from kuntur.gateway.premises import GatewayPremises
from kuntur.gateway.queues import most_jobs
from kuntur.gateway.rte.catalog import Catalog
from kuntur.gateway.site_description import SiteDescription
from kuntur.gateway.staging.stager import Stager


@dataclass
class Room:
    """A queue's places in its batch system, given out in order."""

    size: int | None
    inside: set[str] = field(default_factory=set)
    _line: deque[tuple[str, asyncio.Future[None]]] = field(default_factory=deque)

    def try_enter(self, job: Job) -> bool:
        if self.size is None or len(self.inside) < self.size:
            self.inside.add(job.id)
        return job.id in self.inside

    async def enter(self, job: Job) -> None:
        self._line.append((job.id, admitted := asyncio.get_running_loop().create_future()))
        await admitted

    def leave(self, job: Job) -> None:
        self.inside.discard(job.id)
        while self._line and len(self.inside) < (self.size or 0):
            following, admitted = self._line.popleft()
            if not admitted.done():
                self.inside.add(following)
                admitted.set_result(None)


class Works:
    def __init__(
        self,
        config: GatewayConfig,
        premises: GatewayPremises,
        journal: Journal,
        authority: Authority,
        deputy: Deputy,
    ) -> None:
        self.config, self.premises, self.journal = config, premises, journal
        self.authority, self.deputy = authority, deputy
        self.dispatch = Dispatch(config)
        self.catalog = Catalog(config.rte, premises.published)
        self.description = SiteDescription(config, premises, self.catalog)
        self.stager = Stager(config.staging, premises.state, authority.ca_dirs)
        self.callouts = Callouts(config, premises)
        self.delegations = Delegations(journal.store.db, authority)
        self.rooms = {name: Room(most_jobs(queue)) for name, queue in config.queues.items()}
        self.sites = {name: queue.site_key for name, queue in config.queues.items()}
        self.batch_systems: dict[str, BatchSystem] = {}
        self.records = Bulk(self._records, 200)
        self.tidy = Bulk(self._tidy, 50)

    def session(self, job: Job) -> Session:
        return self.deputy.session(job.account, job.id)

    def batch_system(self, site: str) -> BatchSystem:
        if site not in self.batch_systems:
            # Under a name of its own, so that a factory beside it takes none of its jobs for a pilot.
            place = Place(f"{self.premises.instance}g", self.premises.state / "batch", self.premises.account)
            self.batch_systems[site] = BatchSystem(site, place, self.deputy)
        return self.batch_systems[site]

    def control_files(self, job: Job) -> dict[str, str]:
        """With the job's credential."""
        credential = self.delegations.credential(job)
        secrets = {"proxy": credential.proxy, "token": credential.token}
        return control_files(job, self.premises) | {suffix: text for suffix, text in secrets.items() if text}

    async def _records(self, account: str, ids: list[str]) -> list[tuple[str | None, str | None]]:
        found = await self.deputy.ask(account, "records", home=str(self.deputy.sessions / account), ids=ids)
        return [(diag, printed) for diag, printed in found]

    async def _tidy(self, account: str, jobs: list[tuple[str, list[str] | None]]) -> list[str]:
        arguments = {"home": str(self.deputy.sessions / account), "jobs": jobs}
        problems: list[str] = await self.deputy.wait_for(account, "tidy", 3600, arguments)
        return problems
