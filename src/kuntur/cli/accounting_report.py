"""An accounting report as tables, or as CSV."""

import csv
import sys
from typing import Any

from kuntur.accounting.report import FIGURES, PHASES, VIEWS, Row
from kuntur.cli.output import printable, show, show_table
from kuntur.core.units import plural

_TITLES = {
    "allocations": "Allocations: this site's cores. These are published.",
    "payloads": "Payloads: jobs that ran inside pilots.",
    "pilots": "Pilots, at every site, with their core-hours by phase.",
}
_HEADINGS = {
    "core_hours": "CORE-H",
    "cpu_hours": "CPU-H",
    "cpu_efficiency": "CPU EFF",
    "unknown_strength_core_hours": "UNKNOWN STRENGTH",
}


def _cell(name: str, row: Row) -> str:
    if (value := row.get(name)) in (None, ""):
        return "-"
    if name == "cpu_efficiency":
        return f"{value:.0%}"
    if isinstance(value, str):
        return " ".join(value.split())
    return f"{value:,}" if isinstance(value, int) else f"{value:,.{0 if value >= 1000 else 2}f}"


def show_report(report: Row) -> None:
    headings = _HEADINGS | {"normalised_hours": f"{report['benchmark'].upper()}-H"}
    for view in (view for view in VIEWS if report[view]):
        names, by = list(report[view][0]), report["by"]
        rows = [[_cell(name, row) for name in names] for row in report[view]]
        if len(rows) > 1:
            rows.append(
                [
                    "total",
                    *[""] * (len(by) - 1),
                    *(_cell(n, report["totals"][view]) for n in names[len(by) :]),
                ]
            )
        show(_TITLES[view])
        show_table([headings.get(name, name.removesuffix("_core_hours").upper()) for name in names], rows)
        show("")
    if not any(report[view] for view in VIEWS):
        show("The ledger has no such jobs. `kuntur accounting ingest` takes in what is new.")
    if aside := report["set_aside"]["records"]:
        show(f"{plural(aside, 'record')} set aside, and not counted; see `kuntur accounting aside`:")
        for each in report["set_aside"]["reasons"]:
            show(f"  {each['records']:,}  {each['reason']}")


def _inert(value: Any) -> object:
    """A spreadsheet would run some texts as formulas."""
    if not isinstance(value, str):
        return value
    return "'" * value.lstrip().startswith(("=", "+", "-", "@")) + " ".join(printable(value).split())


def show_csv(report: Row) -> None:
    names = [*report["by"], *FIGURES, *PHASES]
    writer = csv.writer(sys.stdout)
    writer.writerow(["view", *names])
    writer.writerows(
        [view, *(_inert(row.get(name)) for name in names)] for view in VIEWS for row in report[view]
    )
