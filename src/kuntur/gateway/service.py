"""The gateway's service: it binds its port and starts its helper, gives up root, and runs one event loop."""

import asyncio
import contextlib
import fcntl
import logging
import os
import resource
import socket
import threading
import time
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import uvloop

from kuntur.core.errors import KunturError
from kuntur.core.service import Alarm
from kuntur.core.units import format_duration
from kuntur.core.waiting import wait_until
from kuntur.gateway.audit import Audit
from kuntur.gateway.config import GatewayConfig
from kuntur.gateway.deputy.accounts import eligible_for
from kuntur.gateway.deputy.client import Deputy
from kuntur.gateway.journal import Journal
from kuntur.gateway.own_test import DOOR, AdminDoor
from kuntur.gateway.pipeline import Pipeline
from kuntur.gateway.premises import GatewayPremises
from kuntur.gateway.publishing import Publisher
from kuntur.gateway.rest.application import application
from kuntur.gateway.rest.server import Tls, serve
from kuntur.gateway.rest.uploads import Uploads
from kuntur.gateway.store import Store, open_database
from kuntur.gateway.upkeep import Upkeep, every
from kuntur.gateway.works import Works

log = logging.getLogger(__name__)

_THREADS = 64
_EARLY_WARNING = 14 * 86400
_FORMER_HELPER = 20  # the master ends it with its service, so this is for when the master died too


class Gateway:
    def __init__(self, config: GatewayConfig, premises: GatewayPremises) -> None:
        """Up to the point at which it has given up root."""
        self._config, self._premises = config, premises
        most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        services = (premises.account.name, premises.condor_account.name)
        eligible = eligible_for(premises.shared, config.lowest_uid, premises.guest.name, services)
        self._deputy = Deputy(premises.sessions, eligible, [self._lock()], premises.host_credentials)
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 65536), most_files))
        self._listener = None
        if "arc" in config.doors:
            self._listener = socket.create_server((premises.listen_address, premises.port), backlog=1024)
        premises.give_up_root()
        self._loop = uvloop.new_event_loop()
        self._started, self._ended = threading.Event(), Future[None]()
        self._certificate_trouble = ""

    def _lock(self) -> int:
        """While a former helper lives, it may still be submitting."""
        lock = os.open(self._premises.folder / "helper.lock", os.O_CREAT | os.O_RDWR, 0o600)

        def locked() -> bool:
            with contextlib.suppress(BlockingIOError):
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return True
            return False

        if not wait_until(locked, _FORMER_HELPER):
            raise KunturError("a former gateway's helper is still at work")
        return lock

    def start(self, alarm: Alarm) -> None:
        def run() -> None:
            try:
                self._loop.run_until_complete(self._run())
            except BaseException as error:
                self._ended.set_exception(error)
            self._started.set()
            alarm.ring()

        threading.Thread(target=run, daemon=True).start()
        self._started.wait()

    def cycle(self) -> float:
        """While the loop hangs, so does this, and the master gets no heartbeat."""
        if self._deputy.process.poll() is not None:
            raise RuntimeError("the helper has ended")
        if self._ended.done():
            raise RuntimeError(self._ended.exception()) from self._ended.exception()
        turned = threading.Event()
        self._loop.call_soon_threadsafe(turned.set)
        while not turned.wait(1) and not self._ended.done():
            pass
        return 0.5

    def finish(self) -> None:
        """Changes that are not yet on disk would only be made again."""
        flushed = threading.Event()
        self._loop.call_soon_threadsafe(self._store.flush)
        self._loop.call_soon_threadsafe(flushed.set)
        flushed.wait(5)

    async def _run(self) -> None:
        config, premises = self._config, self._premises
        self._loop.set_default_executor(ThreadPoolExecutor(_THREADS))
        self._store = Store(open_database(premises.database))
        journal = Journal(self._store, Audit(premises.state), config.wait_timeout)
        authority = premises.authority(config.identity)
        pipeline = Pipeline(Works(config, premises, journal, authority, self._deputy))
        publisher = Publisher(pipeline)
        duties: list[Coroutine[Any, Any, None]] = [publisher.run()]
        troubles: list[Callable[[], str]] = [lambda: self._certificate_trouble]
        if self._listener:
            self._tls = Tls(authority.ca_dirs)
            self._tls.present(*await self._deputy.secrets())
            journal.doors["arc"] = uploads = Uploads(journal, config.upload_timeout)
            duties += [
                serve(application(pipeline, uploads), self._listener, self._tls),
                every(5, self._renew),
            ]
        if "condor" in config.doors:
            from kuntur.gateway.schedd.door import ScheddDoor

            journal.doors["condor"] = schedd = ScheddDoor(config, premises, pipeline, authority)
            duties.append(schedd.run())
            troubles.append(lambda: schedd.trouble)
        journal.doors[DOOR] = AdminDoor()
        pipeline.resume()
        duties.append(Upkeep(pipeline, lambda: [*(each() for each in troubles), *publisher.problems]).run())
        self._started.set()
        await asyncio.gather(*duties)

    async def _renew(self) -> None:
        try:
            self._tls.present(*await self._deputy.secrets())
        except KunturError as error:
            self._certificate_trouble = f"{error}; the former one stays"
        else:
            left = self._tls.ends - time.time()
            when = f"expires in {format_duration(round(left, -3))}" if left > 0 else "has expired"
            self._certificate_trouble = f"the host certificate {when}" if left < _EARLY_WARNING else ""
