"""The pilot's line to its factory. Each report holds the whole story so far, so a lost one costs nothing."""

from __future__ import annotations

import contextlib
import hashlib
import hmac
import http.client
import json
import os
import socket
import threading
import time
import urllib.request
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from kuntur.pilot.bootstrap import CANNOT_JOIN, INVALID_NODE, PilotError
from kuntur.pilot.history import History

SIGNATURE_HEADER = "Kuntur-Signature"
_LONGEST_LOG = 8000
_GREETING = 5  # a node may reach the factory through a proxy alone, and so never be answered
_SOONEST, _LATEST = 2, 900
_JOBS_WORTH_TELLING = 5
_NONCE, _TAG = 16, 64


def signature(key: str, content: bytes) -> str:
    return hmac.new(key.encode(), content, hashlib.sha256).hexdigest()


def report_key(secret: str, pilot_or_tag: str) -> str:
    return signature(secret, pilot_or_tag.partition(".")[0].encode())


def _masked(key: str, nonce: bytes, text: bytes) -> bytes:
    """The standard library has no cipher, but SHAKE-256 under a key and a nonce is a sound key stream."""
    stream = hashlib.shake_256(b"mask" + key.encode() + nonce).digest(len(text))
    return (int.from_bytes(text, "big") ^ int.from_bytes(stream, "big")).to_bytes(len(text), "big")


def sealed_answer(key: str, report_signature: str, answer: bytes) -> bytes:
    """Only the pilot can read it, and it answers that one report."""
    nonce = os.urandom(_NONCE)
    body = nonce + _masked(key, nonce, answer)
    return signature(key, b"answer" + report_signature.encode() + body).encode() + body


def opened_answer(key: str, report_signature: str, sealed: bytes) -> bytes:
    tag, body = sealed[:_TAG], sealed[_TAG:]
    if not hmac.compare_digest(tag, signature(key, b"answer" + report_signature.encode() + body).encode()):
        raise ValueError("not the factory's answer")
    return _masked(key, body[:_NONCE], body[_NONCE:])


class Reporter:
    def __init__(self, factory: str, pilot: str, secrets: Mapping[str, str]) -> None:
        self._url = f"{factory}/reports"
        self._key, self._token = secrets["report_key"], secrets["token"]
        self._token_ends = float(secrets.get("token_ends", "inf"))
        self._written = ""
        self._facts: dict[str, object] = {"pilot": pilot, "host": socket.gethostname()}
        self._log = ""
        self._sequence = self._jobs_told = 0
        self._leave = ""
        self._sent_at, self._interval = time.monotonic(), float(_SOONEST)
        self._answered = threading.Event()

    def arrive(self, patience: float) -> None:
        """Before anything runs on the node. Raises PilotError if the factory has barred it."""
        self._renew(patience)
        if self._leave:
            raise PilotError(INVALID_NODE, self._leave)

    def token(self) -> str:
        """The newest."""
        if time.time() > self._token_ends - _GREETING and time.monotonic() > self._sent_at + 1:
            self._renew(60)
        self._written = self._token
        return self._token

    def _renew(self, patience: float) -> None:
        patience = patience if time.time() >= self._token_ends else _GREETING
        self.send(patience=patience).join(patience)
        if time.time() >= self._token_ends:
            ended = time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(self._token_ends))
            source = (
                "its frontend has sent no newer one"
                if self._answered.is_set()
                else "the factory does not answer"
            )
            raise PilotError(CANNOT_JOIN, f"its token expired on {ended}, and {source}")

    def keep_up(self, history: History, token_file: Path) -> str:
        """Returns at once: with the reason, if the pilot must take no more jobs."""
        if self._token != self._written:
            self._written, new = self._token, token_file.parent.with_name("token.new")
            with contextlib.suppress(OSError):
                new.touch(0o600)
                new.write_text(self._written + "\n")
                new.replace(token_file)
        # Often at first, so that the factory soon knows how jobs fare here.
        quiet = time.monotonic() - self._sent_at
        has_news = history.jobs >= self._jobs_told + _JOBS_WORTH_TELLING and quiet > self._interval / 30
        if quiet >= min(self._interval, max((self._token_ends - time.time()) / 2, 1)) or (
            has_news and quiet > 1
        ):
            self._interval = min(self._interval * 1.5, _LATEST) if quiet >= self._interval else self._interval
            self._jobs_told = history.jobs
            self.send(patience=60, **history.totals())
        return self._leave

    def log(self, text: str) -> None:
        line = f"{time.strftime('%Y-%m-%d %H:%M:%S')} {text}\n"
        self._log = (self._log + line)[-_LONGEST_LOG:]
        with contextlib.suppress(OSError):
            print(line, end="", flush=True)

    def send(self, *, patience: float, **facts: object) -> threading.Thread:
        """In the background, until it arrives, a newer one replaces it, or patience runs out."""
        self._facts.update(facts)
        self._sequence, self._sent_at = self._sequence + 1, time.monotonic()
        body = json.dumps({**self._facts, "sequence": self._sequence, "log": self._log}).encode()
        sender = threading.Thread(target=self._deliver, args=(body, self._sequence, patience), daemon=True)
        sender.start()
        return sender

    def _deliver(self, body: bytes, sequence: int, patience: float) -> None:
        signed = signature(self._key, body)
        request = urllib.request.Request(self._url, body, {SIGNATURE_HEADER: signed})
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        deadline, pause = time.monotonic() + patience, 0.5
        while True:
            with (
                contextlib.suppress(OSError, http.client.HTTPException, ValueError),
                opener.open(request, timeout=20) as reply,
            ):
                self._hear(json.loads(opened_answer(self._key, signed, reply.read(1 << 20))))
                return
            time.sleep(pause)
            pause = min(pause * 1.5, 10)
            if sequence != self._sequence or time.monotonic() > deadline:
                return

    def _hear(self, answer: Mapping[str, Any]) -> None:
        if answer.get("token"):
            # By the factory's clock, for a node's may be wrong.
            self._token, self._token_ends = (
                answer["token"],
                time.time() + (answer["token_lasts"] or float("inf")),
            )
        self._leave = answer.get("leave", "")
        self._answered.set()
