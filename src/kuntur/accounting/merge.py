"""One job from all that its sources said. The result depends on the set of records, not on their order."""

import zlib
from collections.abc import Iterable
from itertools import islice
from typing import Any

from kuntur.accounting.job import NOT_MEASURED, PAYLOAD, Job, Source, Traits
from kuntur.accounting.strength import expanded

_SLURM = (Source.SACCT, Source.COMPLETIONS)


def _fullness(job: Job) -> tuple[object, ...]:
    """Of two records from one source, the later and fuller."""
    known = sum(map(bool, (*job.traits, *job[2:])))
    return -job.traits.source, job.end, job.wall, job.cpu, known, job.working, job[1:]


def _first(values: Iterable[Any], otherwise: Any = "") -> Any:
    return next(filter(None, values), otherwise)


def namesake(job: Job, known: Job) -> Job | None:
    """Two Slurm clusters may start one id in one second. The job on other nodes gets an id of its own."""
    if job.start != known.start or not all(each.traits.source in _SLURM for each in (job, known)):
        return None
    if (job.end, job.traits.account) == (known.end, known.traits.account):
        return None
    nodes, others = ({*islice(expanded(each.node), 10_000)} for each in (job, known))
    if not (nodes and others) or nodes & others:
        return None
    return job._replace(id=f"{job.id}#{zlib.crc32(min(nodes).encode()):08x}")


def merged(records: Iterable[Job]) -> Job:
    jobs = sorted(set(records), key=_fullness, reverse=True)
    best, traits = jobs[0], [job.traits for job in jobs]
    # The gateway verified who sent the job, and the factory knows whom its pilot served.
    by_identity = sorted(
        traits, key=lambda each: (each.source != Source.GATEWAY, each.source != Source.PILOT)
    )
    vo = _first((each for each in by_identity if each.vo), best.traits)
    strength = _first(
        (each for each in traits if each.hepscore23 or each.hepspec or each.scaling), best.traits
    )
    pilot = _first((job for job in jobs if job.traits.source == Source.PILOT), best)
    is_payload = any(each.kind == PAYLOAD for each in traits)
    runs = _runs(jobs)
    measured = [job.cpu for job in runs if job.cpu != NOT_MEASURED]
    others = (job.cpu for job in jobs if job.cpu != NOT_MEASURED)
    return Job(
        best.id,
        Traits(
            best.traits.source,
            PAYLOAD if is_payload else best.traits.kind,
            # A pilot in this site's batch records ran here, however the factory reached it.
            _first(each.site for each in traits if is_payload or each.source == best.traits.source),
            _first(each.entry for each in traits),
            _first(each.queue for each in by_identity),
            _first(each.account for each in traits),
            _first(each.user for each in by_identity),
            vo.fqan,
            vo.vo,
            best.traits.cores,
            best.traits.nodes,
            pilot.traits.is_pilot,
            strength.hepscore23,
            strength.hepspec,
            strength.scaling,
        ),
        _first(job.node for job in jobs),
        min(job.start for job in runs),
        max(job.end for job in runs),
        sum(job.wall for job in runs),
        sum(measured) if measured else next(others, NOT_MEASURED),
        _first((job.memory for job in jobs), 0),
        _first((job.virtual_memory for job in jobs), 0),
        pilot.validating,
        pilot.working,
        pilot.draining,
    )


def _runs(jobs: list[Job]) -> list[Job]:
    """Slurm has a record for each run of a requeued job. Within an hour of a clock change, starts are in doubt."""
    runs: list[Job] = []
    for job in (job for job in jobs if job.traits.source in _SLURM):
        if all(abs(job.start - run.start) not in (0, 3600) for run in runs):
            runs.append(job)
    return runs if jobs[0].traits.source in _SLURM else jobs[:1]
