"""What a client that stalls or floods can hold on to."""

import asyncio
import contextlib
import socket
import ssl
import threading
from collections import Counter

import pytest
import uvloop
from starlette.responses import Response, StreamingResponse
from support.credentials import Ca, save

from kuntur.gateway.rest import server


class Door:
    def __init__(self, folder):
        ca = Ca(folder / "certificates")
        self.tls = server.Tls([])
        self.tls.present(
            *(file.read_text() for file in save(ca.issue("host", hosts=["localhost"]), folder / "host"))
        )
        self.context = ssl.create_default_context(capath=ca.ca_dir)
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.address = self.listener.getsockname()
        self.dropped = threading.Event()

    async def __call__(self, scope, receive, send):
        async def endless():
            while True:
                yield b"x" * 65536
                await asyncio.sleep(0)

        await (StreamingResponse(endless()) if scope["path"] == "/long" else Response(status_code=403))(
            scope, receive, send
        )
        self.dropped.set()

    def connect(self, source="127.0.0.1"):
        plain = socket.create_connection(self.address, 20, (source, 0))
        return self.context.wrap_socket(plain, server_hostname="localhost")


@pytest.fixture
def door(tmp_path, monkeypatch):
    monkeypatch.setattr(server, "_STALL", 0.3, raising=False)
    monkeypatch.setattr(server, "_MOST_FROM_ONE_ADDRESS", 2, raising=False)
    monkeypatch.setattr(server._Protocol, "_open", Counter(), raising=False)
    door, over = Door(tmp_path), threading.Event()

    async def run():
        serving = asyncio.create_task(server.serve(door, door.listener, door.tls))
        await asyncio.to_thread(over.wait)
        serving.cancel()

    thread = threading.Thread(target=uvloop.run, args=[run()])
    thread.start()
    yield door
    over.set()
    thread.join()
    door.listener.close()


def test_a_refused_client_that_never_ends_its_body_is_dropped(door):
    with door.connect() as connection:
        connection.sendall(b"POST / HTTP/1.1\r\ncontent-length: 9\r\n\r\n")
        assert connection.recv(1000).startswith(b"HTTP/1.1 403")
        connection.sendall(b"x")
        with contextlib.suppress(ConnectionResetError):
            assert connection.recv(1000) == b""


def test_a_client_that_stops_reading_is_dropped(door):
    with door.connect() as connection:
        connection.sendall(b"GET /long HTTP/1.1\r\n\r\n")
        assert door.dropped.wait(20)


def test_one_address_cannot_take_all_connections(door):
    with door.connect(), door.connect(), door.connect() as third, door.connect("127.0.0.2") as other:
        assert b"One address has at most 2 connections" in third.recv(1000)
        other.sendall(b"GET / HTTP/1.1\r\n\r\n")
        assert other.recv(1000).startswith(b"HTTP/1.1 403")
