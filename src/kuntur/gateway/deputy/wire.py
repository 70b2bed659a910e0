"""One message on a stream socket: JSON until the end of the stream, with open files attached to its start."""

import json
import socket
from collections.abc import Sequence
from typing import Any

LARGEST_MESSAGE = 64 * 1024**2
MOST_FILES = 8


def send(channel: socket.socket, message: object, files: Sequence[int] = ()) -> None:
    socket.send_fds(channel, [b" "], files)
    channel.sendall(json.dumps(message).encode())
    channel.shutdown(socket.SHUT_WR)


def receive(channel: socket.socket) -> tuple[Any, list[int]]:
    _, files, _, _ = socket.recv_fds(channel, 1, MOST_FILES, socket.MSG_CMSG_CLOEXEC)
    with channel.makefile("rb") as stream:
        return json.loads(stream.read(LARGEST_MESSAGE)), files
