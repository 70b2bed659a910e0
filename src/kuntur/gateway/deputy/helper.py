"""The one part of the gateway that keeps root.

It is sent the name of an account and a socket. It forks, becomes that account for good, and only then reads the
task from the socket. Besides, it reads out the host certificate and its key. It ends with the gateway.
"""

import contextlib
import gc
import json
import os
import pwd
import signal
import socket
import sys
import tempfile
from pathlib import Path

from kuntur.core.errors import KunturError
from kuntur.core.privilege import become, keep_imports_in_reach
from kuntur.gateway.deputy import tasks, wire
from kuntur.gateway.deputy.accounts import Eligible

FOR_SECRETS = ":"  # no account has this name
_LONGEST_NAME = 256


def _provide(folder: str, owner: pwd.struct_passwd) -> None:
    """It takes its name only once it is the account's, for another task may want it meanwhile."""
    if not os.path.lexists(folder):
        with contextlib.suppress(OSError), tempfile.TemporaryDirectory(dir=os.path.dirname(folder)) as new:
            os.mkdir(f"{new}/own", 0o700)
            os.chown(f"{new}/own", owner.pw_uid, owner.pw_gid, follow_symlinks=False)
            os.rename(f"{new}/own", folder)


def _act(name: str, channel: socket.socket, eligible: Eligible, sessions: str) -> None:
    try:
        entry = eligible.entry(name)
        _provide(f"{sessions}/{name}", entry)
        become(entry)
        with contextlib.suppress(OSError):  # where root is squashed, the account makes its own
            os.mkdir(f"{sessions}/{name}", 0o700)

        if os.path.lexists(f"{sessions}/{name}") and os.lstat(f"{sessions}/{name}").st_uid != entry.pw_uid:
            raise KunturError(f"{sessions}/{name} does not belong to {name}")
    except KunturError as error:
        wire.send(channel, {"error": str(error)})
    else:
        tasks.perform(channel)


def _read(secrets: list[str], channel: socket.socket) -> None:
    try:
        wire.send(channel, {"result": [Path(file).read_text(errors="replace") for file in secrets]})
    except OSError as error:
        wire.send(channel, {"error": f"{error.filename}: {error.strerror}"})


def _reap(*_: object) -> None:
    """Unlike ignoring the signal, this keeps the tasks' CPU time on the helper's account."""
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def main() -> None:
    descriptor, sessions, eligible, secrets = json.loads(sys.argv[1])
    gateway = socket.socket(fileno=descriptor)
    tasks.load()
    keep_imports_in_reach()
    signal.signal(signal.SIGCHLD, _reap)
    gc.freeze()  # so that a child's collector does not copy every page
    while True:
        name, files, _, _ = socket.recv_fds(gateway, _LONGEST_NAME, 1, socket.MSG_CMSG_CLOEXEC)
        if not files:
            return
        with socket.socket(fileno=files[0]) as channel, contextlib.suppress(OSError):
            if os.fork() == 0:
                try:
                    gateway.close()
                    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                    if name.decode() == FOR_SECRETS:
                        _read(secrets, channel)
                    else:
                        _act(name.decode(), channel, Eligible(*eligible), sessions)
                except BrokenPipeError:
                    pass
                except BaseException as error:
                    sys.excepthook(type(error), error, error.__traceback__)
                finally:
                    os._exit(0)


if __name__ == "__main__":
    main()
