"""The gateway's side of the helper."""

import asyncio
import json
import os
import socket
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from kuntur.core.commands import CommandError, CommandTimeoutError
from kuntur.gateway.deputy import wire
from kuntur.gateway.deputy.accounts import Eligible
from kuntur.gateway.deputy.helper import FOR_SECRETS
from kuntur.pilot.knobs import without_condor
from kuntur.pilot.script import Result

_PATIENCE = 60  # for a file system
_AT_ONCE = 16  # of one account's tasks of one kind, so that a busy client cannot starve the others


class Deputy:
    """Start it before giving up root. Calls raise OSError as the account met it, or CommandError."""

    def __init__(
        self, sessions: Path, eligible: Eligible, hold: Sequence[int] = (), secrets: Sequence[Path] = ()
    ) -> None:
        """`hold` stay open until the helper and all its tasks have ended. It reads `secrets` for the service."""
        self.sessions = sessions
        self._eligible = eligible
        self._checked: dict[str, float] = {}
        self.turns: dict[tuple[str, str], asyncio.Semaphore] = defaultdict(
            lambda: asyncio.Semaphore(_AT_ONCE)
        )
        self._helper, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            settings = json.dumps([theirs.fileno(), sessions, astuple(eligible), secrets], default=str)
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "kuntur.gateway.deputy.helper", settings],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno(), *hold],
                env=without_condor(os.environ),
                cwd="/",
            )
        self._helper.setblocking(False)

    def session(self, account: str, name: str) -> "Session":
        return Session(self, account, self.sessions / account / name)

    async def check(self, account: str) -> None:
        """Raises KunturError unless jobs may run as it."""
        if time.monotonic() > self._checked.get(account, 0):
            await asyncio.to_thread(
                self._eligible.entry, account
            )  # the name may come from a directory server
            self._checked[account] = time.monotonic() + _PATIENCE

    async def secrets(self) -> list[str]:
        texts: list[str] = await self.wait_for(FOR_SECRETS, "reading the host certificate", _PATIENCE, {})
        return texts

    async def ask(self, account: str, task: str, /, **arguments: Any) -> Any:
        async with self.turns[account, "files"]:
            return await self.wait_for(account, task, _PATIENCE, arguments)

    async def wait_for(
        self, account: str, task: str, timeout: float, arguments: Mapping[str, Any], files: Sequence[int] = ()
    ) -> Any:
        """A task that may take long. One that opens a file gives its descriptor."""
        loop = asyncio.get_running_loop()
        request = json.dumps({"task": task, "timeout": timeout, "arguments": arguments}).encode()
        ours, theirs = socket.socketpair()
        with ours, theirs:
            try:
                async with asyncio.timeout(timeout):
                    socket.send_fds(ours, [b" "], files)
                    await self._hand_over(account, theirs)
                    ours.setblocking(False)
                    try:
                        await loop.sock_sendall(ours, request)
                        ours.shutdown(socket.SHUT_WR)
                    except ConnectionError:
                        pass  # it has answered without reading
                    reply, opened = await _reply(ours)
            except TimeoutError:
                raise CommandTimeoutError(f"{task}, as {account}, took over {timeout:g} s") from None
            except ValueError:
                raise CommandTimeoutError(f"{task}, as {account}, was cut short") from None
        if "error" in reply:
            raise (
                OSError(reply["errno"], reply["error"]) if "errno" in reply else CommandError(reply["error"])
            )
        return opened[0] if opened else reply["result"]

    async def _hand_over(self, account: str, channel: socket.socket) -> None:
        while True:
            try:
                socket.send_fds(self._helper, [account.encode()], [channel.fileno()])
                return channel.close()
            except BlockingIOError:
                await asyncio.sleep(0.01)


async def _reply(channel: socket.socket) -> tuple[Any, list[int]]:
    loop = asyncio.get_running_loop()
    readable = asyncio.Event()
    loop.add_reader(channel, readable.set)
    text, opened = bytearray(), []
    try:
        while len(text) < wire.LARGEST_MESSAGE:
            try:
                part, files, _, _ = socket.recv_fds(
                    channel, 1 << 18, wire.MOST_FILES, socket.MSG_CMSG_CLOEXEC
                )
            except BlockingIOError:
                readable.clear()
                await readable.wait()
                continue
            except ConnectionError:
                break
            text += part
            opened += files
            if not part:
                break
        return json.loads(text), opened
    except BaseException:
        for file in opened:
            os.close(file)
        raise
    finally:
        loop.remove_reader(channel)


class Entry(NamedTuple):
    name: str  # from the session folder
    is_folder: bool
    size: int
    changed: float


@dataclass(frozen=True)
class Session:
    """A folder of an account's. Whatever writes to it creates it, and the folders in it."""

    deputy: Deputy
    account: str
    path: Path

    async def open(
        self, name: str, *, write: bool = False, executable: bool = False, keep: bool = False
    ) -> BinaryIO:
        """To write empties it, unless `keep`."""
        file = await self._ask("open", name=name, write=write, executable=executable, keep=keep)
        return open(file, "r+b" if write else "rb")

    async def entries(self, name: str = "", *, deep: bool = False) -> list[Entry]:
        """It, and then what is in it."""
        return [Entry(*facts) for facts in await self._ask("entries", name=name, deep=deep)]

    async def make_folder(self, name: str = "") -> None:
        await self._ask("make_folder", name=name)

    async def remove(self, name: str) -> None:
        await self._ask("remove", name=name)

    def turn(self, purpose: str) -> asyncio.Semaphore:
        """Hold it around a `run` that thousands of jobs may want at once."""
        return self.deputy.turns[self.account, purpose]

    async def run(
        self,
        argv: Sequence[str],
        *,
        timeout: float,
        env: Mapping[str, str] | None = None,
        stdin: str = "",
        file: BinaryIO | None = None,
    ) -> Result:
        """In this folder. The program inherits `file`, whose number replaces {fd} in `argv`."""
        arguments = {
            "root": str(self.path),
            "argv": argv,
            "env": env or {},
            "stdin": stdin,
            "timeout": timeout,
        }
        files = [file.fileno()] if file else []
        return Result(*await self.deputy.wait_for(self.account, "run", timeout + 10, arguments, files))

    async def _ask(self, task: str, **arguments: Any) -> Any:
        return await self.deputy.ask(self.account, task, root=str(self.path), **arguments)
