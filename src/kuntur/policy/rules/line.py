"""The service's socket: one JSON request and one JSON answer a connection. Any account may call."""

import contextlib
import json
import logging
import socket
import threading
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

from kuntur.core.errors import BadInputError, KunturError
from kuntur.core.sockets import address_of, listen_at, peer_uid

log = logging.getLogger(__name__)

SOCKET_KNOB = "KUNTUR_GROUP_SOCKET"
_LONGEST = 1024**2
_PATIENCE = 5
_AT_ONCE = 8  # for one account
_BURST, _EACH_SECOND = 200, 2  # requests from one account

Answerer = Callable[[int, bytes], object]


def ask(path: Path, **request: object) -> Any:
    try:
        with socket.socket(socket.AF_UNIX) as line, address_of(path) as address:
            line.settimeout(120)
            line.connect(address)
            with contextlib.suppress(BrokenPipeError, ConnectionResetError):  # it has answered already
                line.sendall(json.dumps(request).encode() + b"\n")
            with line.makefile("rb") as stream:
                answer = json.loads(stream.readline())
    except (OSError, ValueError) as error:
        raise KunturError(f"the policy's service does not answer at {path}: {error}") from None
    if "error" in answer:
        raise (BadInputError if answer["bad_input"] else KunturError)(answer["error"])
    return answer["result"]


class Line:
    def __init__(self, path: Path, answer: Answerer) -> None:
        self._listener, self._answer = listen_at(path), answer
        path.chmod(0o666)
        self._lock = threading.Lock()
        self._calls: Counter[int] = Counter()
        self._paid_up_at: dict[int, float] = {}
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self) -> None:
        while True:
            with contextlib.suppress(OSError):
                call, _ = self._listener.accept()
                uid = peer_uid(call)
                call.settimeout(_PATIENCE)
                if self._admit(uid):
                    threading.Thread(target=self._serve, args=(call, uid), daemon=True).start()
                else:
                    _reply(call, _failure(KunturError("too many requests from this account; wait a moment")))

    def _admit(self, uid: int) -> bool:
        now = time.monotonic()
        due = max(self._paid_up_at.get(uid, now), now) + 1 / _EACH_SECOND
        with self._lock:
            if self._calls[uid] >= _AT_ONCE or (uid and due > now + _BURST / _EACH_SECOND):
                return False
            self._calls[uid] += 1
        self._paid_up_at[uid] = due
        return True

    def _serve(self, call: socket.socket, uid: int) -> None:
        try:
            with call.makefile("rb") as stream:
                request = stream.readline(_LONGEST + 1)
            if len(request) > _LONGEST:
                raise BadInputError("the request is over the limit of 1 MB")
            answer = {"result": self._answer(uid, request)}
        except Exception as error:
            if not isinstance(error, KunturError | OSError):
                log.exception("a request from user id %d failed", uid)
            answer = _failure(error)
        _reply(call, answer)
        with self._lock:
            self._calls[uid] -= 1


def _failure(error: Exception) -> dict[str, object]:
    return {"error": str(error), "bad_input": isinstance(error, BadInputError)}


def _reply(call: socket.socket, answer: object) -> None:
    with call, contextlib.suppress(OSError):
        call.sendall(json.dumps(answer).encode() + b"\n")
