"""daemon."""

import os
import signal
from collections import deque

import click

from kuntur.app.daemons_role import off_file, operator, reports, service_of
from kuntur.app.instance import Instance
from kuntur.app.processes import find_processes, send
from kuntur.cli.context import Context
from kuntur.cli.output import json_option, local_time, say, show, show_json, show_table
from kuntur.core.errors import BadInputError, KunturError
from kuntur.core.spelling import unknown
from kuntur.core.units import parse_duration
from kuntur.core.waiting import wait_until
from kuntur.tasks.daemons.charge import Report, master_name

_MARGIN = 30


@click.group()
def daemon() -> None:
    """Show, start or stop the supervised daemons."""


def _with(instance: Instance, name: str) -> Instance:
    if name not in instance.config.daemons:
        raise BadInputError(unknown("daemon", name, instance.config.daemons))
    return instance


def _tell_master(instance: Instance, name: str, tool: str, *options: str) -> None:
    prefix = [] if instance.config.is_shared else instance.services_account.prefix(as_service=True)
    instance.tools.run(tool, *options, "-daemon", master_name(name), prefix=prefix)


def _await_health(instance: Instance, name: str, before: Report) -> None:
    def is_over() -> bool:
        now = reports(instance)[name]
        return now.failures > before.failures or (now.starts > before.starts and now.state == "healthy")

    config = instance.config.daemons[name]
    wait_until(is_over, config.stop_timeout + config.start_timeout + _MARGIN)
    if (after := reports(instance)[name]).state != "healthy":
        why = after.last_failure if after.failures > before.failures else f"it is {after.state}"
        raise KunturError(f"{name} did not start: {why}")
    say(f"{name} is healthy")


@daemon.command("list")
@json_option
@click.pass_obj
def list_daemons(context: Context, as_json: bool) -> None:
    """Show each daemon's state."""
    instance, running = context.last_instance(), find_processes(context.layout)
    found = reports(instance)
    for name, report in found.items():
        if service_of(name) not in running and report.pid:  # its supervisor could not say so
            found[name] = report.model_copy(
                update={"state": "failed", "summary": "it was killed", "pid": None}
            )
    if as_json:
        show_json(
            [
                {"name": name, **each.model_dump(), "master_name": master_name(name)}
                for name, each in found.items()
            ]
        )
        return
    rows = [
        (name, each.state, local_time(each.since), each.pid or "", each.starts, each.failures, each.summary)
        for name, each in found.items()
    ]
    show_table(["DAEMON", "STATE", "SINCE", "PID", "STARTS", "FAILURES", ""], rows)


@daemon.command()
@click.argument("name")
@click.pass_obj
def on(context: Context, name: str) -> None:
    """Start it, as condor_on does, and wait until it is healthy."""
    instance = _with(context.require_running(), name)
    if (before := reports(instance)[name]).state == "healthy":
        return say(f"{name} is healthy")
    _tell_master(instance, name, "condor_on")
    if before.state in ("starting", "unhealthy"):
        before.starts -= 1
    return _await_health(instance, name, before)


@daemon.command()
@click.argument("name")
@click.option("--fast", is_flag=True, help="Do not wait for it to finish its work.")
@click.pass_obj
def off(context: Context, name: str, fast: bool) -> None:
    """Stop it, as condor_off does, until `on`. It stays off when the instance starts again."""
    instance = _with(context.require_running(), name)
    _tell_master(instance, name, "condor_off", "-fast" if fast else "-graceful")
    off_file(context.layout, name).touch()
    patience = instance.config.daemons[name].stop_timeout + _MARGIN
    if not wait_until(lambda: service_of(name) not in find_processes(context.layout), patience):
        raise KunturError(f"{name} has not stopped; see `kuntur daemon logs {name}`")
    say(f"{name} has stopped")


@daemon.command()
@click.argument("name")
@click.pass_obj
def reload(context: Context, name: str) -> None:
    """Copy its files afresh, and reload it in the way that its `reload` key says."""
    instance = _with(context.require_running(), name)
    before, supervisors = reports(instance)[name], find_processes(context.layout).get(service_of(name))
    if not (supervisors and before.pid):
        raise KunturError(f"{name} is not running; start it with `kuntur daemon on {name}`")
    send(supervisors[0], signal.SIGHUP)
    if instance.config.daemons[name].reload == "restart":
        _await_health(instance, name, before)


@daemon.command()
@click.argument("name")
@click.option("-n", "--lines", default=40, type=click.IntRange(0), show_default=True, help="From the end.")
@click.option("-f", "--follow", is_flag=True, help="Keep showing new lines.")
@json_option
@click.pass_obj
def logs(context: Context, name: str, lines: int, follow: bool, as_json: bool) -> None:
    """Show what it printed, after a |, and what happened to it."""
    file = _with(context.last_instance(), name).layout.log_of(service_of(name))
    if follow:
        os.execvp("tail", ["tail", "-F", f"-n{lines}", str(file)])
    with file.open(errors="replace") as text:
        last = [line.rstrip("\n") for line in deque(text, lines)]
    if as_json:
        show_json(last)
    else:
        show("\n".join(last))


@daemon.command()
@click.option("--lifetime", default="30d", show_default=True, type=parse_duration, metavar="TIME")
@click.pass_obj
def token(context: Context, lifetime: int) -> None:
    """Print an IDTOKEN with which condor_on and condor_off reach this host's master from another host."""
    instance = context.last_instance()
    if not instance.config.daemons:
        raise BadInputError("the configuration has no [daemons] section; add one")
    show(instance.issuer.token(operator(instance, "remote"), ["ADMINISTRATOR"], lifetime))
