"""The service on each host where users run HTCondor's tools. It keeps their answers current, and assigns new users."""

import logging
import threading
import time
from collections.abc import Callable

from filelock import FileLock, Timeout

from kuntur.core.errors import KunturError
from kuntur.core.service import Alarm
from kuntur.policy.schedds.desk import Desk
from kuntur.policy.schedds.known import Known
from kuntur.policy.schedds.reception import Reception
from kuntur.policy.schedds.settings import Settings
from kuntur.policy.schedds.store import FileStore, Store
from kuntur.policy.schedds.survey import Surveyor

log = logging.getLogger(__name__)

_POLL = 0.5


class Service:
    """Whatever may hang has a thread of its own, so that the master does not blame the service for its store."""

    def __init__(self, settings: Settings) -> None:
        self._only_one = FileLock(settings.state / "service.lock", timeout=2)
        try:
            self._only_one.acquire()
        except Timeout:
            raise KunturError(f"another service works in {settings.state} already") from None
        self._config, self._news = settings.config, Alarm()
        self._all_schedds = settings.all_schedds
        config, known, patience = settings.config, Known(settings.state), settings.config.timeout * 0.4
        store: Store
        if config.zookeeper:
            from kuntur.policy.schedds.zookeeper import ZooKeeperStore

            store = ZooKeeperStore(config.zookeeper, known, patience, self._news.ring)
        else:
            store = FileStore(config.file or settings.state / "assignments.json", known, patience)
        self._desk = Desk(known, store, Surveyor(settings, patience), patience * 2)
        steps = (self._follow, self._forget, Reception(settings, self._desk, known).take_call)
        self._threads = [threading.Thread(target=_repeat, args=[step], daemon=True) for step in steps]
        for thread in self._threads:
            thread.start()

    def cycle(self) -> float:
        if not all(thread.is_alive() for thread in self._threads):
            raise RuntimeError("a thread has died")
        return 2

    def _follow(self) -> None:
        more = self._desk.follow()
        time.sleep(0.01)  # for those who wait for the store
        if not more:
            self._news.sleep(_POLL)

    def _forget(self) -> None:
        if self._all_schedds:
            self._desk.carry_over(self._all_schedds)
            self._all_schedds = ()
        self._desk.forget(grace=self._config.interval)
        time.sleep(self._config.interval)


def _repeat(step: Callable[[], None]) -> None:
    trouble = ""
    while True:
        try:
            step()
        except (KunturError, OSError) as error:
            if str(error) != trouble:
                log.warning("%s", error)
            trouble = str(error)
            time.sleep(1)
        else:
            if trouble:
                log.info("no longer so: %s", trouble)
            trouble = ""


def role(settings_json: str, _: Alarm) -> Service:
    return Service(Settings.model_validate_json(settings_json))
