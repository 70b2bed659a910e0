"""How a worker asks a submit host for a user's ticket. Both prove who they are, and the rest is encrypted."""

import logging
import re
import socket
import socketserver
import threading
import time
from collections.abc import Callable
from typing import Any

from kuntur.core.errors import KunturError
from kuntur.policy.kerberos.config import KerberosConfig
from kuntur.policy.kerberos.gss import Context, Credential

log = logging.getLogger(__name__)

_LARGEST = 128 * 1024
_GREETING_TIMEOUT, _ANSWER_TIMEOUT = 3, 15
_MOST_CALLERS, _MOST_FROM_ONE = 256, 32
_YES, _NO = b"+", b"-"


def _send(line: socket.socket, message: bytes) -> None:
    line.sendall(len(message).to_bytes(4) + message)


def _receive(line: socket.socket, seconds: float) -> bytes:
    deadline = time.monotonic() + seconds

    def read(size: int) -> bytes:
        data = b""
        while len(data) < size:
            line.settimeout(max(deadline - time.monotonic(), 0.001))
            if not (more := line.recv(size - len(data))):
                raise ConnectionError("the other end hung up")
            data += more
        return data

    if not 0 < (size := int.from_bytes(read(4))) <= _LARGEST:
        raise ConnectionError("the other end does not speak this protocol")
    return read(size)


def ask(config: KerberosConfig, host: str, worker: Credential, user: str) -> bytes:
    """The user's ticket cache."""
    context = Context(worker)
    greeting = context.greet(config.service)
    with socket.create_connection((host, config.port), _GREETING_TIMEOUT) as line:
        _send(line, greeting)
        context.greet(config.service, _receive(line, _GREETING_TIMEOUT))
        _send(line, context.seal(user.encode()))
        answer = context.open(_receive(line, _ANSWER_TIMEOUT))
    if not answer.startswith(_YES):
        raise KunturError(answer[1:].decode(errors="replace"))
    return answer[1:]


class Desk(socketserver.ThreadingTCPServer):
    """`ticket_for(machine, user)` decides, and raises KunturError to refuse."""

    allow_reuse_address = daemon_threads = True
    request_queue_size = 1024

    def __init__(self, config: KerberosConfig, ticket_for: Callable[[str, str], bytes]) -> None:
        self._config, self._ticket_for = config, ticket_for
        self._callers = dict[object, str]()
        is_local = all(re.fullmatch(r"localhost|127\.0\.0\.1", host) for host in config.submit_hosts)
        address = ("127.0.0.1" if is_local else "", config.port)
        try:
            super().__init__(address, socketserver.BaseRequestHandler)
        except OSError as error:
            raise KunturError(f"cannot listen on kerberos.port, {config.port}: {error.strerror}") from None
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def close(self) -> None:
        self.shutdown()
        self.server_close()

    def verify_request(self, request: Any, client_address: Any) -> bool:
        addresses = list(self._callers.values())
        self._callers[request] = client_address[0]
        return len(addresses) < _MOST_CALLERS and addresses.count(client_address[0]) < _MOST_FROM_ONE

    def close_request(self, request: Any) -> None:
        self._callers.pop(request, None)
        super().close_request(request)

    def finish_request(self, request: Any, client_address: Any) -> None:
        try:
            greeting = _receive(request, _GREETING_TIMEOUT)
            context = Context(Credential.of_service(self._config.service, str(self._config.keytab)))
            caller, answer, _ = context.accept(greeting)
            _send(request, answer)
            user = context.open(_receive(request, _GREETING_TIMEOUT)).decode(errors="replace")
            _send(request, context.seal(self._answer(caller, user)))
        except OSError as error:
            log.warning("a call from %s failed: %s", client_address[0], error)

    def _answer(self, caller: str, user: str) -> bytes:
        try:
            if not (host := re.fullmatch(rf"host/([\w.-]+)@{re.escape(self._config.realm)}", caller)):
                raise KunturError("only a worker's host principal may ask")
            ticket = self._ticket_for(host[1].lower(), user)
        except KunturError as error:
            log.info("%.100a: refused to %a: %s", user, caller, error)
            return _NO + str(error).encode()
        log.info("%s: ticket given to %s", user, caller)
        return _YES + ticket
