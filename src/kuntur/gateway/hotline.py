"""The admin's line to the running service. It is a socket, so it works on a full disk too."""

import asyncio
import json
import socket
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import Any

from kuntur.core.errors import KunturError
from kuntur.core.sockets import address_of

ADMIN_SOCKET = "admin.sock"
_PATIENCE = 10
_FOR_EACH_KILL = 0.005


async def answer_at(
    listener: socket.socket,
    answer: Callable[[asyncio.StreamReader, asyncio.StreamWriter], Awaitable[None]],
    backlog: int = 100,
) -> None:
    # start_unix_server would follow the address, which was good only for the bind.
    await (await asyncio.start_server(answer, sock=listener, backlog=backlog)).serve_forever()


def ask_service(state: Path, kill: Sequence[str] = (), reason: str = "") -> Any:
    return ask_at(state / ADMIN_SOCKET, {"kill": kill, "reason": reason}, len(kill) * _FOR_EACH_KILL)


def ask_at(path: Path, request: object, more_patience: float = 0) -> Any:
    """Both ways in JSON."""
    try:
        with socket.socket(socket.AF_UNIX) as line, address_of(path) as address:
            line.settimeout(_PATIENCE + more_patience)
            line.connect(address)
            line.sendall(json.dumps(request).encode())
            line.shutdown(socket.SHUT_WR)
            with line.makefile("rb") as stream:
                return json.load(stream)
    except (FileNotFoundError, ConnectionRefusedError):
        raise KunturError("the gateway is not running; start it with `kuntur up`") from None
    except (OSError, ValueError) as error:
        raise KunturError(f"the gateway does not answer: {error}") from None
