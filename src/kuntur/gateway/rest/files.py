"""/jobs/ID/session and /jobs/ID/diagnose."""

import asyncio
import os
import re
from collections.abc import AsyncIterator
from email.utils import formatdate
from typing import BinaryIO

from starlette.exceptions import HTTPException
from starlette.responses import Response, StreamingResponse

from kuntur.core.units import iso_time
from kuntur.gateway.control import control_files
from kuntur.gateway.deputy.client import Entry, Session
from kuntur.gateway.description import session_path
from kuntur.gateway.job import Job, State
from kuntur.gateway.rest.call import Call
from kuntur.gateway.rest.documents import Items, Tree, reply, xml
from kuntur.gateway.rest.glue import activity

BLOCK = 1024**2
# Whatever a job wrote must not run in a browser that holds its owner's certificate.
_INERT = {"x-content-type-options": "nosniff"}


def place_of(call: Call) -> tuple[Job, Session, str]:
    job = call.job
    if job.state == State.DELETED:
        raise HTTPException(404, "the job's files have expired")
    return job, call.pipeline.session(job), session_path(call.request.path_params.get("path", ""))


async def _entries(session: Session, name: str, deep: bool = False) -> list[Entry]:
    try:
        return await session.entries(name, deep=deep)
    except FileNotFoundError:
        if name:
            raise
        return [Entry("", True, 0, 0)]  # it is made when it is first needed


async def download(call: Call) -> Response:
    _, session, name = place_of(call)
    try:
        return _send(call, await session.open(name)) if name else await _listing(call, session, name)
    except IsADirectoryError:
        return await _listing(call, session, name)


async def _listing(call: Call, session: Session, name: str) -> Response:
    _, *inside = await _entries(session, name)
    files, folders = (
        Items(os.path.basename(each.name) for each in inside if each.is_folder == kind)
        for kind in (False, True)
    )
    # ARC says dir, and pyarcrest reads dirs.
    return reply(call.request, "list", {"file": files, "dir": folders, "dirs": folders})


def _send(call: Call, file: BinaryIO) -> Response:
    facts = os.fstat(file.fileno())
    start, end, status = 0, facts.st_size, 200
    headers = _INERT | {"accept-ranges": "bytes", "last-modified": formatdate(facts.st_mtime, usegmt=True)}
    asked = re.fullmatch(r"bytes=(\d{1,19})?-(\d{1,19})?", call.request.headers.get("range", ""))
    if asked and any(asked.groups()) and end:
        first, last = asked.groups()
        start, end = (int(first), min(int(last or end) + 1, end)) if first else (max(end - int(last), 0), end)
        if start >= end:
            file.close()
            raise HTTPException(416, "the file is shorter", {"content-range": f"bytes */{facts.st_size}"})
        status, headers["content-range"] = 206, f"bytes {start}-{end - 1}/{facts.st_size}"
    headers["content-length"] = str(end - start)
    blocks = _blocks(file, start, start if call.request.method == "HEAD" else end)
    return StreamingResponse(blocks, status, headers, "application/octet-stream")


async def _blocks(file: BinaryIO, start: int, end: int) -> AsyncIterator[bytes]:
    with file:
        while start < end and (
            block := await asyncio.to_thread(os.pread, file.fileno(), min(BLOCK, end - start), start)
        ):
            start += len(block)
            yield block


async def make_folder(call: Call) -> Response:
    job, session, name = place_of(call)
    if job.is_over:
        raise HTTPException(409, "the job is over")
    await session.make_folder(name)
    return Response(status_code=201)


async def delete(call: Call) -> Response:
    job, session, name = place_of(call)
    if not name:
        raise HTTPException(409, "name a file to delete; cleaning the job removes them all")
    await session.remove(name)
    call.uploads.progress(job).sizes.pop(name, None)
    if job.uploaded.pop(name, None) is not None and not job.is_over:
        await call.pipeline.store.save(job)
    return Response()


async def properties(call: Call) -> Response:
    job, session, name = place_of(call)
    depth = call.request.headers.get("depth", "infinity")
    entries = await _entries(session, name, deep=depth not in ("0", "1"))
    # ARC's clients compare these with the URL that they asked for.
    base = f"{call.request.base_url}arex/rest/{call.request.path_params['version']}/jobs/{job.id}/session"
    tree = {"d:response": [_described(base, entry) for entry in (entries[:1] if depth == "0" else entries)]}
    return Response(xml("d:multistatus", tree, ' xmlns:d="DAV:"'), 207, media_type="application/xml")


def _described(base: str, entry: Entry) -> Tree:
    facts = {
        "d:displayname": os.path.basename(entry.name),
        "d:resourcetype": {"d:collection": "" if entry.is_folder else None},
        "d:getcontentlength": None if entry.is_folder else entry.size,
        "d:getlastmodified": formatdate(entry.changed, usegmt=True),
        "d:creationdate": iso_time(entry.changed),
    }
    # Not percent-encoded, for ARC's clients take the name from it as it stands.
    href = f"{base}/{entry.name}".rstrip("/") + "/" * entry.is_folder
    return {"d:href": href, "d:propstat": {"d:prop": facts, "d:status": "HTTP/1.1 200 OK"}}


async def diagnose(call: Call) -> Response:
    job, name, works = call.job, call.request.path_params["name"], call.pipeline.works
    if name == "xml":
        return Response(xml("ComputingActivity", activity(job, works)), media_type="application/xml")
    if (text := control_files(job, works.premises).get(name)) is None:
        raise HTTPException(404, "the job has no such file")
    return Response(text, headers=_INERT, media_type="text/plain")
