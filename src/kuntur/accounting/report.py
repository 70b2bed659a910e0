"""Reports, from the months' totals. Allocations, payloads and pilots are three views, and are never added up."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from kuntur.accounting.job import PAYLOAD
from kuntur.accounting.ledger import OURS, Ledger
from kuntur.accounting.period import Period
from kuntur.core.errors import BadInputError
from kuntur.core.spelling import unknown
from kuntur.core.units import gist

GROUPS = {
    "month": "month",
    "vo": "vo",
    "user": "coalesce(nullif(user, ''), account)",
    "site": f"CASE WHEN {OURS} THEN :site ELSE site END",
    "entry": "entry",
    "queue": "queue",
}
VIEWS = {"allocations": OURS, "payloads": f"kind = '{PAYLOAD}'", "pilots": "is_pilot"}
_HOURS = "round(total({}) / 3600, 4)".format
FIGURES = {
    "jobs": "coalesce(sum(jobs), 0)",
    "core_hours": _HOURS("1.0 * wall * cores"),
    "cpu_hours": _HOURS("cpu"),
    "normalised_hours": _HOURS("level * wall * cores"),
    "cpu_efficiency": "round(total(cpu) / total(1.0 * measured_wall * cores), 4)",
    "unknown_strength_core_hours": _HOURS("1.0 * wall * cores * (NOT known)"),
}
PHASES = {
    "validating_core_hours": _HOURS("validating"),
    "idle_core_hours": _HOURS("max(1.0 * wall * cores - validating - working - draining, 0)"),
    "draining_core_hours": _HOURS("draining"),
    "working_core_hours": _HOURS("working"),
}

Row = dict[str, Any]


def report(ledger: Ledger, by: Sequence[str], period: Period, only: Mapping[str, str]) -> Row:
    """`only` gives some of the groups a value."""
    if wrong := [name for name in by if name not in GROUPS]:
        raise BadInputError(unknown("grouping", wrong[0], GROUPS))
    if not period.is_whole_months:
        raise BadInputError("a report covers whole months; write them like 2026-03")
    ledger.db.execute("BEGIN")  # one state of the ledger throughout
    try:
        views = {view: _rows(ledger, view, by, period, only) for view in VIEWS}
        totals = {view: _rows(ledger, view, (), period, only)[0] for view in VIEWS}
        aside = reasons_aside(ledger)
    finally:
        ledger.db.rollback()
    return {
        "benchmark": ledger.config.benchmark.type,
        "by": by,
        **views,
        "totals": totals,
        "set_aside": aside,
    }


def _rows(ledger: Ledger, view: str, by: Sequence[str], period: Period, only: Mapping[str, str]) -> list[Row]:
    columns = {name: GROUPS[name] for name in by} | FIGURES | (PHASES if view == "pilots" else {})
    conditions = [VIEWS[view], "jobs > 0", *(f"{GROUPS[name]} = :only_{name}" for name in only)]
    places = ", ".join(str(place) for place in range(1, len(by) + 1))
    query = f"""SELECT {", ".join(columns.values())} FROM totals CROSS JOIN traits ON id = traits
        WHERE month BETWEEN :first AND :last AND {" AND ".join(conditions)}
        {places and f"GROUP BY {places} ORDER BY {places}"}"""
    values = dict(zip(("first", "last"), period.months, strict=True), site=ledger.config.site)
    values |= {f"only_{name}": value for name, value in only.items()}
    return [dict(zip(columns, row, strict=True)) for row in ledger.db.execute(query, values)]


def reasons_aside(ledger: Ledger) -> Row:
    """Reasons that differ only in their numbers come as one, by an example."""
    counts, examples = Counter[str](), dict[str, str]()
    for reason, count in ledger.db.execute("SELECT reason, count(*) FROM aside WHERE open GROUP BY reason"):
        counts[examples.setdefault(gist(reason), reason)] += count
    reasons = [{"reason": reason, "records": count} for reason, count in counts.most_common()]
    return {"records": counts.total(), "reasons": reasons}
