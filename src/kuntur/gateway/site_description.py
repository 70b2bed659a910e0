"""What the gateway offers: its configuration, its batch systems' last good answers, and its jobs."""

import asyncio
import platform
from collections import Counter
from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path

from kuntur.batch.backend import Place
from kuntur.batch.discovery import SURVEYORS, Survey
from kuntur.batch.kinds import backend_at
from kuntur.batch.sizing import Shape
from kuntur.catalog.model import Jobs, Outage, Resource, Share, Site
from kuntur.catalog.shares import least, node_kinds, resources
from kuntur.core.errors import KunturError
from kuntur.gateway.config import GatewayConfig, QueueConfig
from kuntur.gateway.control import batch_name
from kuntur.gateway.downtime import Downtime
from kuntur.gateway.job import Job
from kuntur.gateway.premises import GatewayPremises
from kuntur.gateway.rte.catalog import Catalog, split_version

_VERSION = version("kuntur")
_Tally = Counter[tuple[str, str, str]]  # by queue, VO and status


class SiteDescription:
    def __init__(self, config: GatewayConfig, premises: GatewayPremises, runtimes: Catalog) -> None:
        self._config, self._premises, self._runtimes = config, premises, runtimes
        self._sites = {name: queue.site_key for name, queue in config.queues.items()}
        self._surveys: dict[str, Survey] = {}
        self._cpus = 0
        self.failures: dict[str, str] = {}  # by queue
        self._settle()

    async def refresh(self) -> bool:
        """Whether anything has changed. Queues that lead to the same place share one question."""
        queues = self._config.queues.items()
        kinds = {self._sites[name]: each.kind for name, each in queues if not each.describe.nodes}
        before = dict(self._surveys)
        await asyncio.gather(*(self._ask(site, kind) for site, kind in kinds.items() if kind in SURVEYORS))
        return before != self._surveys

    async def _ask(self, site: str, kind: str) -> None:
        backend, failure = backend_at(site, Place("", Path(), self._premises.account)), ""
        try:
            self._surveys[site] = await asyncio.to_thread(SURVEYORS[kind], backend)
            self._settle()
        except (KunturError, OSError, ValueError, LookupError) as error:
            kept = (
                "is described as it last was" if site in self._surveys else "is described without its nodes"
            )
            failure = f"{kept}: {error}"
        self.failures |= {name: failure for name, its in self._sites.items() if its == site}

    def _settle(self) -> None:
        """What takes long with thousands of nodes is worked out once, not for each request."""
        cores: dict[str, int] = {}
        self._of_queue: dict[str, Survey] = {}
        for name, queue in self._config.queues.items():
            survey = self._surveys.get(self._sites[name], Survey({}))
            if given := queue.describe.nodes:
                nodes = sum((Counter({Shape(n.cpus, n.memory, n.gpus): n.count}) for n in given), Counter())
                survey = Survey(nodes, {repr(given): sum(each.cpus * each.count for each in given)})
            self._of_queue[name] = survey
            cores |= survey.cores if queue.describe.listed else {}
        self._cpus = sum(cores.values())
        self._kinds = {name: node_kinds(survey.nodes) for name, survey in self._of_queue.items()}

    def site(self, jobs: Iterable[Job] = ()) -> Site:
        config, premises, facts = self._config, self._premises, self._config.describe
        first, downtime = next(iter(config.queues)), Downtime.read(premises.state)
        tally = Counter(
            (job.placement.queue if job.placement else first, job.identity.vo.lower(), job.status)
            for job in jobs
        )
        return Site(
            name=config.name or premises.host,
            resource=facts.resource or premises.host,
            host=premises.host,
            version=_VERSION,
            quality=facts.quality,
            doors=premises.addresses(config.doors),
            shares=tuple(self._share(name, queue, tally) for name, queue in config.queues.items()),
            cpus=self._cpus,
            runtimes=tuple(split_version(each.name) for each in self._runtimes.available()),
            keep_sessions=config.keep_sessions,
            refresh=facts.refresh,
            jobs=_jobs(tally),
            downtime=Outage(downtime.start, downtime.end, downtime.reason) if downtime else None,
        )

    def _share(self, name: str, queue: QueueConfig, tally: _Tally) -> Share:
        own, common, survey = queue.describe, self._config.describe, self._of_queue[name]
        named = next(each for each in (own.vos, common.vos, self._issuers_vos()) if each is not None)
        vos, system = tuple({vo.lower(): vo for vo in named}.values()), own.os or common.os or ""
        walltime = least(own.walltime or survey.walltime, queue.max_walltime)
        resource = Resource(
            name,
            name,
            walltime=walltime,
            vos=vos,
            whole_node=survey.whole_nodes,
            os=system,
            closed=survey.closed,
        )
        return Share(
            name=name,
            batch_system=batch_name(queue.kind),
            listed=own.listed,
            closed=survey.closed,
            max_cpus=queue.max_cpus,
            max_memory=queue.max_memory,
            max_walltime=walltime or None,
            default_walltime=queue.default_walltime,
            vos=vos,
            os=system,
            platform=own.platform or common.platform or platform.machine(),
            benchmark=own.benchmark or common.benchmark,
            nodes=self._kinds[name],
            resources=resources(resource, self._kinds[name], queue.max_cpus, queue.max_memory),
            jobs=_jobs(tally, name),
            jobs_by_vo={vo: _jobs(tally, name, vo.lower()) for vo in vos},
        )

    def _issuers_vos(self) -> tuple[str, ...]:
        """Where certificates are taken, or an issuer speaks for any VO, nothing says who may come."""
        identity = self._config.identity
        vos = tuple(issuer.vo for issuer in identity.issuers.values())
        return vos if all(vos) and not identity.ca_dir and not identity.is_trial else ()


def _jobs(tally: _Tally, queue: str | None = None, vo: str | None = None) -> Jobs:
    counts: Counter[str] = Counter()
    for (its_queue, its_vo, status), count in tally.items():
        if queue in (None, its_queue) and vo in (None, its_vo):
            counts[status] += count
    before = counts["ACCEPTED"] + counts["PREPARING"] + counts["SUBMITTING"]
    waiting = counts["QUEUING"] + counts["HELD"]
    total = before + waiting + counts["RUNNING"] + counts["FINISHING"] + counts["KILLING"]
    return Jobs(total, counts["RUNNING"], waiting, counts["PREPARING"] + counts["FINISHING"], before)
