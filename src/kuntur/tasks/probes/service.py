"""The probes' service: it keeps their jobs in the queue, has missed runs made up, and delivers alerts."""

import logging
import sqlite3
import time

from kuntur.condor.tools import Tools
from kuntur.core.errors import KunturError
from kuntur.core.service import Alarm
from kuntur.tasks.probes.cron_jobs import CronJobs
from kuntur.tasks.probes.delivery import deliver_next
from kuntur.tasks.probes.ledger import Ledger
from kuntur.tasks.probes.plan import Plan

log = logging.getLogger(__name__)

_LOOK, _AGAIN = 60, 20
_LATE = 20  # so long has a cron job to start by itself


class Probes:
    def __init__(self, plan: Plan) -> None:
        self._plan, self._ledger, self._started = plan, Ledger(plan), time.time()
        self._ledger.enrol(self._started)
        tools = plan.runtime and Tools(plan.runtime, plan.schedd / "condor_config", timeout=10)
        self._jobs = CronJobs(plan, tools) if tools and plan.probes else None
        self._looked = 0.0
        self._handled: set[tuple[str, float]] = set()

    def cycle(self) -> float:
        try:
            self._ledger.tell_of_stopped(time.time())
            more = deliver_next(self._plan, self._ledger.db)  # first, for the schedd may be the trouble
            self._keep_jobs(time.time())
        except sqlite3.Error as error:
            raise KunturError(f"probes.db: {error}") from None
        return 0 if more else 1

    def _keep_jobs(self, now: float) -> None:
        is_starting = self._plan.is_starting
        # HTCondor forgets a run that fell while its schedd was down. A recheck falls on no whole minute.
        overdue = {
            (name, due)
            for name, due in self._ledger.due().items()
            if now >= due + (0 if due <= self._started or due % 60 else _LATE) and not is_starting
        }
        if self._jobs and (overdue - self._handled or now > self._looked + (_AGAIN if overdue else _LOOK)):
            given = self._jobs.reconcile({name for name, _ in overdue})
            self._handled, self._looked = overdue, now
            if given:
                log.info("out of turn: %s", ", ".join(given))


def role(settings: str, _: Alarm) -> Probes:
    return Probes(Plan.model_validate_json(settings))
