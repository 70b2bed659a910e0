"""Unix sockets in folders of any depth."""

import contextlib
import os
import socket
import struct
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def address_of(path: Path) -> Iterator[str]:
    """A socket's path may have only 107 bytes."""
    opened = os.open(path.parent, os.O_PATH)
    try:
        yield f"/proc/self/fd/{opened}/{path.name}"
    finally:
        os.close(opened)


def peer_uid(connection: socket.socket) -> int:
    """The account at the other end, by the kernel's word."""
    _, uid, _ = struct.unpack("iII", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    return int(uid)


def listen_at(path: Path) -> socket.socket:
    listener = socket.socket(socket.AF_UNIX)
    with address_of(path) as address:
        Path(address).unlink(missing_ok=True)
        listener.bind(address)
    listener.listen()
    return listener
