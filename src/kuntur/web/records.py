"""Accounting and probes."""

from contextlib import closing
from dataclasses import dataclass
from typing import Any

from kuntur.accounting.ledger import Ledger
from kuntur.accounting.period import Period
from kuntur.accounting.report import report
from kuntur.app.probes_role import history_in
from kuntur.core.spelling import unknown
from kuntur.tasks.probes.history import Run, State
from kuntur.web.api import Limit, NotFoundError, Word, route
from kuntur.web.sources import Sources


@dataclass(frozen=True)
class ProbePage:
    probe: State
    runs: list[Run]  # the newest first


@route("/api/accounting")
def accounting(sources: Sources, by: Word = "vo", month: Word = "") -> dict[str, Any]:
    """What `kuntur accounting report --json` prints. `by` is a list with commas; `month` is like 2026-03."""
    if (config := sources.instance.config.accounting) is None:
        raise NotFoundError("the configuration has no [accounting] section")
    ledger = Ledger(sources.instance.layout.role("accounting"), config)
    with closing(ledger.db):
        return report(ledger, by.split(","), Period.of(month) if month else Period(), {})


@route("/api/probes")
def probes(sources: Sources) -> list[State]:
    """Each probe's latest state, the worst first."""
    return sorted(sources.picture().probes, key=lambda each: -each.status.badness)


@route("/api/probes/{name}")
def probe(sources: Sources, name: Word, limit: Limit = 100) -> ProbePage:
    """One probe, and its latest runs."""
    states = {each.name: each for each in sources.picture().probes}
    if name not in states:
        raise NotFoundError(unknown("probe", name, states))
    return ProbePage(states[name], history_in(sources.instance.layout).runs(name, limit))
