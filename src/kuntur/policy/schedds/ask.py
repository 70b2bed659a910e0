"""Asks this host's service. A copy serves users who have no schedd yet: ask.py FOLDER TIMEOUT

Any Python 3.6 may run that copy, so this file imports nothing of Kuntur's.
"""

import contextlib
import json
import os
import socket
import sys
from typing import Any, Dict, Iterator  # noqa: UP035

SOCKET = "socket"


@contextlib.contextmanager
def address_in(folder: str) -> Iterator[str]:
    """A socket's path may have only 107 bytes."""
    opened = os.open(folder, os.O_PATH)
    try:
        yield f"/proc/self/fd/{opened}/{SOCKET}"
    finally:
        os.close(opened)


def ask(folder: str, timeout: float, question: Dict[str, Any]) -> Any:  # noqa: UP006
    """Holds either "answer", or "error" and "status"."""
    try:
        with socket.socket(socket.AF_UNIX) as line, address_in(folder) as address:
            line.settimeout(timeout)
            line.connect(address)
            line.sendall(json.dumps(question).encode() + b"\n")
            with line.makefile("rb") as stream:
                return json.load(stream)
    except (FileNotFoundError, ConnectionRefusedError):
        trouble = "is not running"
    except (OSError, ValueError) as error:
        trouble = f"does not answer ({error})"
    return {"error": f"the service that assigns schedds on this host {trouble}", "status": 1}


if __name__ == "__main__":
    print(ask(sys.argv[1], float(sys.argv[2]), {"verb": "assign"}).get("error", ""))
