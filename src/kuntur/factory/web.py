"""The factory's HTTP server, a process of its own that holds no capability and no token.

It serves the files in its working folder, and passes each signed report to the factory as a line of output.
"""

import asyncio
import ctypes
import hmac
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

from kuntur.pilot.report import SIGNATURE_HEADER, report_key, signature

LARGEST_REPORT = 128 * 1024
_FOR_EVER = {"Cache-Control": "public, max-age=31536000, immutable"}


async def _chunks(name: str) -> AsyncIterator[bytes]:
    with open(name, "rb") as file:
        while chunk := file.read(1 << 18):
            yield chunk
            await asyncio.sleep(0)  # let other requests have their turn


def application(secret: str) -> Starlette:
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
            expected = signature(report_key(secret, content["pilot"]), body)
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
        print(json.dumps(content), flush=True)
        return Response(status_code=204)

    return Starlette(routes=[Route("/files/{digest}", file), Route("/reports", report, methods=["POST"])])


def _give_up_capabilities() -> None:
    """For good. They belong to each thread, so this process has only one."""
    header = (ctypes.c_uint32 * 2)(0x20080522, 0)  # _LINUX_CAPABILITY_VERSION_3, this thread
    if ctypes.CDLL(None, use_errno=True).capset(header, (ctypes.c_uint32 * 6)()) != 0:
        raise OSError(ctypes.get_errno(), "capset failed")


async def _serve(listener: socket.socket, secret: str) -> None:
    async def discard(_: object) -> None:
        pass

    config = uvicorn.Config(application(secret), http="h11", ws="none", lifespan="off", log_level="error")
    # Libraries import their parts on first use, and root's Python may be out of reach without capabilities.
    config.load()
    await StreamingResponse(_chunks(__file__))({"type": "http"}, asyncio.Queue().get, discard)
    _give_up_capabilities()
    # The factory writes nothing more, so this is the end of its pipe, and of the factory.
    asyncio.get_running_loop().add_reader(sys.stdin, os._exit, 0)
    await uvicorn.Server(config).serve([listener])


if __name__ == "__main__":
    asyncio.run(_serve(socket.socket(fileno=int(sys.argv[1])), sys.stdin.readline().strip()))
