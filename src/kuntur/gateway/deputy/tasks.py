"""The named things that the helper does. Each runs in a process of its own, as the mapped account."""

import os
import pwd
import signal
import socket
from collections.abc import Callable
from typing import Any

from kuntur.core.errors import KunturError
from kuntur.gateway.deputy import batch_tasks, confined, wire
from kuntur.pilot.script import run_script

_LONGEST_OUTPUT = 4 * 1024**2


class _Opened(int):
    """A file descriptor, to be sent as the file."""


def _open(root: str, name: str, write: bool, executable: bool, keep: bool) -> _Opened:
    flags = os.O_RDWR | os.O_CREAT | (0 if keep else os.O_TRUNC) if write else os.O_RDONLY
    file = confined.open_file(root, name, flags)
    if write:
        os.fchmod(file, 0o700 if executable else 0o600)
    return _Opened(file)


def _run(
    root: str, argv: list[str], env: dict[str, str], stdin: str, timeout: float, files: list[int]
) -> list[Any]:
    me = pwd.getpwuid(os.getuid())
    basics = {"PATH": os.environ.get("PATH", os.defpath), "HOME": me.pw_dir, "USER": me.pw_name}
    confined.make_folder(root, "")
    named = [word.replace("{fd}", str(files[0])) for word in argv] if files else argv
    result = run_script(named, timeout=timeout, env=basics | env, cwd=root, stdin=stdin, files=files)
    return [
        result.status,
        result.stdout[-_LONGEST_OUTPUT:],
        result.stderr[-_LONGEST_OUTPUT:],
        result.timed_out,
    ]


_TASKS: dict[str, Callable[..., Any]] = {
    "open": _open,
    "entries": confined.entries,
    "make_folder": confined.make_folder,
    "remove": confined.remove,
    "run": _run,
    **batch_tasks.TASKS,
}


def load() -> None:
    """What each task would otherwise load for itself."""
    batch_tasks.load()


def perform(channel: socket.socket) -> None:
    request, files = wire.receive(channel)
    signal.alarm(int(request["timeout"]) + 1)  # nobody waits for longer
    arguments = request["arguments"] | ({"files": files} if request["task"] == "run" else {})
    try:
        result = _TASKS[request["task"]](**arguments)
    except OSError as error:
        wire.send(channel, {"errno": error.errno, "error": error.strerror or str(error)})
    except KunturError as error:
        wire.send(channel, {"error": str(error)})
    else:
        wire.send(channel, {"result": result}, [result] if isinstance(result, _Opened) else [])
