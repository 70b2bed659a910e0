"""The admin's line to the running service. It is a socket, so it works on a full disk too."""

import contextlib
import json
import os
import socket
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from kuntur.core.errors import KunturError

_PATIENCE = 10
_FOR_EACH_KILL = 0.005


@contextlib.contextmanager
def address_in(folder: Path, name: str = "admin.sock") -> Iterator[str]:
    """A socket's path may have only 107 bytes."""
    opened = os.open(folder, os.O_PATH)
    try:
        yield f"/proc/self/fd/{opened}/{name}"
    finally:
        os.close(opened)


def ask_service(state: Path, kill: Sequence[str] = (), reason: str = "") -> Any:
    try:
        with socket.socket(socket.AF_UNIX) as line, address_in(state) as address:
            line.settimeout(_PATIENCE + len(kill) * _FOR_EACH_KILL)
            line.connect(address)
            line.sendall(json.dumps({"kill": kill, "reason": reason}).encode())
            line.shutdown(socket.SHUT_WR)
            with line.makefile("rb") as stream:
                return json.load(stream)
    except (FileNotFoundError, ConnectionRefusedError):
        raise KunturError("the gateway is not running; start it with `kuntur up`") from None
    except (OSError, ValueError) as error:
        raise KunturError(f"the gateway does not answer: {error}") from None
