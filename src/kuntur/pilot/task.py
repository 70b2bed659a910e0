"""A program that runs beside the pilot, and that can be given up on even if it cannot be killed."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO

from kuntur.pilot.processes import adopt_orphans, end_descendants
from kuntur.pilot.script import Result

_MOST_OUTPUT = 256 * 1024


class Task:
    """What it leaves running when it ends by itself stays, as daemons that scripts start must."""

    def __init__(
        self, argv: Sequence[str], timeout: float, folder: Path, env: Mapping[str, str] | None = None
    ) -> None:
        self._deadline = time.monotonic() + timeout
        self._done = threading.Event()
        self._outputs = [tempfile.TemporaryFile("a+b", dir=folder) for _ in range(2)]  # noqa: SIM115
        self._process: subprocess.Popen[bytes] | None = None
        try:
            self._process = subprocess.Popen(
                argv,
                stdin=subprocess.DEVNULL,
                stdout=self._outputs[0],
                stderr=self._outputs[1],
                cwd=folder,
                env=env,
                start_new_session=True,
                preexec_fn=adopt_orphans,  # so its tree stays whole, whatever detaches itself
            )
        except OSError as error:
            misleading = isinstance(error, FileNotFoundError) and os.path.exists(argv[0])
            cause = "the node lacks the program in its #! line" if misleading else error.strerror
            self._outputs[1].write(f"cannot run {argv[0]}: {cause}".encode())
        threading.Thread(target=self._watch, daemon=True).start()

    def _watch(self) -> None:
        if self._process:
            self._process.wait()
        self._done.set()

    @property
    def pid(self) -> int | None:
        return self._process.pid if self._process else None

    @property
    def over(self) -> bool:
        return self._done.is_set() or time.monotonic() >= self._deadline

    def result(self) -> Result:
        """Waits until it is over. Call it once."""
        timed_out = not self._done.wait(max(self._deadline - time.monotonic(), 0))
        if timed_out and self._process:
            with contextlib.suppress(ProcessLookupError):
                self._process.send_signal(signal.SIGSTOP)
                end_descendants(self._process.pid)
                self._process.kill()
        status = -signal.SIGKILL if timed_out else self._process.returncode if self._process else 127
        return Result(status, _tail(self._outputs[0]), _tail(self._outputs[1]), timed_out)


def _tail(file: IO[bytes]) -> str:
    with file:
        file.seek(max(file.seek(0, os.SEEK_END) - _MOST_OUTPUT, 0))
        return file.read(_MOST_OUTPUT).decode("utf-8", errors="replace")
