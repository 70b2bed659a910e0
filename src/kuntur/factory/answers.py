"""What the factory tells a pilot that reports: its newest token, and whether to stop taking jobs."""

import logging
from collections import defaultdict
from collections.abc import Mapping

from kuntur.auth.expiry import span_of
from kuntur.factory.black_holes import Comparison
from kuntur.factory.config import FactoryConfig
from kuntur.factory.desk import Desk
from kuntur.factory.ledger import Ledger
from kuntur.factory.records import Phase, Pilot, Report

log = logging.getLogger(__name__)


class Answers:
    def __init__(self, config: FactoryConfig, ledger: Ledger, desks: Mapping[str, Desk]) -> None:
        self._config, self._ledger, self._desks = config, ledger, desks
        self._comparisons: defaultdict[str, Comparison] = defaultdict(Comparison)

    def to(self, before: Pilot, report: Report, now: float) -> dict[str, object]:
        desk, entry = self._desks.get(before.served), self._config.entries.get(before.entry)
        if desk is None:
            return {"leave": "the factory no longer serves its VO"}
        answer: dict[str, object] = {}
        is_expected = before.live or (before.phase == Phase.LOST and not before.started)
        if is_expected and (token := desk.vault.pool_token(before.entry, before.group, before.submitted)):
            span = span_of(token)
            answer |= {"token": token, "token_lasts": span and span.end - now}
        where = (before.served, before.entry, report.host)
        reason = self._ledger.barred.reason(*where, now)
        if entry and entry.black_hole_jobs and not reason:
            comparison, node = self._comparisons[before.served], (before.entry, report.host)
            fresh = report.runs[len(report.runs) - min(max(report.jobs - before.jobs, 0), len(report.runs)) :]
            comparison.note(node, fresh, report.running, entry.black_hole_jobs, now)
            if reason := comparison.verdict(node, entry.black_hole_jobs):
                log.warning("%s: barring the node %s: %s", before.entry, report.host, reason)
                self._ledger.barred.add(*where, reason, entry.bar_nodes_for, now)
                comparison.forget(node, now)
            for entry_name, host in comparison.acquitted() if fresh else ():
                log.info(
                    "%s: the node %s is let in again: its jobs fare as badly elsewhere", entry_name, host
                )
                self._ledger.barred.lift(before.served, entry_name, host)
        return answer | (
            {"leave": f"the node {report.host} is barred as a black hole: {reason}"} if reason else {}
        )
