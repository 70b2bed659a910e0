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
import threading

import uvicorn
from starlette.applications import Starlette
from starlette.requests import ClientDisconnect, Request
from starlette.responses import FileResponse, PlainTextResponse, Response
from starlette.routing import Route

from kuntur.pilot.report import SIGNATURE_HEADER, report_key, signature

LARGEST_REPORT = 128 * 1024
_FOR_EVER = {"Cache-Control": "public, max-age=31536000, immutable"}


def application(secret: str) -> Starlette:
    async def file(request: Request) -> Response:
        digest = request.path_params["digest"]
        if not re.fullmatch("[0-9a-f]{64}", digest) or not os.path.exists(digest):
            return PlainTextResponse("no such file", 404, {"Cache-Control": "no-store"})
        response = FileResponse(digest, headers=_FOR_EVER, media_type="application/octet-stream")
        response.chunk_size = 1 << 20
        return response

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


def _end_with_the_factory() -> None:
    sys.stdin.read()
    os._exit(0)


def _give_up_capabilities() -> None:
    """For good, in this thread and those it starts."""
    header = (ctypes.c_uint32 * 2)(0x20080522, 0)  # _LINUX_CAPABILITY_VERSION_3, this thread
    if ctypes.CDLL(None, use_errno=True).capset(header, (ctypes.c_uint32 * 6)()) != 0:
        raise OSError(ctypes.get_errno(), "capset failed")


async def _rehearse() -> None:
    """Libraries import their parts on first use, and root's Python may be out of reach without capabilities."""

    async def send(_: object) -> None:
        pass

    scope = {"type": "http", "method": "GET", "headers": [], "asgi": {"spec_version": "2.3"}}
    await FileResponse(__file__, media_type="text/plain")(scope, asyncio.Queue().get, send)


def main() -> None:
    listener = socket.socket(fileno=int(sys.argv[1]))
    app = application(sys.stdin.readline().strip())
    config = uvicorn.Config(app, loop="asyncio", http="h11", ws="none", lifespan="off", log_level="error")
    config.load()
    asyncio.run(_rehearse())
    for thread in threading.enumerate()[1:]:  # each has capabilities of its own
        thread.join()
    _give_up_capabilities()
    threading.Thread(target=_end_with_the_factory, daemon=True).start()
    asyncio.run(uvicorn.Server(config).serve([listener]))


if __name__ == "__main__":
    main()
