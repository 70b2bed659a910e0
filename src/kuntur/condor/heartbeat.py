"""Telling condor_master that a service still turns, so that it ends and restarts one that hangs."""

import logging
import time

import htcondor2

log = logging.getLogger(__name__)


class Heartbeat:
    def __init__(self) -> None:
        htcondor2.reload_config()  # the process may have changed its account, and with that its token
        self._timeout = int(htcondor2.param["KUNTUR_HEARTBEAT_TIMEOUT"])
        self._due = 0.0

    def __call__(self) -> None:
        if time.monotonic() < self._due:
            return
        self._due = time.monotonic() + self._timeout / 5
        try:
            htcondor2.send_alive(timeout=self._timeout)
        except htcondor2.HTCondorException as error:
            log.warning("heartbeat: %s", error)
