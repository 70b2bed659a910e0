"""Programs that print a credential. They run in the background, and again halfway through its life."""

import os
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from kuntur.auth.expiry import span_of
from kuntur.core.commands import output_of
from kuntur.core.errors import KunturError
from kuntur.pilot.knobs import without_condor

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
        self._due = 0.0
        self._text: str | None = None
        self.problem = ""

    def current(self) -> str | None:
        """None until its first run has ended. While a later run fails, the last credential serves."""
        if self._running and self._running.done():
            self._take(self._running)
        if not self._running and time.time() >= self._due:
            environment = without_condor(os.environ) | dict(self._variables)
            self._running = _THREADS.submit(output_of, self._argv, timeout=_TIMEOUT, env=environment)
            self._running.add_done_callback(lambda _: self._on_done())
        if self.problem and (self._text is None or ((span := span_of(self._text)) and span.has_ended)):
            raise KunturError(f"{'it has expired, and ' * bool(self._text)}its generator {self.problem}")
        return self._text

    def _take(self, ended: Future[str]) -> None:
        self._running, now = None, time.time()
        try:
            if not (text := ended.result().strip()):
                raise KunturError("printed nothing")
        except (KunturError, OSError) as error:
            self.problem, self._due = str(error), now + _AFTER_FAILURE
        else:
            span = span_of(text)
            self._text, self.problem = text, ""
            self._due = now + (max((span.end - now) / 2, 1) if span else _WITHOUT_AN_END)
