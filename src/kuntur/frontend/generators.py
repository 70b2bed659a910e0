"""Programs that print a credential. They run in the background, and again halfway through its life."""

import math
import os
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from kuntur.auth.expiry import span_of
from kuntur.core.commands import output_of
from kuntur.core.errors import KunturError
from kuntur.pilot.knobs import without_condor

LARGEST = 100 * 1024  # of any credential
_TIMEOUT = 60
_WITHOUT_AN_END = 3600
_AFTER_FAILURE = 10
_THREADS = ThreadPoolExecutor(8)


class Generated:
    def __init__(
        self, argv: Sequence[str], variables: Mapping[str, str], on_done: Callable[[], None]
    ) -> None:
        self._argv, self._variables, self._on_done = argv, variables, on_done
        self._running: Future[str] | None = None
        self._due = self._ends = 0.0
        self._text: str | None = None
        self.problem = ""

    def current(self) -> str | None:
        """None while it has none that holds, and is making one. While a later run fails, the last credential serves."""
        if self._running and self._running.done():
            self._take(self._running)
        if not self._running and time.time() >= self._due:
            environment = without_condor(os.environ) | dict(self._variables)
            self._running = _THREADS.submit(output_of, self._argv, timeout=_TIMEOUT, env=environment)
            self._running.add_done_callback(lambda _: self._on_done())
        if self._text and time.time() < self._ends:
            return self._text
        if self.problem:
            raise KunturError(f"{'it has expired, and ' * bool(self._text)}its generator {self.problem}")
        return None

    def _take(self, ended: Future[str]) -> None:
        self._running, now = None, time.time()
        try:
            if not (text := ended.result().strip()):
                raise KunturError("printed nothing")
            if len(text) > LARGEST:
                raise KunturError("printed more than the limit of 100 KB")
            if (span := span_of(text)) and span.has_ended:
                raise KunturError(span.complaint("printed one that"))
        except (KunturError, OSError) as error:
            self.problem, self._due = str(error), now + _AFTER_FAILURE
        else:
            self._text, self.problem, self._ends = text, "", span.end if span else math.inf
            self._due = now + (max((span.end - now) / 2, 1) if span else _WITHOUT_AN_END)
