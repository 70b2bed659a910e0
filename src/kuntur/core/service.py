"""The loop that every service runs."""

import contextlib
import logging
import logging.handlers
import os
import select
import signal
import time
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn, Protocol

from kuntur.core.errors import KunturError

log = logging.getLogger(__name__)

_RETRY = 0.25


class Role(Protocol):
    def cycle(self) -> float:
        """Bring what is one step nearer to what should be. Returns the seconds until the next step is due."""


class Alarm:
    """A sleep that a thread or a signal handler can cut short."""

    def __init__(self) -> None:
        self._ear, self._bell = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)

    def ring(self) -> None:
        with contextlib.suppress(BlockingIOError):
            os.write(self._bell, b".")

    def sleep(self, seconds: float) -> None:
        if select.select([self._ear], [], [], max(seconds, 0))[0]:
            os.read(self._ear, 4096)


def log_to(file: Path) -> None:
    handler = logging.handlers.RotatingFileHandler(file, maxBytes=10 * 1024**2, backupCount=1)
    logging.basicConfig(
        handlers=[handler], level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s"
    )
    logging.getLogger("httpx").setLevel(logging.WARNING)  # a URL may hold a secret


def service_process(serve: Callable[[], None]) -> NoReturn:
    os.umask(0o077)
    try:
        serve()
    except Exception as error:
        logging.error("%s", error, exc_info=not isinstance(error, KunturError))
        os._exit(1)
    os._exit(0)  # without waiting for a thread whose call hangs


def run_service(
    role: Role, alarm: Alarm, heartbeat: Callable[[], None], on_ready: Callable[[], None]
) -> None:
    """Until a signal, or the death of the master that started it."""
    master = os.getppid()
    stopping = ready = False
    trouble, troubled_since = "", 0.0

    def stop(*_: object) -> None:
        nonlocal stopping
        stopping = True
        alarm.ring()

    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    for number in (signal.SIGTERM, signal.SIGQUIT, signal.SIGINT):
        signal.signal(number, stop)
    while not stopping and os.getppid() == master:
        try:
            heartbeat()
            pause = role.cycle()
        except (KunturError, OSError) as error:
            if str(error) != trouble:
                log.warning("%s", error)
            troubled_since = troubled_since if trouble else time.monotonic()
            trouble = str(error)
            pause = min(_RETRY + (time.monotonic() - troubled_since) / 10, 5)
        else:
            if not ready:
                on_ready()
            if trouble or not ready:
                log.info("working")
            ready, trouble = True, ""
        alarm.sleep(pause)
    log.info("stopping")
