"""The waiting jobs of every schedd. Each is asked in a thread of its own, so a slow one delays no other."""

import threading
import time
from collections.abc import Callable

from kuntur.frontend.config import FrontendConfig
from kuntur.frontend.model import Shape
from kuntur.frontend.premises import FrontendPremises
from kuntur.frontend.queue import all_waiting
from kuntur.frontend.schedds import Schedd, find_schedds

_MISSED_FOR = 1800  # a schedd that has left the collector may only be restarting
_ROOM_KNOWN_FOR = 5
_REST = 3  # a schedd gets this many times as long to itself as it took to answer


class _Watch:
    def __init__(self, schedd: Schedd) -> None:
        self.schedd = schedd
        self.shapes: list[Shape] = []
        self.problem = "has not answered yet"
        self.listed_at = self.rest_until = self.took = 0.0
        self.thread: threading.Thread | None = None
        self._expected: int | None = None
        self._room: int | None = None
        self._room_until = 0.0

    @property
    def busy(self) -> bool:
        return self.thread is not None and self.thread.is_alive()

    def ask(self, config: FrontendConfig) -> None:
        started = time.monotonic()
        try:
            fresh = all_waiting(self.schedd, config, self._expected)
            self._expected = sum(shape.jobs for shape in fresh)
            fresh = self._startable(fresh)
        except Exception as error:  # whatever went wrong, this schedd's demand is now unknown
            self.shapes, self.problem = [], str(error) or repr(error)
        else:
            since = {_identity(shape): shape.since for shape in self.shapes}
            self.shapes = [shape._replace(since=since.get(_identity(shape), time.time())) for shape in fresh]
            self.problem = ""
        self.took = time.monotonic() - started
        self.rest_until = time.monotonic() + (min(_REST * self.took, 30) if self.took > 0.25 else 0)

    def _startable(self, shapes: list[Shape]) -> list[Shape]:
        """Each shape is capped by itself, so that jobs which can run nowhere crowd out no others."""
        if shapes and time.monotonic() > self._room_until:
            self._room, self._room_until = self.schedd.room(), time.monotonic() + _ROOM_KNOWN_FOR
        if (room := self._room) is None:
            return shapes
        return [shape._replace(jobs=min(shape.jobs, room)) for shape in shapes if room]


def _identity(shape: Shape) -> int:
    return hash(frozenset(shape.ad.items()))


class Demand:
    def __init__(
        self, config: FrontendConfig, premises: FrontendPremises, on_late_answer: Callable[[], None]
    ) -> None:
        self._config = config
        self._premises = premises
        self._on_late_answer = on_late_answer
        self._watches: dict[str | None, _Watch] = {}
        self._awaited: set[_Watch] = set()

    def gather(self, patience: float) -> tuple[list[Shape], list[str]]:
        """The shapes, and what is unknown. A schedd that is late counts with its last answer."""
        now = time.monotonic()
        for schedd in find_schedds(self._config, self._premises):
            self._watches.setdefault(schedd.name, _Watch(schedd)).listed_at = now
        self._watches = {name: w for name, w in self._watches.items() if now - w.listed_at < _MISSED_FOR}
        due = [watch for watch in self._watches.values() if not watch.busy and now >= watch.rest_until]
        self._awaited = {watch for watch in due if watch.took < patience}
        for watch in due:
            watch.thread = threading.Thread(target=self._ask, args=[watch], daemon=True)
            watch.thread.start()
        for watch in self._awaited:
            if watch.thread:
                watch.thread.join(max(now + patience - time.monotonic(), 0))
        self._awaited = set()
        shapes = [shape for watch in self._watches.values() for shape in watch.shapes]
        unknown = [
            f"{watch.schedd}: {watch.problem or 'is slow to answer'}"
            for watch in self._watches.values()
            if watch.problem or watch.busy
        ]
        return shapes, unknown if self._watches else ["the collector lists no schedd"]

    def _ask(self, watch: _Watch) -> None:
        watch.ask(self._config)
        if watch not in self._awaited:
            self._on_late_answer()
