"""The accounting service: it takes in what is new, and publishes on its schedule."""

import contextlib
import json
import logging
import threading
import time

from kuntur.accounting.publish import Publisher, send
from kuntur.app.accounting_books import Books
from kuntur.app.accounting_role import PROBLEMS
from kuntur.app.instance import Instance
from kuntur.core.errors import KunturError
from kuntur.core.files import write_atomically
from kuntur.core.units import plural

log = logging.getLogger(__name__)

_HEARTBEAT = 5


class Accounting:
    """A round may take long, so it has a thread. Being ended in the middle of one does no harm."""

    def __init__(self, instance: Instance) -> None:
        self._instance = instance
        self._round: threading.Thread | None = None
        self._due = 0.0
        self._problems: list[str] | None = None

    def cycle(self) -> float:
        if not (self._round and self._round.is_alive()) and time.monotonic() >= self._due:
            config = self._instance.config.accounting
            assert config
            self._due = time.monotonic() + min(config.interval, config.publish_every or config.interval)
            self._round = threading.Thread(target=self._work, daemon=True)
            self._round.start()
        return min(max(self._due - time.monotonic(), 0.2), _HEARTBEAT)

    def _work(self) -> None:
        problems: list[str] = []
        try:
            books = Books(self._instance.config, self._instance.layout)
            with contextlib.closing(books.ledger.db):
                with books.writing():
                    intake = books.ingest()
                if news := {
                    name: count for name, count in intake.counts.items() if count and name != "known"
                }:
                    log.info("took in %s", news)
                problems += intake.failures
                problems += self._publish(books)
        except Exception as error:
            if not isinstance(error, KunturError | OSError):
                log.exception("a round failed")
            problems.append(str(error))
        if problems != self._problems:
            for problem in problems:
                log.warning("%s", problem)
            write_atomically(self._instance.layout.role("accounting") / PROBLEMS, json.dumps(problems))
            self._problems = problems

    def _publish(self, books: Books) -> list[str]:
        """What fails is tried again in the next round."""
        ledger, every = books.ledger, books.section.publish_every
        if not every or 0 <= time.time() - ledger.fact("scheduled", 0) < every - 1:
            return []
        began = time.time()
        with books.writing():
            result = Publisher(ledger).publish()
        if result.counted_twice:
            return [
                f"nothing is published, for {each}; see `kuntur accounting publish`"
                for each in result.counted_twice
            ]
        for note in result.notes:
            log.warning("%s", note)
        if result.records:
            log.info(
                "published %s in %s", plural(result.records, "record"), plural(result.messages, "message")
            )
        send(ledger)
        with books.writing(), ledger.transaction():
            ledger.note("scheduled", began)
        return []
