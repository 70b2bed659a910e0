"""The dashboard's HTTP server, a process of its own that holds no capability.

It serves the page, checks the token, and passes each question to the service as a line of output.
"""

import asyncio
import hmac
import itertools
import json
import mimetypes
import os
import socket
import sys
from collections.abc import Awaitable, Callable, Mapping
from enum import Enum, auto
from importlib import resources

import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from kuntur.core.privilege import give_up_capabilities

Handler = Callable[[Request], Awaitable[Response]]
Ask = Callable[[str, Mapping[str, str]], Awaitable[tuple[int, str, str]]]

_PATIENCE = 60
_MOST_QUESTIONS = 64  # at once
_LONGEST_ANSWER = 256 * 1024**2
_HEADERS = [
    (
        "Content-Security-Policy",
        "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    ),
    ("X-Content-Type-Options", "nosniff"),
    ("Referrer-Policy", "no-referrer"),
    ("Cache-Control", "no-store"),
]


class Access(Enum):
    ANYONE = auto()  # it is the same for every instance
    TOKEN = auto()


class GuardedRoute(Route):
    def __init__(self, path: str, handler: Handler, access: Access, token: Callable[[], bytes]) -> None:
        async def guarded(request: Request) -> Response:
            scheme, _, given = request.headers.get("Authorization", "").partition(" ")
            is_known = (
                scheme.lower() == "bearer"
                and given.strip()
                and hmac.compare_digest(given.strip().encode(), token())
            )
            if access == Access.ANYONE or is_known:
                return await handler(request)
            error = {"error": "this needs the login token; `kuntur web` on the host gives it"}
            return JSONResponse(error, 401, {"WWW-Authenticate": "Bearer"})

        super().__init__(path, guarded, methods=["GET"])
        self.access = access


def application(ask: Ask, token: Callable[[], bytes]) -> Starlette:
    def file(name: str, content: bytes) -> GuardedRoute:
        media_type = mimetypes.guess_type(name)[0]

        async def send(_: Request) -> Response:
            return Response(content, media_type=media_type)

        return GuardedRoute("/" if name == "index.html" else f"/static/{name}", send, Access.ANYONE, token)

    async def question(request: Request) -> Response:
        status, media_type, text = await ask(request.scope["path"], dict(request.query_params))
        return Response(text, status, media_type=media_type)

    files = [
        file(each.name, each.read_bytes()) for each in (resources.files("kuntur.web") / "static").iterdir()
    ]
    return Starlette(routes=[*files, GuardedRoute("/{path:path}", question, Access.TOKEN, token)])


async def _serve(listener: socket.socket, token_file: str, certificate: str, key: str) -> None:
    folder = os.open(os.path.dirname(token_file), os.O_PATH)
    numbers, awaited = itertools.count(), dict[int, asyncio.Future[tuple[int, str, str]]]()

    def token() -> bytes:
        """Afresh, so that a new one counts at once."""
        with open(os.open(os.path.basename(token_file), os.O_RDONLY, dir_fd=folder), "rb") as stream:
            return stream.read().strip()

    async def ask(path: str, query: Mapping[str, str]) -> tuple[int, str, str]:
        busy = (503, "application/json", json.dumps({"error": "the service is busy; try again"}))
        if len(awaited) >= _MOST_QUESTIONS:
            return busy
        awaited[number := next(numbers)] = asyncio.get_running_loop().create_future()
        print(json.dumps([number, path, query]), flush=True)
        try:
            return await asyncio.wait_for(awaited[number], _PATIENCE)
        except TimeoutError:
            return busy
        finally:
            del awaited[number]

    async def hear() -> None:
        while line := await service.readline():
            number, *answer = json.loads(line)
            if (waiting := awaited.get(number)) and not waiting.done():
                waiting.set_result(tuple(answer))
        os._exit(0)  # the service has ended

    service = asyncio.StreamReader(_LONGEST_ANSWER)
    await asyncio.get_running_loop().connect_read_pipe(
        lambda: asyncio.StreamReaderProtocol(service), sys.stdin
    )
    config = uvicorn.Config(
        application(ask, token),
        http="h11",
        ws="none",
        lifespan="off",
        log_level="error",
        server_header=False,
        proxy_headers=False,
        headers=_HEADERS,
        ssl_certfile=certificate or None,
        ssl_keyfile=key or None,
    )
    config.load()  # root's Python, and the key, may be out of reach without capabilities
    give_up_capabilities()
    tasks = [asyncio.create_task(each) for each in (hear(), uvicorn.Server(config).serve([listener]))]
    await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)


if __name__ == "__main__":
    asyncio.run(_serve(socket.socket(fileno=int(sys.argv[1])), *sys.argv[2:5]))
