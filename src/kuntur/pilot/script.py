"""The one way to run an outside program: with a time limit that ends its whole process group."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import tempfile
import threading
from collections.abc import Mapping, Sequence
from typing import IO, NamedTuple

_NOT_STARTED = 127


class Result(NamedTuple):
    status: int
    stdout: str
    stderr: str
    timed_out: bool = False

    @property
    def started(self) -> bool:
        return self.status != _NOT_STARTED or not self.stderr.startswith("cannot run ")

    @property
    def complaint(self) -> str:
        """Its last words, on one line."""
        return " ".join((self.stderr.strip() or self.stdout).split())[-600:] or f"exit status {self.status}"


def _nameless_file() -> IO[str]:
    """In memory, so that polling leaves the disk alone. A Python built for an old libc cannot do that."""
    if hasattr(os, "memfd_create"):
        return open(os.memfd_create("kuntur"), "w+", encoding="utf-8", errors="replace")
    return tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace")


def run_script(
    argv: Sequence[str],
    *,
    timeout: float,
    env: Mapping[str, str] | None = None,
    cwd: str | None = None,
    stdin: str = "",
    files: Sequence[int] = (),
) -> Result:
    # Files, not pipes: a child that it leaves behind would hold a pipe open.
    with contextlib.ExitStack() as stack:
        given, out, err = (stack.enter_context(_nameless_file()) for _ in range(3))
        given.write(stdin)
        given.seek(0)
        try:
            process = subprocess.Popen(
                argv,
                stdin=given,
                stdout=out,
                stderr=err,
                env=env,
                cwd=cwd,
                pass_fds=files,
                start_new_session=True,
            )
        except OSError as error:
            return Result(_NOT_STARTED, "", f"cannot run {argv[0]}: {error.strerror}")
        expired = threading.Event()

        def end() -> None:
            expired.set()
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)

        # Popen.wait(timeout) polls, which adds up to half to a short command's time.
        timer = threading.Timer(timeout, end)
        timer.daemon = True
        timer.start()
        try:
            process.wait()
        except BaseException:
            end()
            process.wait()
            raise
        finally:
            timer.cancel()
        out.seek(0)
        err.seek(0)
        return Result(process.returncode, out.read(), err.read(), expired.is_set())
