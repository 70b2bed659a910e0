"""schedd: which schedd each user has."""

import logging
import os
import pwd
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from kuntur.cli.context import Context
from kuntur.cli.output import json_option, local_time, say, show, show_json, show_table
from kuntur.core.errors import BadInputError
from kuntur.core.units import plural

if TYPE_CHECKING:
    from kuntur.policy.schedds.client import Client


@click.group()
def schedd() -> None:
    """Show and change which schedd each user has."""


def _client(context: Context) -> "Client":
    """The running instance's, or else that of the pool which HTCondor's tools find."""
    from kuntur.app.existing_pool import existing_tools
    from kuntur.condor.settings import setting
    from kuntur.policy.schedds.client import Client
    from kuntur.policy.schedds.settings import FOLDER_KNOB

    instance = context.running_instance()
    if instance and instance.config.has_builtin_pool:
        if not instance.config.schedds:
            raise BadInputError("this instance assigns no schedds; add [schedds], and run `kuntur up`")
        return Client(instance.pool_host.folder)
    if folder := setting(existing_tools(context.config), FOLDER_KNOB):
        return Client(Path(folder))
    raise BadInputError("this host assigns no schedds; add [schedds], and run `kuntur policy apply`")


def _show_users(users: list[dict[str, Any]]) -> None:
    rows = [
        [u["user"], u["current"] or "none yet", local_time(u["since"]), " ".join(u["old"])] for u in users
    ]
    show_table(["USER", "SCHEDD", "SINCE", "OLD"], rows)


@schedd.command("list")
@json_option
@click.pass_obj
def listing(context: Context, as_json: bool) -> None:
    """List the schedds, with their users and load."""
    found = _client(context).ask("list")
    if as_json:
        show_json(found["schedds"])
    else:
        rows = [["-" if value is None else value for value in each.values()] for each in found["schedds"]]
        show_table(["SCHEDD", "STATE", "USERS", "FORMER", "JOBS", "LOAD"], rows)
    for trouble in found["troubles"]:
        say(f"warning: this is the last that was known, for {trouble}")


@schedd.command("show")
@click.argument("user", required=False)
@click.option("--all", "everyone", is_flag=True, help="All users.")
@json_option
@click.pass_obj
def show_user(context: Context, user: str | None, everyone: bool, as_json: bool) -> None:
    """Show your schedd or USER's, and the old ones that may still hold jobs."""
    found = _client(context).ask("users" if everyone else "show", user=user)
    if as_json:
        show_json(found)
    else:
        _show_users(found if everyone else [found])


@schedd.command()
@click.argument("user", required=False)
@click.option("--to", "target", metavar="SCHEDD", help="Default: the other schedd with the least load.")
@json_option
@click.pass_obj
def move(context: Context, user: str | None, target: str | None, as_json: bool) -> None:
    """Send your new jobs, or USER's, to another schedd. Those already queued stay where they are."""
    found = _client(context).ask("move", user=user, schedd=target)
    if as_json:
        show_json(found)
    else:
        _show_users([found])


@schedd.command()
@click.argument("name")
@click.pass_obj
def close(context: Context, name: str) -> None:
    """Give a schedd no new users."""
    show(f"{_client(context).ask('close', schedd=name)['schedd']} is closed to new users")


@schedd.command("open")
@click.argument("name")
@click.pass_obj
def reopen(context: Context, name: str) -> None:
    """Give a schedd new users again."""
    show(f"{_client(context).ask('open', schedd=name)['schedd']} is open to new users")


@schedd.command()
@click.argument("name")
@click.pass_obj
def empty(context: Context, name: str) -> None:
    """Close a schedd, and move its users to the others. Their jobs run on."""
    done = _client(context).ask("empty", schedd=name)
    show(f"{done['schedd']} is closed to new users; moved {plural(done['moved'], 'user')}")


@schedd.command()
@click.argument("name")
@click.pass_obj
def retire(context: Context, name: str) -> None:
    """Forget a schedd that is gone for good, so that its former users' tools stop asking it."""
    show(f"{_client(context).ask('retire', schedd=name)['schedd']} is forgotten")


@schedd.command()
@click.pass_obj
def serve(context: Context) -> None:
    """Run the service in the foreground, on a host that has no condor_master to do it."""
    from kuntur.core.privilege import become, keep_imports_in_reach
    from kuntur.core.service import Alarm, run_service, service_process
    from kuntur.policy.schedds.service import Service

    settings = _client(context).settings
    if os.getuid() not in (0, settings.account.uid):
        raise BadInputError(f"run this as root or {settings.account.name}")
    keep_imports_in_reach()
    become(pwd.getpwuid(settings.account.uid))
    logging.basicConfig(level=logging.INFO, format="%(levelname)s %(message)s")
    service_process(lambda: run_service(Service(settings), Alarm(), lambda: None, lambda: None))
