"""probe."""

import contextlib
import time
from dataclasses import asdict

import click

from kuntur.app.probes_role import history_in
from kuntur.cli.context import Context
from kuntur.cli.output import json_option, local_time, say, show, show_json, show_table
from kuntur.core.errors import BadInputError, KunturError
from kuntur.core.spelling import unknown
from kuntur.tasks.probes.plan import Plan
from kuntur.tasks.probes.result import Result, Status

_limit_option = click.option("-n", "--limit", default=20, type=click.IntRange(1, 10**6), show_default=True)


@click.group()
def probe() -> None:
    """Run the probes, or show their history."""


def _plan(context: Context) -> Plan:
    from kuntur.app.prepare import claim_folder
    from kuntur.app.probes_plan import prepared_plan

    config = context.config
    claim_folder(context.layout.root)
    return prepared_plan(config, context.config_file, context.layout)


@probe.command("run")
@click.argument("names", nargs=-1)
@click.option("--strict", is_flag=True, help="Exit with 1 unless each is OK.")
@json_option
@click.pass_obj
def run_now(context: Context, names: tuple[str, ...], strict: bool, as_json: bool) -> None:
    """Run the probes, or those named, now. The instance need not be up."""
    from kuntur.tasks.probes.delivery import deliver_next
    from kuntur.tasks.probes.runner import run_apart
    from kuntur.tasks.probes.store import connect

    if context.config.probes is None:
        raise BadInputError("the configuration has no [probes] section; add one")
    plan = _plan(context)
    for name in names:
        if name not in plan.probes:
            is_off = name in context.config.probes
            raise BadInputError(
                f"probes.{name} is not enabled" if is_off else unknown("probe", name, plan.probes)
            )
    chosen = [plan.probes[name] for name in dict.fromkeys(names or plan.probes)]
    from kuntur.app.probes_builtin import built_in

    results = run_apart(plan, chosen, lambda each: built_in(context.config, context.layout, each))
    if as_json:
        show_json(
            [{"name": name, "status": each.status, "summary": each.summary} for name, each in results.items()]
        )
    else:
        show_table(
            ["PROBE", "STATUS", ""], [(name, each.status, each.summary) for name, each in results.items()]
        )
        if len(chosen) == 1 and (details := results[chosen[0].name].details):
            show(f"\n{details}")
    for each in chosen:  # it may have taken a file that it cannot see for one that is missing
        result, launcher = results[each.name], each.launcher
        is_suspect = launcher and result.status != Status.OK and launcher.closed_folder()
        if launcher and is_suspect and launcher.advice() not in result.summary:
            say(f"note: if {each.name} lacks a file, {launcher.advice()}")
    if plan.alerts and not context.is_running:
        with contextlib.closing(connect(plan.folder)) as db:
            while deliver_next(plan, db):
                pass
    if strict and any(each.status != Status.OK for each in results.values()):
        raise SystemExit(1)


@probe.command("list")
@json_option
@click.pass_obj
def list_probes(context: Context, as_json: bool) -> None:
    """Show each probe's state, and when it is due."""
    states = history_in(context.layout).latest()
    if as_json:
        show_json([asdict(state) for state in states])
    elif states:
        rows = [(s.name, s.status, local_time(s.since), local_time(s.due), s.summary) for s in states]
        show_table(["PROBE", "STATUS", "SINCE", "DUE", ""], rows)
    else:
        show("No probe has run; see `kuntur probe run`.")


@probe.command()
@click.argument("name")
@_limit_option
@json_option
@click.pass_obj
def history(context: Context, name: str, limit: int, as_json: bool) -> None:
    """Show a probe's last runs, and the details and performance data of the latest."""
    store = history_in(context.layout)
    runs, names = store.runs(name, limit), [state.name for state in store.latest()]
    if not runs and name not in names:
        raise BadInputError(unknown("probe", name, names))
    if as_json:
        show_json([asdict(run) for run in runs])
        return
    rows = [
        (local_time(run.started), f"{run.seconds:.1f} s", run.status, run.summary) for run in reversed(runs)
    ]
    show_table(["STARTED", "TOOK", "STATUS", ""], rows)
    for run in runs[:1]:
        measures = [f"{each.label} = {each.value:.15g} {each.unit}".strip() for each in run.performance]
        if lines := [*filter(None, [run.details]), *measures]:
            show("\n".join(["", *lines]))


@probe.command()
@click.option("--test", is_flag=True, help="Send one through each channel, and show how that went.")
@_limit_option
@json_option
@click.pass_obj
def alerts(context: Context, test: bool, limit: int, as_json: bool) -> None:
    """Show the last alerts, and whether they were delivered."""
    found = _send_test(context) if test else history_in(context.layout).alerts(limit)
    if as_json:
        show_json(found)
    else:
        columns = ("time", "name", "kind", "status", "channel")
        rows = [
            [
                *(each[key] for key in columns),
                "delivered" if each["delivered"] else each["error"] or "waiting",
            ]
            for each in reversed(found)
        ]
        show_table([*map(str.upper, columns), ""], rows)
    if test and any(each["error"] for each in found):
        raise SystemExit(1)


def _send_test(context: Context) -> list[dict[str, object]]:
    from kuntur.tasks.probes.delivery import send
    from kuntur.tasks.probes.outbox import alert_of

    if not (config := context.config.alerts):
        raise BadInputError("the configuration has no [alerts] section; add one")
    plan, outcomes = _plan(context), list[dict[str, object]]()
    alert = alert_of(
        "probe", "test", Result(Status.OK, "a test of the alerts"), time.time(), "notice", Status.OK
    )
    for channel in config.channels:
        error = ""
        try:
            send(plan, channel, alert)
        except KunturError as failure:
            error = str(failure)
        outcomes.append(
            {**alert, "channel": channel, "delivered": None if error else time.time(), "error": error}
        )
    return outcomes
