"""The controller: look, plan, tell the nodes."""

import logging
import time
from concurrent.futures import ThreadPoolExecutor

from kuntur.core.errors import KunturError
from kuntur.core.service import Alarm
from kuntur.policy.drain.access import Messenger
from kuntur.policy.drain.fragment import Settings
from kuntur.policy.drain.hook import update_for
from kuntur.policy.drain.ledger import Ledger
from kuntur.policy.drain.model import Decision
from kuntur.policy.drain.planner import plan
from kuntur.policy.drain.survey import Survey

log = logging.getLogger(__name__)

_TALKING = 30  # seconds of one cycle; what is left over waits for the next
_URGENCY = ("hold", "drain", "release", "keep")
_LEFT_OUT = 5  # intervals


class Controller:
    def __init__(self, settings: Settings) -> None:
        self._settings, self._config = settings, settings.config
        self._ledger = Ledger.load(settings.ledger)
        self._survey, self._messenger = Survey(settings.tools, self._ledger), Messenger(settings.tools)
        self._told: dict[str, str] = {}

    def cycle(self) -> float:
        now, known = time.time(), set(self._survey.troubles)
        snapshot = self._survey.take(now)
        for schedd in self._survey.troubles.keys() - known:
            log.warning("the queue of schedd %s is unknown: %s", schedd, self._survey.troubles[schedd])
        decided = plan(snapshot, self._config, now)
        self._ledger.note(snapshot, decided, self._config, now)
        news = [
            each for each in decided.decisions if each.is_news and each.node not in self._ledger.unreachable
        ]
        deadline = time.monotonic() + _TALKING
        with ThreadPoolExecutor(16) as pool:
            news.sort(key=lambda each: _URGENCY.index(each.action))
            list(pool.map(lambda each: self._tell(each, deadline), news))
        self._ledger.save(self._settings.ledger)
        return max(now + self._config.interval - time.time(), self._config.interval / 4)

    def _tell(self, decision: Decision, deadline: float) -> None:
        if time.monotonic() > deadline:
            return
        name, contact = decision.node, self._survey.contacts[decision.node]
        try:
            update = update_for(decision.reservation, contact.slot)
            self._messenger.send(name, contact.address, update, by_pass=contact.by_pass)
        except KunturError as error:
            log.warning("cannot reach %s: %s", name, error)
            self._ledger.unreachable[name] = (time.time() + _LEFT_OUT * self._config.interval, str(error))
            return
        if self._told.get(name) != decision.action:
            log.info("%s: %s %s", decision.action, name, decision.reason)
        self._told[name] = decision.action


def role(settings: str, alarm: Alarm) -> Controller:
    return Controller(Settings.model_validate_json(settings))
