"""A job's course from state to state. After a crash each step is taken again, and does nothing twice that matters."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Awaitable, Callable
from dataclasses import asdict
from functools import partial

from kuntur.core.commands import CommandTimeoutError
from kuntur.core.errors import KunturError
from kuntur.core.files import is_full_disk
from kuntur.gateway.control import PROXY, TOKEN, control_files
from kuntur.gateway.description import JobError, RefusalError
from kuntur.gateway.door import Door
from kuntur.gateway.job import Job, State
from kuntur.gateway.store import StoreError
from kuntur.gateway.submitting import route, submit
from kuntur.gateway.vetting import call_out
from kuntur.gateway.watching import watch
from kuntur.gateway.works import Works

log = logging.getLogger(__name__)

_LONGEST_PAUSE = 60


async def follow(works: Works, job: Job) -> None:
    journal, pause = works.journal, 1.0
    while not job.is_over:
        step, following = _STEPS[job.state]
        try:
            await step(works, job)
        except Exception as error:
            if not isinstance(error, JobError | KunturError | OSError):
                log.exception("job %s", job.id)
            if _may_pass(job, error) and time.time() < job.entered + works.config.wait_timeout + (
                job.walltime or 0
            ):
                journal.waits(job, f"{'room on the disk' if is_full_disk(error) else 'the gateway'}: {error}")
                await asyncio.sleep(pause)
                pause = min(pause * 1.5, _LONGEST_PAUSE)
                continue
            journal.fail(job, str(error) or repr(error))
            following = State.FINISHED if job.state == State.FINISHING else State.FINISHING
        if following == State.FINISHING:
            works.dispatch.count(job, gone=True)
            for room in works.rooms.values():
                room.leave(job)
        if following == State.FINISHED:
            await _end(works, job)
        else:
            journal.enter(job, following)


def _may_pass(job: Job, error: Exception) -> bool:
    if isinstance(error, JobError | RefusalError):
        return False
    in_batch = job.state == State.INLRMS or (job.state == State.SUBMIT and job.offered is not None)
    passing = isinstance(error, StoreError | CommandTimeoutError) or is_full_disk(error)
    return in_batch or (passing and not job.killed)


def _go_on(job: Job) -> None:
    if job.failure:
        raise JobError(job.failure)


async def _callouts(works: Works, job: Job, state: State) -> None:
    if works.callouts.has(state):
        works.journal.waits(job, works.callouts.describe(state))
        more = {}
        if job.handle:
            with contextlib.suppress(KunturError):
                more["errors"] = await works.batch_system(job.site).details(job.account, job.handle)
        await call_out(works, job, state, more)
        works.journal.waits(job, "")


async def _start(works: Works, job: Job) -> None:
    _go_on(job)
    if (delay := (job.description.start_after or 0) - time.time()) > 0:
        works.journal.waits(job, "the start time that it asked for")
        async with works.journal.waiting(job):
            await asyncio.sleep(delay)
    await route(works, job)
    if job.description.dry_run:
        raise JobError("it is a dry run: it was routed, and not submitted")


async def _stage_in(works: Works, job: Job) -> None:
    _go_on(job)
    session, journal = works.session(job), works.journal
    async with journal.waiting(job):
        if not job.called_out:
            await _callouts(works, job, State.PREPARING)
            job.called_out = True
        await _door(works, job).bring_files(job, session)
        if any(file.sources for file in job.description.inputs):
            journal.waits(job, "its input files")
            await works.stager.stage_in(
                job, session, partial(works.delegations.credential, job), partial(journal.log, job)
            )


async def _stage_out(works: Works, job: Job) -> None:
    journal = works.journal
    with contextlib.suppress(*[StoreError] * job.killed):  # on a full disk, killing a job is what makes room
        await journal.store.save(job)  # the record that the node left is about to go
    if not job.called_out:
        try:
            await _callouts(works, job, State.FINISHING)
        except JobError as error:
            journal.fail(job, str(error))
        job.called_out = True
    try:
        keep = await _deliver(works, job) if job.kept is None else job.kept
    except JobError as error:
        journal.fail(job, str(error))
        # What a list of outputs names is not known here, so then all stays.
        keep = ("/",) if any(file.name.startswith("@") for file in job.description.outputs) else ()
    await _leave_files(works, job, [*keep])


async def _deliver(works: Works, job: Job) -> tuple[str, ...]:
    """The files to keep for the client."""
    session, journal, outputs = works.session(job), works.journal, job.description.outputs
    if ban := works.authority.ban_on(job.identity):
        raise JobError(f"its outputs stay at the gateway, for its owner is banned: {ban}")
    async with journal.waiting(job):
        if any(file.targets for file in outputs):
            journal.waits(job, "its output files to be delivered")
        keep = await works.stager.stage_out(
            job, session, partial(works.delegations.credential, job), partial(journal.log, job)
        )
        await _door(works, job).return_files(job, session)
    if not job.failure and any(file.targets or file.name.startswith("@") for file in outputs):
        job.kept = tuple(keep)
        await journal.store.save(job)  # what was sent is about to go, and must not be missed after a crash
    return tuple(keep)


async def _leave_files(works: Works, job: Job, keep: list[str]) -> None:
    description = job.description
    if job.failure:  # all that a restart needs, and what was not delivered
        keep += [*job.uploaded, *(file.name.lstrip("@") for file in description.outputs)]
    if description.log_folder:
        keep.append(description.log_folder)
        with contextlib.suppress(OSError):
            for name, text in control_files(job, works.premises).items():
                with await works.session(job).open(f"{description.log_folder}/{name}", write=True) as file:
                    await asyncio.to_thread(file.write, text.encode(errors="replace"))
    keep = [name.strip("/") for name in keep]
    if problem := await works.tidy(job.account, (job.id, keep)):
        works.journal.log(job, f"its session directory could not be tidied: {problem}")
    if job.failure and description.delegation and "" in keep:  # stage 2 may not have run
        for name in {PROXY, TOKEN}.difference(keep):
            with contextlib.suppress(OSError):
                await works.session(job).remove(name)


def _door(works: Works, job: Job) -> Door:
    if job.door not in works.journal.doors:
        raise JobError(f"the gateway no longer has the {job.door} door")
    return works.journal.doors[job.door]


async def _end(works: Works, job: Job) -> None:
    journal = works.journal
    try:
        await _callouts(works, job, State.FINISHED)
    except Exception as error:  # whatever it is, the job must end
        journal.fail(job, str(error))
    job.ended = time.time()
    job.expires = job.ended + min(
        job.description.lifetime or works.config.keep_sessions, works.config.keep_sessions
    )
    if job.cleaned:
        job.expires = job.ended
    journal.enter(job, State.FINISHED)
    used = {key: value for key, value in asdict(job.usage).items() if value not in (None, "", ())}
    journal.audit("ended", job=job.id, status=job.status, **(used | {"failure": job.failure}))


async def let_go(works: Works, job: Job) -> None:
    """The batch system may forget a job once its end is on disk."""
    if job.handle and (system := works.batch_system(job.site)).keeps_records:
        with contextlib.suppress(KunturError, OSError):
            await works.journal.store.save(job)
            await system.forget(job.account, job.handle)


_STEPS: dict[State, tuple[Callable[[Works, Job], Awaitable[None]], State]] = {
    State.ACCEPTED: (_start, State.PREPARING),
    State.PREPARING: (_stage_in, State.SUBMIT),
    State.SUBMIT: (submit, State.INLRMS),
    State.INLRMS: (watch, State.FINISHING),
    State.FINISHING: (_stage_out, State.FINISHED),
}
