"""Getting a job into its batch system, exactly once."""

import asyncio
import time
from dataclasses import replace

from kuntur.batch import backend
from kuntur.batch.backend import Batch
from kuntur.core.messages import Size
from kuntur.gateway.control import batch_name, job_url
from kuntur.gateway.description import JobError
from kuntur.gateway.job import Job, Placement, State
from kuntur.gateway.queues import memory_for, with_defaults
from kuntur.gateway.script import Launch, grami_text, job_script, read_grami, stage_zero
from kuntur.gateway.vetting import call_out
from kuntur.gateway.works import Works

_DOUBT = 3  # a request that was cut off may still be on its way to the batch system's queue
_LONGEST_PAUSE = 60


async def route(works: Works, job: Job) -> Placement:
    if job.placement and job.placement.queue not in works.config.queues:
        works.dispatch.settle(job, None)
    if job.placement is None:
        verdict = works.dispatch.verdict(job)
        works.dispatch.settle(job, verdict.placement)
        if verdict.placement is None:
            works.journal.waits(job, f"a route: {verdict.reason}")
            async with works.journal.waiting(job):
                await works.dispatch.turn(job, verdict.reason)
        assert job.placement
        works.journal.log(job, f"route {job.placement.route}, queue {job.placement.queue}")
    return job.placement


async def submit(works: Works, job: Job) -> None:
    if job.offered and await _has_arrived(works, job, doubt=_DOUBT):
        return
    batch = await _prepare(works, job)
    system, journal = works.batch_system(job.site), works.journal
    pause, refused = 1.0, False
    while True:
        if system.trouble and await _has_arrived(works, job, doubt=0):
            return
        _check(works, job)
        job.offered = time.time()
        await journal.store.save(job)  # the intent, before the act
        outcome, reason = await system.submit(job.account, batch)
        if outcome == "done":
            return
        if outcome == "untried":
            continue
        journal.waits(job, f"the batch system: {reason}")
        refusal = f"the batch system refused it: {reason}" if outcome == "refused" else ""
        if outcome == "busy":
            job.offered = None
        elif await _has_arrived(works, job, _DOUBT * (outcome == "unknown"), refusal):
            return
        if refusal and refused:  # the first time, it may only have been down
            raise JobError(refusal)
        refused = bool(refusal)
        if not refused:
            async with journal.waiting(job):
                await asyncio.sleep(pause)
            pause = min(pause * 1.5, _LONGEST_PAUSE)


def _check(works: Works, job: Job) -> None:
    if job.failure:
        raise JobError(job.failure)
    if ban := works.authority.ban_on(job.identity):
        raise JobError(f"its owner is banned: {ban}")


async def _has_arrived(works: Works, job: Job, doubt: float, refusal: str = "") -> bool:
    """Waits until the batch system answers. While it may have the job, a kill must wait for that too."""
    system = works.batch_system(job.site)
    watch, absent_since = system.watch(job), None
    try:
        while True:
            await watch.wait(works.config.wait_timeout)
            if watch.trouble or watch.polled is None:
                works.journal.waits(job, f"the batch system: {watch.trouble or 'its answer'}")
                if (job.killed and not job.offered) or time.time() > job.entered + works.config.wait_timeout:
                    raise JobError(job.failure or f"the batch system did not answer in time: {watch.trouble}")
                continue
            if not job.offered:
                return False
            if watch.seen and watch.seen.state != backend.State.ENDED:
                return True
            if (await works.records(job.account, job.id))[0] is not None:
                return True  # it has run
            if watch.seen and refusal:  # Slurm lists some that it refused
                raise JobError(refusal)
            if watch.seen and system.backend.has_queue:
                return True
            if watch.seen:  # without a queue, its start was cut off
                await system.forget(job.account, watch.seen.handle)
            absent_since = absent_since or watch.polled
            if watch.seen or watch.polled >= absent_since + doubt:
                job.offered = None
                return False
    finally:
        system.unwatch(job)


async def _prepare(works: Works, job: Job) -> Batch:
    _check(works, job)
    session, journal = works.session(job), works.journal
    if job.attempt:
        await works.tidy(job.account, (job.id, [""]))  # the last run's record would pass for this one's
    launch = _launch(works, job, await route(works, job))
    if works.callouts.has(State.SUBMIT):
        journal.waits(job, works.callouts.describe(State.SUBMIT))
        async with journal.waiting(job):
            grami = grami_text(launch, job, works.premises.state / "control")
            edits = await call_out(works, job, State.SUBMIT, {"grami": grami})
        launch = _launch(works, job, await route(works, job))
        launch = read_grami(edits["grami"], launch) if "grami" in edits else launch
    assert job.placement
    lrms = batch_name(works.config.queues[job.placement.queue].kind)
    async with journal.waiting(job):
        launch, output = await stage_zero(
            launch, job, session, works.catalog, lambda: works.control_files(job), lrms=lrms
        )
    if output.strip():
        journal.log(job, f"runtime environments: {output.strip()[-2000:]}")
    if launch.docker_image:
        raise JobError(
            "a runtime environment asks for HTCondor's docker universe, which the gateway does not use"
        )
    asked, batch_queue = launch.resources, job.placement.resources.queue
    if asked.queue in works.config.queues:
        job.placement = replace(job.placement, queue=asked.queue)
    else:
        batch_queue = asked.queue
    name = job.placement.queue
    queue, job.site, job.walltime = works.config.queues[name], works.sites[name], asked.walltime or 0
    if not works.rooms[name].try_enter(job):
        journal.waits(job, f"room in the queue {name}, which takes {works.rooms[name].size} jobs at once")
        async with journal.waiting(job):
            await works.rooms[name].enter(job)
    moved = works.batch_system(job.site).backend.moves_files
    return Batch(
        tag=job.tag,
        count=1,
        script=job_script(
            launch, job, works.catalog, moved=moved, scratch=queue.scratch, url=job_url(job, works.premises)
        ),
        size=Size(asked.cpus or 1, memory_for(asked, queue), asked.disk or 0, asked.gpus or 0),
        walltime=job.walltime,
        cpus_per_node=asked.cpus_per_node,
        whole_node=asked.whole_node,
        project=asked.project,
        queue=batch_queue,
        priority=asked.priority,
        folder=session.path,
        log=session.path.with_name(f"{job.id}.comment"),
        arguments=launch.batch_arguments,
        attributes=job.placement.attributes,
    )


def _launch(works: Works, job: Job, placement: Placement) -> Launch:
    queue = works.config.queues[placement.queue]
    resources = with_defaults(placement.resources, queue, job.account, job.description.resources.project)
    return replace(
        Launch.of(job, works.session(job).path), resources=replace(resources, queue=placement.queue)
    )
