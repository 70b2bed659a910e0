"""The web service. It notes the load every 30 s, and starts the HTTP server when somebody first calls."""

import contextlib
import json
import logging
import select
import socket
import sqlite3
import subprocess
import sys
import threading
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import IO, TYPE_CHECKING

from kuntur.app.layout import Layout
from kuntur.core.errors import BadInputError, KunturError

if TYPE_CHECKING:
    from kuntur.web.sources import Sources

log = logging.getLogger(__name__)

_SAMPLE_EVERY = 30
_RESTART_PAUSE = 1
_LONGEST_WAIT = 30  # for a thread
_OF_SCHEDDS = "/api/jobs"  # these have threads of their own, for a schedd may hang


class Web:
    def __init__(self, layout: Layout) -> None:
        self._layout, self._config = layout, layout.recorded("config")["web"]
        self._listener = socket.create_server((self._config["listen"], layout.recorded("dashboard_port")))
        self._loading, self._writing = threading.Lock(), threading.Lock()
        self._sample_soon = threading.Event()
        threading.Thread(target=self._keep_a_server, daemon=True).start()
        threading.Thread(target=self._keep_history, daemon=True).start()

    def cycle(self) -> float:
        return _SAMPLE_EVERY / 2

    @cached_property
    def _loaded(self) -> "Sources":
        # Slow to import, and not needed to start.
        from kuntur.app.serve import loaded
        from kuntur.web.sources import Sources

        return Sources(loaded(self._layout))

    @property
    def _sources(self) -> "Sources":
        with self._loading:
            return self._loaded

    def _keep_history(self) -> None:
        self._sample_soon.wait(_SAMPLE_EVERY)
        while True:
            try:
                picture = self._sources.fresh_picture()
                loads = {name: row.load for name, row in picture.entries.items()}
                self._sources.history.add(picture.taken, picture.load, loads)
            except Exception as error:  # the next may work
                log.warning("cannot note the load: %s", error, exc_info=not _is_expected(error))
            time.sleep(_SAMPLE_EVERY - (time.time() - 1) % _SAMPLE_EVERY)

    def _keep_a_server(self) -> None:
        config, listener = self._config, self._listener.fileno()
        words = [listener, self._layout.web_token, config["certificate"] or "", config["key"] or ""]
        argv = [sys.executable, "-P", "-m", "kuntur.web.server", *map(str, words)]
        with ThreadPoolExecutor(8) as threads, ThreadPoolExecutor(8) as for_schedds:
            while select.select([self._listener], [], []):
                self._sample_soon.set()
                pipe = subprocess.PIPE
                with (
                    contextlib.suppress(OSError, ValueError),  # it may die in the middle of a line
                    subprocess.Popen(argv, pass_fds=[listener], stdin=pipe, stdout=pipe, text=True) as server,
                ):
                    for line in server.stdout or ():
                        number, path, query = json.loads(line)
                        pool = for_schedds if path.startswith(_OF_SCHEDDS) else threads
                        pool.submit(self._reply, server.stdin, time.monotonic(), number, path, query)
                log.warning("the HTTP server has ended; the next call starts another")
                time.sleep(_RESTART_PAUSE)

    def _reply(
        self, server: IO[str] | None, asked: float, number: int, path: str, query: Mapping[str, str]
    ) -> None:
        with self._loading:
            from kuntur.web import api, metrics, overview, records, work  # noqa: F401  # each adds its routes
        try:
            if time.monotonic() - asked > _LONGEST_WAIT:
                raise KunturError("the service is busy; try again")
            reply = (200, *api.answer(self._sources, path, query))
        except Exception as error:  # one question must not stop the rest
            status = (
                404
                if isinstance(error, api.NotFoundError)
                else 400
                if isinstance(error, BadInputError)
                else 503
            )
            if not _is_expected(error):
                log.exception("%r", path)
            reply = (status, api.JSON, json.dumps({"error": str(error)}))
        with self._writing, contextlib.suppress(OSError, ValueError):
            print(json.dumps([number, *reply]), file=server, flush=True)


def _is_expected(error: Exception) -> bool:
    return isinstance(error, KunturError | OSError | sqlite3.OperationalError)
