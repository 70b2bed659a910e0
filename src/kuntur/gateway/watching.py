"""Following a job in its batch system, until it has ended there."""

import asyncio
import contextlib
import time
from dataclasses import replace

from kuntur.batch import backend
from kuntur.batch.backend import Cancel
from kuntur.core.errors import KunturError
from kuntur.core.units import format_duration
from kuntur.gateway.description import JobError
from kuntur.gateway.job import Job, Usage
from kuntur.gateway.script.diag import read_diag
from kuntur.gateway.usage import usage_record
from kuntur.gateway.works import Works

_GRACE = 20  # from SIGTERM to force
_MISSING_FOR = 60  # after which a job that left no record counts as lost
_FILE_DELAYS = (0.5, 2, 5)  # a shared file system may show the node's record late


async def watch(works: Works, job: Job) -> None:
    system = works.batch_system(job.site)
    watch = system.watch(job)
    missing_since = cancelled = None
    patience, answered = works.config.wait_timeout, time.time()
    try:
        while True:
            in_trouble = bool(watch.trouble)
            left = max((answered if in_trouble else job.entered) + patience - time.time(), 1)
            limit = None if job.running_since and not in_trouble else left
            await watch.wait(_GRACE if job.failure else limit)
            seen, answered = watch.seen, answered if in_trouble else time.time()
            if watch.trouble:
                works.journal.waits(job, f"the batch system: {watch.trouble}")
                if time.time() > answered + patience:
                    raise JobError(f"it waited {format_duration(patience)} for {job.waits_for}")
            elif seen:
                missing_since = None
                _take_in(works, job, seen)
                if seen.state == backend.State.ENDED:
                    break
                if job.failure and time.monotonic() >= (cancelled or 0) + _GRACE:
                    with contextlib.suppress(KunturError, OSError):  # it is tried again
                        await system.cancel(
                            (job.account, Cancel.BY_FORCE if cancelled else Cancel.GENTLY), seen.handle
                        )
                    cancelled = time.monotonic() - 0.1
            elif watch.polled:
                missing_since = missing_since or watch.polled
                diag, _ = await works.records(job.account, job.id)
                if cancelled or read_diag(diag or "").ended or watch.polled > missing_since + _MISSING_FOR:
                    break
    finally:
        system.unwatch(job)
    await _conclude(works, job, watch.seen)


def _take_in(works: Works, job: Job, seen: backend.Job) -> None:
    journal, was = works.journal, (job.handle, job.held, job.running_since)
    if job.handle != seen.handle:
        journal.log(job, f"in the batch system as {seen.handle}")
        journal.audit("submitted", job=job.id, account=job.account, batch_id=seen.handle)
    job.handle, job.held = seen.handle, seen.held
    if seen.state == backend.State.RUNNING and not job.running_since:
        job.running_since = time.time()
        journal.log(job, "running")
        works.dispatch.count(job)
    queued = seen.state == backend.State.QUEUED
    journal.waits(job, f"its start in the batch system{seen.note and f': {seen.note}'}" if queued else "")
    if queued and not job.failure:
        if seen.never:
            journal.fail(job, seen.note)
        elif time.time() > job.entered + works.config.wait_timeout:
            journal.fail(job, f"it waited {format_duration(works.config.wait_timeout)} for {job.waits_for}")
    if was != (job.handle, job.held, job.running_since):
        journal.changed(job)


async def _conclude(works: Works, job: Job, seen: backend.Job | None) -> None:
    status = seen.exit_status if seen else None
    for delay in (0, *_FILE_DELAYS):
        await asyncio.sleep(delay)
        diag, printed = await works.records(job.account, job.id)
        usage = read_diag(diag or "")
        if usage.ended or status is None or job.failure:
            break
    if printed and printed.strip():
        works.journal.log(job, f"its script printed: {printed.strip()[-2000:]}")
    if usage.walltime is None and job.running_since:
        usage = replace(
            usage, started=job.running_since, ended=time.time(), walltime=time.time() - job.running_since
        )
    if usage.started or usage.walltime is not None:  # as measured, before any callout scales it
        works.journal.store.usage.append(usage_record(job, usage, diag or "", time.time()))
    failure = job.failure or _failure(job, usage, seen, started=diag is not None)
    # HTCondor's clients take a job that has an exit code for one that ran its course.
    ran_its_course = not failure or failure == _exit_failure(job, usage)
    job.usage = usage if ran_its_course else replace(usage, exit_code=None)
    if failure and not job.failure:
        works.journal.fail(job, failure)


def _failure(job: Job, usage: Usage, seen: backend.Job | None, started: bool) -> str:
    if seen and seen.note == "timeout" and (seen.exit_status is None or seen.exit_status != usage.exit_code):
        return f"it ran past its wall time{f' of {format_duration(job.walltime)}' if job.walltime else ''}"
    if seen and seen.exit_status is None:
        return f"the batch system ended it: {seen.note or 'no reason given'}"
    if usage.failure or usage.exit_code is not None:
        return usage.failure or _exit_failure(job, usage)
    if seen is None:
        return "the batch system no longer knows it, and it left no record of its end"
    if started:
        return f"its script ended with status {seen.exit_status}, and left no record of its end"
    return f"its script ended with status {seen.exit_status} before it began; do the nodes see gateway.session_dir?"


def _exit_failure(job: Job, usage: Usage) -> str:
    if job.description.success_code in (None, usage.exit_code):
        return ""
    return f"it died of signal {usage.signal}" if usage.signal else f"it exited with {usage.exit_code}"
