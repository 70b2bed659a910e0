"""One role's line to another: it reads one kind of message, and posts the other."""

import contextlib
import json
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Generic, Protocol, TypeVar

from pydantic import TypeAdapter

from kuntur.condor.board import Board
from kuntur.core.messages import Offer, Request
from kuntur.core.waiting import wait_until
from kuntur.pilot.knobs import without_condor

In = TypeVar("In", bound=Offer | Request)
Out = TypeVar("Out", bound=Offer | Request)
In_co = TypeVar("In_co", covariant=True)
Out_contra = TypeVar("Out_contra", contravariant=True)

_RESTART_PAUSE = 2
_SIGN_OF_LIFE = 1
_SILENCE = 60  # after which what was read no longer stands


class Link(Protocol[In_co, Out_contra]):
    @property
    def trouble(self) -> str: ...

    def read(self) -> Mapping[str, In_co]:
        """The same mapping, as long as nothing in it changes."""

    def post(self, messages: Mapping[str, Out_contra], lifetime: int) -> None:
        """They stand for as long as this is called again and again."""


class Near(Generic[In, Out]):
    """Through the instance's own collector. Calls raise KunturError."""

    trouble = ""

    def __init__(self, reads: type[In], posts: type[Out], config_file: Path | None = None) -> None:
        self._in, self._out = Board(reads, config_file), Board(posts)

    def read(self) -> Mapping[str, In]:
        return self._in.read()

    def post(self, messages: Mapping[str, Out], lifetime: int) -> None:
        self._out.post(messages, lifetime)


class Far(Generic[In, Out]):
    """Through a collector that others can stall. The bindings would stall every thread, so a process does it."""

    def __init__(
        self, reads: type[In], posts: type[Out], address: str, config_file: Path, on_news: Callable[[], None]
    ) -> None:
        self._argv = [
            sys.executable,
            "-P",
            "-m",
            "kuntur.condor.courier",
            reads.__name__,
            posts.__name__,
            address,
        ]
        self._environment = without_condor(os.environ) | {"CONDOR_CONFIG": str(config_file)}
        self._in, self._out, self._on_news = TypeAdapter(reads), TypeAdapter(posts), on_news
        self._messages: Mapping[str, In] = {}
        self._wanted: tuple[Mapping[str, Out], int] | None = None
        self._news, self._told_at = threading.Event(), 0.0
        self._heard_at, self._trouble = time.monotonic(), ""
        self.answered = threading.Event()  # well or badly, at least once
        threading.Thread(target=self._keep_a_courier, daemon=True).start()

    @property
    def trouble(self) -> str:
        return self._trouble or (
            "its collector does not answer" if time.monotonic() > self._heard_at + 10 else ""
        )

    def read(self) -> Mapping[str, In]:
        if self._messages and time.monotonic() > self._heard_at + _SILENCE:
            return {}
        return self._messages

    def post(self, messages: Mapping[str, Out], lifetime: int) -> None:
        if self._wanted != (messages, lifetime) or time.monotonic() > self._told_at + _SIGN_OF_LIFE:
            self._wanted, self._told_at = (dict(messages), lifetime), time.monotonic()
            self._news.set()

    def flush(self) -> None:
        """For a command that is about to exit."""
        wait_until(lambda: not self._news.is_set(), 1)
        heard = time.monotonic()
        wait_until(lambda: self._heard_at > heard or self._trouble, 3)

    def _keep_a_courier(self) -> None:
        while True:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            with subprocess.Popen(self._argv, env=self._environment, text=True, **pipes) as courier:  # type: ignore[call-overload]
                threading.Thread(target=self._tell, args=[courier], daemon=True).start()
                for line in courier.stdout:
                    self._hear(json.loads(line))
            self._trouble = f"the process that talks to its collector exited with {courier.returncode}"
            self.answered.set()
            time.sleep(_RESTART_PAUSE)

    def _hear(self, news: dict[str, Any]) -> None:
        self._trouble = news["trouble"]
        if not self._trouble:
            self._heard_at = time.monotonic()
        if news["changed"] or news["whole"]:
            messages = {} if news["whole"] else dict(self._messages)
            for key, fields in news["changed"].items():
                if fields is None:
                    messages.pop(key, None)
                else:
                    messages[key] = self._in.validate_python(fields)
            self._messages = dict(sorted(messages.items()))
            self._on_news()
        self.answered.set()

    def _tell(self, courier: subprocess.Popen[str]) -> None:
        told: Mapping[str, Out] = {}
        with contextlib.suppress(OSError, ValueError):  # it has ended
            while courier.poll() is None:
                if self._news.wait(_RESTART_PAUSE) and self._wanted:
                    self._news.clear()
                    messages, lifetime = self._wanted
                    changed = differences(told, messages, self._out)
                    print(
                        json.dumps({"changed": changed, "lifetime": lifetime}), file=courier.stdin, flush=True
                    )
                    told = messages


def differences(old: Mapping[str, In], new: Mapping[str, In], adapter: TypeAdapter[In]) -> dict[str, object]:
    """None for one that is gone."""
    changed = {
        key: message
        for key, message in new.items()
        if old.get(key) is not message and old.get(key) != message
    }
    plain = {key: adapter.dump_python(message, mode="json") for key, message in changed.items()}
    return dict.fromkeys(old.keys() - new.keys()) | plain
