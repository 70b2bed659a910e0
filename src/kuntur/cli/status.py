"""status."""

from dataclasses import asdict

import click

from kuntur.app.status import status_of
from kuntur.cli.context import Context
from kuntur.cli.output import json_option, show, show_json, show_table
from kuntur.core.units import plural


@click.command()
@json_option
@click.pass_obj
def status(context: Context, as_json: bool) -> None:
    """Show the services, the jobs, each entry's pilots, and how the last pilots ended."""
    found = status_of(context.layout)
    if as_json:
        show_json(asdict(found))
        return
    show(f"Kuntur is {'up' if found.running else 'down'}, in {found.folder}")
    for problem in found.problems:
        show(f"Problem: {problem}")
    if found.services:
        show("Services: " + ", ".join(f"{service.name} (pid {service.pid})" for service in found.services))
    if found.standing_by:
        show("The frontend stands by: another one of its VO is at work.")
    if found.jobs:
        show("Jobs: " + ", ".join(f"{count:,} {state}" for state, count in found.jobs.items()))
    if gateway := found.gateway:
        show("Gateway: " + "; ".join(f"{door} door {address}" for door, address in gateway.doors.items()))
        if gateway.jobs is not None:
            counts = ", ".join(f"{count:,} {state}" for state, count in gateway.jobs.items())
            show(f"Its unfinished jobs: {counts or 'none'}")
        if gateway.draining:
            show(f"It is draining for {gateway.draining}")
    if found.entries:
        show("")
        rows = [
            (
                e.name,
                e.kind,
                e.queued,
                e.running,
                ", ".join(f"{n:,} {kind}" for kind, n in e.failures.items() if n),
                e.note,
            )
            for e in found.entries
        ]
        show_table(["ENTRY", "KIND", "QUEUED", "RUNNING", "FAILURES" * any(row[4] for row in rows), ""], rows)
    if found.last_pilots:
        show("")
        ends = [(p.id, p.entry, p.outcome, plural(p.jobs, "job"), p.reason) for p in found.last_pilots]
        show_table(["LAST PILOTS", "ENTRY", "OUTCOME", "RAN", ""], ends)
