"""The one part of the gateway that keeps root.

It is sent the name of an account and a socket. It forks, becomes that account for good, and only then reads the
task from the socket. It ends with the gateway.
"""

import contextlib
import gc
import os
import pwd
import signal
import socket
import sys
from dataclasses import dataclass

from kuntur.core.errors import KunturError
from kuntur.core.privilege import become, keep_imports_in_reach
from kuntur.gateway.deputy import tasks, wire

_LONGEST_NAME = 256


@dataclass(frozen=True)
class Eligible:
    """The accounts that jobs may run as."""

    lowest_uid: int
    also: str  # the trial's account, or for an ordinary user the only one
    never: tuple[str, ...]  # the services' own

    def entry(self, name: str) -> pwd.struct_passwd:
        try:
            entry = pwd.getpwnam(name)
        except (KeyError, ValueError):
            raise KunturError(f'there is no account "{name}" on this host') from None
        if name in self.never or 0 in (entry.pw_uid, *os.getgrouplist(name, entry.pw_gid)):
            raise KunturError(f"jobs never run as {name}")
        if entry.pw_uid < self.lowest_uid and name != self.also:
            raise KunturError(
                f"{name} is a system account; see gateway.lowest_uid"
                if self.never
                else f"this gateway was not started by root, so it runs jobs as {self.also} only, not as {name}"
            )
        return entry


def _act(name: str, channel: socket.socket, eligible: Eligible, sessions: str) -> None:
    try:
        entry = eligible.entry(name)
        with contextlib.suppress(OSError):  # it exists, or else the task will say what is wrong
            os.mkdir(f"{sessions}/{name}", 0o700)
            os.chown(f"{sessions}/{name}", entry.pw_uid, entry.pw_gid, follow_symlinks=False)
        become(entry)
    except KunturError as error:
        wire.send(channel, {"error": str(error)})
    else:
        tasks.perform(channel)


def main() -> None:
    descriptor, sessions, lowest_uid, also, *never = sys.argv[1:]
    eligible = Eligible(int(lowest_uid), also, tuple(never))
    gateway = socket.socket(fileno=int(descriptor))
    tasks.load()
    keep_imports_in_reach()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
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
                    _act(name.decode(), channel, eligible, sessions)
                except BrokenPipeError:
                    pass
                except BaseException as error:
                    sys.excepthook(type(error), error, error.__traceback__)
                finally:
                    os._exit(0)


if __name__ == "__main__":
    main()
