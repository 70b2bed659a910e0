"""A daemon's health checks. They have a thread, so that one that hangs does not hold up a stop."""

import queue
import threading
from collections.abc import Callable

from kuntur.core.errors import KunturError
from kuntur.pilot.processes import reap_orphans
from kuntur.tasks.daemons.charge import Charge
from kuntur.tasks.daemons.child import Child, variables
from kuntur.tasks.probes.result import Result, Status

_SETTLING = 1  # without a check, a daemon that lasts this long has started


class Health:
    def __init__(self, charge: Charge, child: Child, on_news: Callable[[], None]) -> None:
        self._charge, self._child, self._on_news = charge, child, on_news
        self._results: queue.SimpleQueue[Result] = queue.SimpleQueue()
        self._over = threading.Event()
        threading.Thread(target=self._keep_checking, daemon=True).start()

    def news(self) -> Result | None:
        return None if self._results.empty() else self._results.get()

    def close(self) -> None:
        self._over.set()

    def _keep_checking(self) -> None:
        config = self._charge.config
        pause, hurry = 0.2 if config.health else _SETTLING, 0.25
        while not self._over.wait(pause):
            result = self._check()
            self._results.put(result)
            self._on_news()
            if not self._over.is_set():  # here, where it cannot take the exit status of a check
                reap_orphans(but=[self._child.process.pid])
            hurry = 0.5 if result.status == Status.OK else min(hurry * 2, config.health_interval)
            pause = config.health_interval if result.status == Status.OK else hurry

    def _check(self) -> Result:
        config, more = self._charge.config, {"KUNTUR_PID": self._child.process.pid}
        if not config.health:
            return Result(Status.OK, "")
        try:
            launcher = self._charge.launcher
            return launcher.check(
                config.health, config.health_timeout, variables(self._charge) | more
            ).tidied()
        except (KunturError, OSError) as error:
            return Result(Status.UNKNOWN, str(error))
