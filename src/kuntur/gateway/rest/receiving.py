"""PUT into a session directory: a whole file, or one piece of it."""

import asyncio
import os
import re
from typing import BinaryIO

from starlette.exceptions import HTTPException
from starlette.responses import Response

from kuntur.core.units import format_size
from kuntur.gateway.description import Input
from kuntur.gateway.job import Job
from kuntur.gateway.rest.call import HANG_UP, Call
from kuntur.gateway.rest.files import BLOCK, place_of
from kuntur.gateway.staging.checksums import Tally, declared

_MOST_FILES = 10_000


async def upload(call: Call) -> Response:
    job, session, name = place_of(call)
    progress = call.uploads.progress(job)
    if job.is_over or not name:
        raise HTTPException(409, "the job is over" if name else "name a file to upload", HANG_UP)
    if len(progress.sizes) >= _MOST_FILES and name not in progress.sizes:
        raise HTTPException(413, f"a job takes at most {_MOST_FILES:,} uploaded files", HANG_UP)
    piece = re.fullmatch(r"bytes (\d{1,18})-\d+/(\d{1,18}|\*)", call.request.headers.get("content-range", ""))
    start = int(piece[1]) if piece else 0
    if not piece:
        job.uploaded.pop(name, None)
        progress.sizes[name] = 0
    await _make_room(call, job, name, start + int(call.request.headers.get("content-length", 0)))
    with await session.open(name, write=True, keep=bool(piece)) as file:
        file.seek(start)
        await _receive(call, job, name, file)
        end = file.tell()
        size = int(piece[2]) if piece and piece[2] != "*" else end
        if not progress.completes(name, start, end, size):
            return Response()
        wanted = next(
            (each for each in job.description.inputs if each.name == name and not each.sources), None
        )
        if problem := await asyncio.to_thread(_finish, file, size, wanted):
            call.pipeline.journal.log(job, f"the upload of {name} is refused: {problem}")
            raise HTTPException(409, problem)
    job.uploaded[name] = size
    if not job.is_over:
        await call.pipeline.store.save(job)
    progress.stirred.set()
    return Response()


async def _make_room(call: Call, job: Job, name: str, size: int) -> None:
    sizes, limit = call.uploads.progress(job).sizes, call.pipeline.works.config.max_upload
    if sum(sizes.values()) - sizes.get(name, 0) + size > limit * 1024**2:
        raise HTTPException(413, f"a job's uploads have at most {format_size(limit)} in all", HANG_UP)
    sizes[name] = max(size, sizes.get(name, 0))
    if shortage := await call.pipeline.disks.shortage():
        raise HTTPException(507, shortage, HANG_UP)


async def _receive(call: Call, job: Job, name: str, file: BinaryIO) -> None:
    pending = bytearray()

    async def write() -> None:
        await _make_room(call, job, name, file.tell() + len(pending))
        await asyncio.to_thread(file.write, pending)
        pending.clear()

    async for chunk in call.chunks(call.pipeline.works.config.max_upload * 1024**2, "an upload has"):
        pending += chunk
        call.uploads.progress(job).stirred.set()
        if len(pending) >= BLOCK:
            await write()
    await write()


def _finish(file: BinaryIO, size: int, wanted: Input | None) -> str | None:
    """What is wrong with it, by what the job's description says."""
    file.truncate(size)
    os.fsync(file.fileno())
    if wanted is None:
        return None
    tally = Tally(sums := declared(wanted.checksum))
    file.seek(0)
    while sums and (block := file.read(BLOCK)):
        tally.add(block)
    tally.size = size
    return tally.difference(wanted.size, sums, "the job")
