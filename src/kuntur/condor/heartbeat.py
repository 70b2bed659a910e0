"""Telling condor_master that a service still turns, so that it ends and restarts one that hangs."""

import logging
import time

import htcondor2

log = logging.getLogger(__name__)


class Heartbeat:
    def __init__(self) -> None:
        htcondor2.reload_config()  # the process may have changed its account, and with that its token
        # The master denies a client that it takes for nobody, as it does where both leave it optional.
        levels = (htcondor2.param.get(f"SEC_{each}_AUTHENTICATION") for each in ("CLIENT", "DEFAULT"))
        if str(next(filter(None, levels), "OPTIONAL")).upper() == "OPTIONAL":
            htcondor2.param["SEC_CLIENT_AUTHENTICATION"] = "PREFERRED"
        # The bindings refuse FS with an older master, such as 23.9.
        # That check is against a false server, and this one is our own parent.
        htcondor2.param["SEC_FS_ENFORCE_CHANNEL_BINDING"] = "false"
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
