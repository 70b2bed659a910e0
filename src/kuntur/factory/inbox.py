"""The factory's end of its HTTP server: starts it, collects the pilots' reports, and answers them."""

import atexit
import contextlib
import json
import logging
import queue
import socket
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable
from functools import partial
from pathlib import Path

from pydantic import ValidationError

from kuntur.core.ports import is_free
from kuntur.core.service import Alarm
from kuntur.core.waiting import wait_until
from kuntur.factory.records import Report

log = logging.getLogger(__name__)

Reply = Callable[[object], None]


class Inbox:
    def __init__(
        self, address: tuple[str, int], files: Path, uploads: Path, secret: str, alarm: Alarm
    ) -> None:
        wait_until(lambda: is_free(*address), 5)  # the last factory's server may be just ending
        self._listener = socket.create_server(address, backlog=1024)
        self._files, self._uploads = files, uploads
        self._secret = secret
        self._alarm = alarm
        self._reports: deque[tuple[Report, Reply]] = deque()
        self._server = self._start()
        atexit.register(self.close)

    def take(self) -> list[tuple[Report, Reply]]:
        if self._server.poll() is not None:
            log.warning("the HTTP server exited with %s; starting it again", self._server.returncode)
            self._server = self._start()
        return [self._reports.popleft() for _ in range(len(self._reports))]

    def close(self) -> None:
        self._server.kill()
        self._server.wait()
        self._listener.close()

    def _start(self) -> subprocess.Popen[str]:
        listener = self._listener.fileno()
        server = subprocess.Popen(
            [sys.executable, "-P", "-m", "kuntur.factory.web", str(listener), self._uploads],
            cwd=self._files,
            pass_fds=[listener],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        lines: queue.SimpleQueue[str] = queue.SimpleQueue()
        lines.put(self._secret)
        threading.Thread(target=self._listen, args=[server, lines], daemon=True).start()
        threading.Thread(target=_write, args=[server, lines], daemon=True).start()
        return server

    def _listen(self, server: subprocess.Popen[str], lines: queue.SimpleQueue[str]) -> None:
        def reply(number: str, answer: object) -> None:
            lines.put(f"{number} {json.dumps(answer)}")

        for line in server.stdout or ():
            number, _, text = line.partition(" ")
            try:
                self._reports.append((Report.model_validate_json(text), partial(reply, number)))
            except ValidationError as error:
                log.warning("a pilot sent a malformed report: %s", error.errors()[0]["msg"])
                reply(number, {})
            self._alarm.ring()
        lines.put("")


def _write(server: subprocess.Popen[str], lines: queue.SimpleQueue[str]) -> None:
    with contextlib.suppress(OSError):
        while line := lines.get():
            print(line, file=server.stdin, flush=True)
