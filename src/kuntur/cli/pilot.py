"""pilot: each pilot's timeline, log and core-hours, and the nodes that are barred."""

import time

import click

from kuntur.cli.context import Context
from kuntur.cli.output import json_option, local_time, say, show, show_json, show_table
from kuntur.core.errors import BadInputError, KunturError
from kuntur.core.units import plural
from kuntur.factory.census import Census
from kuntur.factory.ledger import open_ledger
from kuntur.factory.timeline import core_hours, facts_of, timeline
from kuntur.frontend.slots import pilot_of


def _census(context: Context) -> Census:
    file = context.last_instance().factory_premises.ledger
    if not file.exists():
        raise KunturError("no factory has run in this instance; pilots are on record at their factory")
    return Census(open_ledger(file))


@click.group(invoke_without_command=True)
@click.pass_context
def pilot(ctx: click.Context) -> None:
    """Show pilots, their timelines and logs, and their used and wasted core-hours."""
    if ctx.invoked_subcommand is None:
        ctx.invoke(listing)


@pilot.command("list")
@click.option("--entry", default="*", help="A glob.")
@click.option("--vo", default="*", help="A glob.")
@click.option("-n", "--limit", default=50, type=click.IntRange(0), show_default=True, help="0 for all.")
@json_option
@click.pass_obj
def listing(context: Context, entry: str, vo: str, limit: int, as_json: bool) -> None:
    """List the newest pilots, the newest last."""
    records = _census(context).newest(limit or -1, entry=entry, vo=vo)[::-1]
    if as_json:
        show_json([vars(facts_of(record)) for record in records])
        return
    hours = [core_hours(record, time.time()) for record in records]
    rows = [
        (p.id, p.entry, p.vo, p.phase, p.host, p.jobs, f"{used:.2f}", f"{wasted:.2f}", p.reason)
        for p, (used, wasted) in zip(records, hours, strict=True)
    ]
    show_table(["PILOT", "ENTRY", "VO", "PHASE", "NODE", "JOBS", "USED", "WASTED", ""], rows)
    used, wasted = (sum(each[column] for each in hours) for column in (0, 1))
    show(f"\n{plural(len(records), 'pilot')}: {used:,.2f} core-hours used by jobs, and {wasted:,.2f} wasted.")


@pilot.command("show")
@click.argument("name", metavar="PILOT")
@json_option
@click.pass_obj
def show_pilot(context: Context, name: str, as_json: bool) -> None:
    """Show one pilot. PILOT is its id, or its slot's name."""
    record = _census(context).find((pilot_of(name) or name).strip().lower())
    if record is None:
        raise BadInputError(f'this factory has no record of a pilot "{name}"; see `kuntur pilot list`')
    steps = timeline(record)
    if as_json:
        show_json(
            vars(facts_of(record))
            | {"timeline": [{"time": at, "text": text} for at, text in steps], "log": record.log}
        )
        return
    used, wasted = core_hours(record, time.time())
    state = f"{record.phase}: {record.reason}" if record.reason else record.phase
    show(f"Pilot {record.id}, of {record.vo}'s group {record.group}, is {state}")
    work = f"{plural(record.jobs, 'job')} on {plural(record.cpus, 'core')}"
    show(f"It ran {work}: {used:.2f} core-hours used, {wasted:.2f} wasted.")
    show("".join(f"\n{local_time(at)}  {text}" for at, text in steps))
    if record.log:
        show(f"\nIts log:\n{record.log.rstrip()}")


@pilot.command()
@click.option("--pardon", metavar="HOST", help="Let this node have jobs again.")
@json_option
@click.pass_obj
def nodes(context: Context, pardon: str | None, as_json: bool) -> None:
    """List the nodes that are barred as black holes."""
    barred = _census(context).barred
    if pardon:
        if not barred.pardon(pardon):
            raise BadInputError(f'the node "{pardon}" is not barred')
        say(f"{pardon} may have jobs again.")
    elif as_json:
        show_json([bar._asdict() for bar in barred.listing(time.time())])
    else:
        rows = [
            (b.host, b.entry, b.served, local_time(b.until), b.reason) for b in barred.listing(time.time())
        ]
        show_table(["NODE", "ENTRY", "VO", "BARRED UNTIL", ""], rows)
