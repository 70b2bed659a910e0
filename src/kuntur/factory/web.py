"""The factory's HTTP server, a process of its own that holds no capability.

It serves the files in its working folder, and passes each signed report to the factory as a line of output.
The factory's answers come back as lines of input.
"""

import asyncio
import hashlib
import hmac
import itertools
import json
import os
import re
import socket
import sys
from collections.abc import AsyncIterator

import uvicorn
from starlette.applications import Starlette
from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse, Response, StreamingResponse
from starlette.routing import Route

from kuntur.core.privilege import give_up_capabilities
from kuntur.pilot.report import SIGNATURE_HEADER, report_key, sealed_answer, signature

LARGEST_REPORT = 128 * 1024
LARGEST_UPLOAD = 1024**3
_UPLOAD_TIMEOUT = 1800
_ANSWER_TIMEOUT = 15
_HANG_UP = {"Connection": "close"}
_FOR_EVER = {"Cache-Control": "public, max-age=31536000, immutable"}


async def _chunks(name: str) -> AsyncIterator[bytes]:
    with open(name, "rb") as file:
        while chunk := file.read(1 << 18):
            yield chunk
            await asyncio.sleep(0)  # let other requests have their turn


async def _store(request: Request, digest: str, uploads: int) -> Response:
    """Whoever sends it, the hash vouches for it."""
    with open(os.open(".", os.O_TMPFILE | os.O_WRONLY, 0o600), "wb") as file:
        found = hashlib.sha256()
        async with asyncio.timeout(_UPLOAD_TIMEOUT):
            async for chunk in request.stream():
                found.update(chunk)
                if file.write(chunk) and file.tell() > LARGEST_UPLOAD:
                    return PlainTextResponse("a VO's file has at most 1 GB", 413, _HANG_UP)
        if found.hexdigest() != digest:
            return PlainTextResponse("the file does not have that hash", 400)
        file.flush()
        os.fsync(file.fileno())
        os.link(f"/proc/self/fd/{file.fileno()}", digest, src_dir_fd=uploads, follow_symlinks=True)
    return Response(status_code=201)


def application(secret: str, uploads: int, awaited: dict[str, asyncio.Future[bytes]]) -> Starlette:
    """`uploads` is a folder with a file named after each hash that the factory wants."""
    numbers, arriving = itertools.count(), set[str]()

    async def upload(request: Request) -> Response:
        digest = request.path_params["digest"]
        is_wanted = re.fullmatch("[0-9a-f]{64}", digest) and os.access(digest, os.F_OK, dir_fd=uploads)
        if not is_wanted or digest in arriving or os.path.exists(digest):
            return PlainTextResponse("the factory does not want this file now", 409, _HANG_UP)
        arriving.add(digest)
        try:
            return await _store(request, digest, uploads)
        except (OSError, ClientDisconnect) as error:
            return PlainTextResponse(f"it cannot be stored: {error}", 507, _HANG_UP)
        finally:
            arriving.discard(digest)

    async def file(request: Request) -> Response:
        digest = request.path_params["digest"]
        if not re.fullmatch("[0-9a-f]{64}", digest) or not os.path.exists(digest):
            return PlainTextResponse("no such file", 404, {"Cache-Control": "no-store"})
        headers = _FOR_EVER | {"Content-Length": str(os.path.getsize(digest))}
        return StreamingResponse(_chunks(digest), headers=headers, media_type="application/octet-stream")

    async def report(request: Request) -> Response:
        body = b""
        try:
            async with asyncio.timeout(30):
                async for chunk in request.stream():
                    body += chunk
                    if len(body) > LARGEST_REPORT:
                        return PlainTextResponse(f"a report is at most {LARGEST_REPORT} bytes", 413)
            content = json.loads(body)
            expected = signature(key := report_key(secret, content["pilot"]), body)
        except (
            ValueError,
            TypeError,
            KeyError,
            AttributeError,
            RecursionError,
            TimeoutError,
            ClientDisconnect,
        ):
            return PlainTextResponse("not a pilot's report", 400)
        if not hmac.compare_digest(expected.encode(), request.headers.get(SIGNATURE_HEADER, "").encode()):
            return PlainTextResponse("wrong signature", 403)
        awaited[number := str(next(numbers))] = asyncio.get_running_loop().create_future()
        print(number, json.dumps(content), flush=True)
        try:
            return Response(
                sealed_answer(key, expected, await asyncio.wait_for(awaited[number], _ANSWER_TIMEOUT))
            )
        except TimeoutError:
            return PlainTextResponse("the factory is busy", 503)
        finally:
            del awaited[number]

    files = [Route("/files/{digest}", file), Route("/files/{digest}", upload, methods=["PUT"])]
    return Starlette(routes=[*files, Route("/reports", report, methods=["POST"])])


async def _serve(listener: socket.socket, uploads: int) -> None:
    async def discard(_: object) -> None:
        pass

    async def hear() -> None:
        while line := await factory.readline():
            number, _, answer = line.partition(b" ")
            if (waiting := awaited.get(number.decode())) and not waiting.done():
                waiting.set_result(answer)
        os._exit(0)  # the factory has ended

    factory, awaited = asyncio.StreamReader(1024**2), dict[str, asyncio.Future[bytes]]()
    await asyncio.get_running_loop().connect_read_pipe(
        lambda: asyncio.StreamReaderProtocol(factory), sys.stdin
    )
    secret = (await factory.readline()).decode().strip()
    config = uvicorn.Config(
        application(secret, uploads, awaited), http="h11", ws="none", lifespan="off", log_level="error"
    )
    # Libraries import their parts on first use, and root's Python may be out of reach without capabilities.
    config.load()
    await StreamingResponse(_chunks(__file__))({"type": "http"}, asyncio.Queue().get, discard)
    give_up_capabilities()
    await asyncio.wait(
        [asyncio.create_task(each) for each in (hear(), uvicorn.Server(config).serve([listener]))],
        return_when=asyncio.FIRST_COMPLETED,
    )


if __name__ == "__main__":
    asyncio.run(_serve(socket.socket(fileno=int(sys.argv[1])), os.open(sys.argv[2], os.O_RDONLY)))
