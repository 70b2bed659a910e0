"""drain."""

import time
from typing import Any

import click

from kuntur.cli.context import Context
from kuntur.cli.output import json_option, local_time, show, show_json, show_table
from kuntur.core.units import format_duration, plural

_MOST_ROWS = 30


@click.command()
@json_option
@click.pass_obj
def drain(context: Context, as_json: bool) -> None:
    """Show the draining for multi-core jobs, and its cost. Changes nothing."""
    from kuntur.app.existing_pool import policy_host
    from kuntur.policy.drain.config import DrainConfig
    from kuntur.policy.drain.report import report

    found = report(context.config.drain or DrainConfig(), policy_host(context), time.time())
    if as_json:
        show_json(found)
        return
    for problem in found["problems"]:
        show(f"Problem: {problem}")
    cores, wide, cost = found["cores"], found["multicore_cores"], found["cost"]
    show(f"Multi-core jobs have {wide:,} of {plural(cores, 'core')}. Their share is {found['share']:.0%}.")
    if found["widths"]:
        show("")
        header = ["CORES", "RUNNING", "WAITING", "TARGET", "COMING", ""]
        show_table(header, [list(width.values()) for width in found["widths"]])
    _show_nodes(found["nodes"])
    show(f"\nExpected cost of this plan: {cost['expected_idle_core_hours']:,.2f} idle core-hours.")
    if cost["since"]:
        show(f"Cost since {local_time(cost['since'])}: {cost['idle_core_hours']:,.2f} idle core-hours.")


def _show_nodes(nodes: list[dict[str, Any]]) -> None:
    busy = [node for node in nodes if node["action"] != "keep"]
    rows = [
        (
            node["name"],
            node["action"],
            node["free_cores"],
            format_duration(node["expected_seconds"]) if node["action"] == "drain" else "",
            f"{node['idle_core_hours']:.2f}",
            f"{node['expected_idle_core_hours']:.2f}",
            node["reason"],
        )
        for node in busy[:_MOST_ROWS]
    ]
    if rows:
        show("")
        show_table(["NODE", "ACTION", "FREE", "READY IN", "COST SO FAR", "TO COME", ""], rows)
    if len(busy) > _MOST_ROWS:
        show(f"and {len(busy) - _MOST_ROWS:,} more, which --json lists")
    if kept := len(nodes) - len(busy):
        show(f"\nOn {plural(kept, 'node')}, the cores of multi-core jobs are kept for the next.")
