"""Checking a description, when a client sends it and when a callout has edited it."""

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from kuntur.gateway.control import read_local
from kuntur.gateway.delegations import named_in
from kuntur.gateway.description import Description, JobError, RefusalError
from kuntur.gateway.job import Job, State
from kuntur.gateway.languages import parse_descriptions
from kuntur.gateway.script.diag import read_diag
from kuntur.gateway.works import Works

_ADL_AND_MORE = re.compile(r"(\s*+<.*ActivityDescription>)\s*+(\(.*)", re.DOTALL)


def vetted(works: Works, job: Job, description: Description) -> Description:
    if job.door == "arc":
        description = works.stager.with_uploads(description, partial(works.journal.log, job))
    works.stager.check(description)
    for name in named_in(description):
        works.delegations.row(job.identity.name, name)
    return replace(description, runtimes=works.catalog.resolve(description.runtimes))


async def call_out(works: Works, job: Job, state: State, more: Mapping[str, str] = {}) -> dict[str, str]:
    """Run a state's callouts, and take in their edits. `more` is added to the end of control files."""
    before = works.control_files(job) | {"status": f"{state}\n"}
    before |= {suffix: before.get(suffix, "") + text for suffix, text in more.items()}
    edits, notes = await works.callouts.run(job, state, before)
    for note in (*notes, edits.get("errors", "").removeprefix(before["errors"]).strip()):
        if note:
            works.journal.log(job, note)
    if "diag" in edits:
        job.usage = read_diag(edits["diag"])
    if state in (State.ACCEPTED, State.PREPARING, State.SUBMIT):
        try:
            _take_edits(works, job, before, edits)
        except RefusalError as error:
            raise JobError(
                f"as {works.callouts.describe(state)} left it, the job cannot run: {error}"
            ) from None
    if edits.get("failed", "").strip():
        raise JobError(edits["failed"].strip())
    return edits


def _read(text: str) -> Description | RefusalError:
    """Sites' callouts add a runtime environment in xRSL to the end of any description, arcsub's ADL too."""
    if not (mixed := _ADL_AND_MORE.fullmatch(text)):
        return parse_descriptions(text)[0].result
    job, more = _read(mixed[1]), _read(f"&(executable=none){mixed[2]}")
    if isinstance(job, RefusalError):
        return job
    if isinstance(more, RefusalError):
        return more
    if more != Description("none", runtimes=more.runtimes):
        return RefusalError("xRSL after ADL may only add runtime environments")
    return replace(job, runtimes=(*job.runtimes, *more.runtimes))


def _take_edits(works: Works, job: Job, before: Mapping[str, str], edits: Mapping[str, str]) -> None:
    was = description = job.description
    if "description" in edits and job.door == "arc":
        read, old = (_read(text) for text in (edits["description"], job.source))
        if isinstance(read, RefusalError):
            raise read
        description = replace(read, delegation=read.delegation or was.delegation)
        if (
            isinstance(old, Description) and read.resources.queue == old.resources.queue
        ):  # the URL may name one
            description = replace(description, resources=replace(read.resources, queue=was.resources.queue))
    local = dict(read_local(edits.get("local", "")).items() - read_local(before["local"]).items())
    if "queue" in local:
        description = replace(description, resources=replace(description.resources, queue=local["queue"]))
    if local.get("lifetime", "").isdecimal():
        description = replace(description, lifetime=int(local["lifetime"]))
    if description != was:
        job.description = vetted(works, job, description)
        job.source = edits.get("description", job.source)
        works.journal.log(job, "a callout edited its description")
        if description.resources != was.resources:
            works.dispatch.settle(job, None)
    if job.placement and "projectname" in local:
        job.placement = replace(
            job.placement, resources=replace(job.placement.resources, project=local["projectname"])
        )
