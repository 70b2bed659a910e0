"""The pilot's account of itself. Each report holds the whole story so far, so a lost one costs nothing."""

from __future__ import annotations

import contextlib
import hashlib
import hmac
import http.client
import json
import socket
import threading
import time
import urllib.request
from collections.abc import Mapping
from pathlib import Path

from kuntur.pilot.history import History

SIGNATURE_HEADER = "Kuntur-Signature"
_LONGEST_LOG = 8000


def signature(key: str, content: bytes) -> str:
    return hmac.new(key.encode(), content, hashlib.sha256).hexdigest()


def report_key(secret: str, pilot_or_tag: str) -> str:
    return signature(secret, pilot_or_tag.partition(".")[0].encode())


class Reporter:
    def __init__(self, factory: str, pilot: str, secrets: Mapping[str, str]) -> None:
        self._url = f"{factory}/reports"
        self._key, self._token = secrets["report_key"], secrets["token"]
        self._facts: dict[str, object] = {"pilot": pilot, "host": socket.gethostname()}
        self._log = ""
        self._sequence = 0

    def arrive(self, patience: float) -> None:
        """Before anything runs on the node. Raises PilotError if the factory has barred it."""

    def token(self) -> str:
        """The newest."""
        return self._token

    def keep_up(self, history: History, token_file: Path) -> str:
        """Returns at once: with the reason, if the pilot must take no more jobs."""
        return ""

    def log(self, text: str) -> None:
        line = f"{time.strftime('%Y-%m-%d %H:%M:%S')} {text}\n"
        self._log = (self._log + line)[-_LONGEST_LOG:]
        with contextlib.suppress(OSError):
            print(line, end="", flush=True)

    def send(self, *, patience: float, **facts: object) -> threading.Thread:
        """In the background, until it arrives, a newer one replaces it, or patience runs out."""
        self._facts.update(facts)
        self._sequence += 1
        body = json.dumps({**self._facts, "sequence": self._sequence, "log": self._log}).encode()
        sender = threading.Thread(target=self._deliver, args=(body, self._sequence, patience), daemon=True)
        sender.start()
        return sender

    def _deliver(self, body: bytes, sequence: int, patience: float) -> None:
        request = urllib.request.Request(self._url, body, {SIGNATURE_HEADER: signature(self._key, body)})
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        deadline = time.monotonic() + patience
        while True:
            with contextlib.suppress(OSError, http.client.HTTPException), opener.open(request, timeout=10):
                return
            if sequence != self._sequence or time.monotonic() > deadline:
                return
            time.sleep(1)
