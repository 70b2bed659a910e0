"""/jobs: submitting, and acting on lists of jobs."""

import asyncio
import json
import re
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial

from starlette.exceptions import HTTPException
from starlette.responses import Response

from kuntur.auth.identity import Right
from kuntur.core.spelling import unknown
from kuntur.gateway.delegations import named_in
from kuntur.gateway.description import LARGEST_DESCRIPTION, Description, RefusalError
from kuntur.gateway.job import Job
from kuntur.gateway.languages import Parsed, parse_descriptions
from kuntur.gateway.rest.call import DOOR, Call
from kuntur.gateway.rest.documents import Items, Tree, reply
from kuntur.gateway.rest.glue import activity

_LARGEST_LIST = 16  # MB
_MOST_IDS = 200_000
_MOST_REPEATS = 1000
_MOST_INSTANCES = 1000
_LONG_TEXT = 20_000  # parsed in a thread, so that other clients need not wait
_LONG_LIST = 1000
_AT_A_TIME = 200


async def listing(call: Call) -> Response:
    wanted = {
        state.strip().upper()
        for states in call.request.query_params.getlist("state")
        for state in states.split(",")
    } - {""}
    statuses = call.pipeline.store.statuses(call.owner, DOOR).items()
    jobs = (
        {"id": job, "state": status if wanted else None}
        for job, status in statuses
        if not wanted or status in wanted
    )
    return await _reply(call, Items(jobs), 200)


async def act(call: Call) -> Response:
    action = call.request.query_params.get("action", "")
    if action not in _RIGHTS:
        raise HTTPException(501, unknown("action", action[:100], _RIGHTS))
    call.needs(*_RIGHTS[action])
    if action == "new":
        items = await _submit(call)
    else:
        ids = _ids(await call.text(_LARGEST_LIST, "a list of jobs"))
        items = []
        for start in range(0, len(ids), _AT_A_TIME):
            some = ids[start : start + _AT_A_TIME]
            items += (
                _statuses(call, some) if action == "status" else await _on_each(call, _ACTIONS[action], some)
            )
            await asyncio.sleep(0)
    return await _reply(call, Items(items), 201)


async def _reply(call: Call, items: Items, status: int) -> Response:
    """A long one is written in a thread, so that other clients need not wait."""
    write = partial(reply, call.request, "jobs", {"job": items}, status)
    return await asyncio.to_thread(write) if len(items) > _LONG_LIST else write()


async def _submit(call: Call) -> list[Tree]:
    text = await call.text(LARGEST_DESCRIPTION, "a job description")
    query = call.request.query_params
    instances = query.get("instances", "1")
    if not re.fullmatch(r"[1-9]\d{0,5}", instances) or int(instances) > _MOST_INSTANCES:
        raise HTTPException(400, f"instances must be a number from 1 to {_MOST_INSTANCES}")
    try:
        jobs = (
            await asyncio.to_thread(parse_descriptions, text)
            if len(text) > _LONG_TEXT
            else parse_descriptions(text)
        )
    except RefusalError as error:
        jobs = [Parsed(text, error)]
    if instances != "1" and (
        len(jobs) > 1 or len(text) * int(instances) > 20 * LARGEST_DESCRIPTION * 1024**2
    ):
        raise HTTPException(400, "instances works with one description, and up to 100 MB in all")
    jobs *= int(instances)
    if len(jobs) == 1:
        return [await _submit_one(call, jobs[0])]
    items = []
    for start in range(0, len(jobs), _AT_A_TIME):
        items += await asyncio.gather(*(_submit_one(call, job) for job in jobs[start : start + _AT_A_TIME]))
    return items


async def _submit_one(call: Call, parsed: Parsed) -> Tree:
    if isinstance(parsed.result, RefusalError):
        call.pipeline.journal.audit("refused", client=call.owner, door=DOOR, reason=str(parsed.result))
        return _item(500, str(parsed.result))
    try:
        job = await call.pipeline.accept(
            call.client, _with_defaults(call, parsed.result), door=DOOR, source=parsed.source
        )
    except RefusalError as error:
        return _item(500, str(error))
    return _item(201, "Created", job.id, state="ACCEPTING")


