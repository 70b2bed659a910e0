"""The daemon's own process."""

import collections
import logging
import os
import signal
import socket
import subprocess
import threading
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import IO

from kuntur.core.errors import KunturError
from kuntur.core.files import write_atomically
from kuntur.tasks.daemons.charge import Charge
from kuntur.tasks.probes.result import plain

log = logging.getLogger(__name__)

# It goes with its supervisor, even if that is killed.
_TIED = ["setpriv", "--pdeathsig=KILL", "--"]
# The socket comes as its standard input. Only a shell can tell a program its own id.
_WITH_SOCKET = ["/bin/sh", "-c", 'LISTEN_PID=$$ LISTEN_FDS=1 exec "$@" 3<&0 </dev/null', "kuntur"]


def stamps(files: Iterable[Path]) -> dict[Path, object]:
    """They change when a file is replaced, also by an older one."""

    def stamp(file: Path) -> object:
        try:
            found = file.stat()
        except OSError:
            return None
        return found.st_ino, found.st_size, found.st_mtime_ns

    return {file: stamp(file) for file in files}


def copy_files(charge: Charge) -> None:
    for file in charge.config.files:
        mode, owner = 0o600 | file.stat().st_mode & 0o100, charge.launcher.account.uid
        write_atomically(charge.launcher.folder / file.name, file.read_bytes(), mode, owner)


def variables(charge: Charge) -> dict[str, object]:
    folder, listen = charge.launcher.folder, charge.config.listen
    port = {"KUNTUR_PORT": listen.rpartition(":")[2]} if listen else {}
    return {"HOME": folder, "KUNTUR_DATA": folder.with_name("data"), **port, **charge.config.environment}


def listening(address: str) -> socket.socket:
    host, _, port = address.rpartition(":")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        dual = host.strip("[]") == "::"
        return socket.create_server(
            (host.strip("[]"), int(port)), family=family, backlog=1024, dualstack_ipv6=dual
        )
    except OSError as error:
        raise KunturError(f"cannot listen on {address}: {os.strerror(error.errno or 0)}") from None


class Child:
    def __init__(self, charge: Charge, listener: socket.socket | None, on_end: Callable[[], None]) -> None:
        config, launcher = charge.config, charge.launcher
        environment = launcher.environment(variables(charge))
        self.programs = stamps([launcher.program(config.command, environment), *config.watch])
        self.files = stamps(config.files)
        copy_files(charge)
        with launcher.words(config.command, environment, _TIED + _WITH_SOCKET * bool(listener)) as (
            argv,
            env,
            reach,
        ):
            self.process = subprocess.Popen(
                argv,
                stdin=listener.fileno() if listener else subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                cwd=launcher.folder,
                env=env,
                pass_fds=[*reach.files],
                start_new_session=True,
            )
        self._last_lines: collections.deque[str] = collections.deque(maxlen=10)
        self._reader = threading.Thread(target=self._read, args=[self.process.stdout, on_end], daemon=True)
        self._reader.start()

    def _read(self, output: IO[bytes], on_end: Callable[[], None]) -> None:
        with output:
            while line := output.readline(8192):
                self._last_lines.append(text := line.decode(errors="replace").rstrip())
                log.info("| %s", text)
        on_end()

    @property
    def runs(self) -> bool:
        return self.process.poll() is None

    def send(self, name: str) -> None:
        self.process.send_signal(signal.Signals[f"SIG{name}"])

    def last_words(self) -> str:
        self._reader.join(1)
        return plain("\n".join(self._last_lines.copy())[-3000:], 3000)
