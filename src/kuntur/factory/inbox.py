"""The factory's end of its HTTP server: starts it, and collects the pilots' reports."""

import atexit
import logging
import socket
import subprocess
import sys
import threading
from collections import deque
from pathlib import Path

from pydantic import ValidationError

from kuntur.core.ports import is_free
from kuntur.core.service import Alarm
from kuntur.core.waiting import wait_until
from kuntur.factory.records import Report

log = logging.getLogger(__name__)


class Inbox:
    def __init__(self, address: tuple[str, int], files: Path, secret: str, alarm: Alarm) -> None:
        wait_until(lambda: is_free(*address), 5)  # the last factory's server may be just ending
        self._listener = socket.create_server(address, backlog=1024)
        self._files = files
        self._secret = secret
        self._alarm = alarm
        self._reports: deque[Report] = deque()
        self._server = self._start()
        atexit.register(self.close)

    def take(self) -> list[Report]:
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
            [sys.executable, "-P", "-m", "kuntur.factory.web", str(listener)],
            cwd=self._files,
            pass_fds=[listener],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        print(self._secret, file=server.stdin, flush=True)
        threading.Thread(target=self._listen, args=[server], daemon=True).start()
        return server

    def _listen(self, server: subprocess.Popen[str]) -> None:
        for line in server.stdout or ():
            try:
                self._reports.append(Report.model_validate_json(line))
            except ValidationError as error:
                log.warning("a pilot sent a malformed report: %s", error.errors()[0]["msg"])
            self._alarm.ring()