def _with_defaults(call: Call, description: Description) -> Description:
    query = call.request.query_params
    if query.get("queue") and not description.resources.queue:
        description = replace(description, resources=replace(description.resources, queue=query["queue"]))
    if query.get("delegation_id") and not description.delegation:
        description = replace(description, delegation=query["delegation_id"])
    return description


def _ids(text: str) -> list[str]:
    """From JSON or XML. An id is a plain word, so no XML parser is needed, and no entity can be defined."""
    try:
        if text.lstrip().startswith("<"):
            if "<!" in re.sub(r"<!--", "", text):
                raise ValueError("entities and CDATA are refused")
            ids = re.findall(r"<(?:\w{1,50}:)?id>([^<]*)<", text)
        else:
            jobs = (json.loads(text or "{}") or {}).get("job") or []
            ids = [job["id"] for job in (jobs if isinstance(jobs, list) else [jobs])]
        if len(ids) > _MOST_IDS:
            raise ValueError(f"it has more than the limit of {_MOST_IDS:,}")
        ids = [job.strip().encode(errors="replace").decode()[:100] for job in ids]
        if len(ids) - len(set(ids)) > _MOST_REPEATS:  # each gets an answer, which may be a long one
            raise ValueError(f"it repeats ids more than {_MOST_REPEATS:,} times")
        return ids
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise HTTPException(400, f'a list of jobs is like {{"job": [{{"id": "ID"}}]}}: {error}') from None


def _item(code: int, reason: str, job_id: str | None = None, **more: object) -> Tree:
    return {"status-code": str(code), "reason": reason, "id": job_id, **more}


def _missing(job_id: str) -> Tree:
    return _item(404, "Job not found", job_id, state="None")


def _statuses(call: Call, ids: list[str]) -> list[Tree]:
    live = {job.id: job.status for each in ids if each in call.pipeline.live and (job := call.own_job(each))}
    call.pipeline.asked_after(live)
    found = live | call.pipeline.store.statuses(call.owner, DOOR, [each for each in ids if each not in live])
    return [_item(200, "OK", each, state=found[each]) if each in found else _missing(each) for each in ids]


async def _on_each(call: Call, action: Callable[[Call, Job], Awaitable[Tree]], ids: list[str]) -> list[Tree]:
    async def one(job_id: str) -> Tree:
        try:
            return await action(call, job) if (job := call.own_job(job_id)) else _missing(job_id)
        except RefusalError as error:
            return _item(505, str(error), job_id)

    return await asyncio.gather(*map(one, ids))


async def _info(call: Call, job: Job) -> Tree:
    call.pipeline.asked_after([job.id])
    return _item(200, "OK", job.id, info_document={"ComputingActivity": activity(job, call.pipeline.works)})


async def _kill(call: Call, job: Job) -> Tree:
    await call.pipeline.kill_durably(job, "its owner cancelled it")
    return _item(202, "Queued for killing", job.id)


async def _clean(call: Call, job: Job) -> Tree:
    await call.pipeline.clean(job)
    return _item(202, "Queued for cleaning", job.id)


async def _restart(call: Call, job: Job) -> Tree:
    await call.pipeline.restart(job)
    return _item(202, "Queued for restarting", job.id)


async def _delegations(call: Call, job: Job) -> Tree:
    return _item(200, "OK", job.id, delegation_id=Items(sorted(named_in(job.description))))


_ACTIONS = {"info": _info, "kill": _kill, "clean": _clean, "restart": _restart, "delegations": _delegations}
_RIGHTS = {
    "new": [Right.CREATE],
    "status": [Right.READ],
    "info": [Right.READ],
    "delegations": [Right.READ],
    "kill": [Right.CANCEL],
    "clean": [Right.CANCEL],
    "restart": [Right.MODIFY, Right.CREATE],
}
