"""group: accounting groups, for users and for the groups' own admins."""

from pathlib import Path
from typing import Any

import click

from kuntur.app.existing_pool import existing_tools
from kuntur.cli.context import Context
from kuntur.cli.output import json_option, say, show, show_json, show_table
from kuntur.condor.settings import setting
from kuntur.core.errors import BadInputError
from kuntur.policy.rules.config import format_share
from kuntur.policy.rules.line import SOCKET_KNOB, ask

_group_argument = click.argument("name", metavar="GROUP")
_users_argument = click.argument("users", nargs=-1, required=True)


@click.group()
def group() -> None:
    """Show and manage the accounting groups of the running instance, or else of the pool that condor_submit uses."""


def _ask(context: Context, **request: object) -> Any:
    instance = context.running_instance()
    is_ours = instance and instance.config.has_builtin_pool
    tools = instance.tools if instance and is_ours else existing_tools(context.config)
    if not (path := setting(tools, SOCKET_KNOB)):
        raise BadInputError("this host's pool has no [policy.groups]")
    return ask(Path(path), **request)


def _change(context: Context, done: str, **edit: object) -> None:
    notice = _ask(context, ask="change", edit=edit)
    say(f"{done} {notice}".strip())


def _quota(group: dict[str, Any]) -> str:
    quota = format_share(group["share"]) if group["cores"] is None else f"{group['cores']} cores"
    return f"{quota} (set by an admin)" if group["share_changed"] else quota


@group.command("list")
@click.option("--user", help="Whose groups to name. Default: yours.")
@json_option
@click.pass_obj
def list_groups(context: Context, user: str | None, as_json: bool) -> None:
    """Show the tree, with each group's quota as a part of its parent's."""
    answer = _ask(context, ask="list", user=user)
    if as_json:
        return show_json(answer)
    rows = [
        (
            each["name"],
            _quota(each),
            "yes" if each["surplus"] else "no",
            "everyone" if each["open"] else each["member_count"],
            ", ".join(each["admins"]),
        )
        for each in answer["groups"]
    ]
    show_table(("GROUP", "QUOTA", "SURPLUS", "MEMBERS", "ADMINS"), rows)
    own = [name + " (the default)" * (not place) for place, name in enumerate(answer["user_groups"])]
    return show(f"\n{answer['user']} is in {', '.join(own) or 'no group'}.")


@group.command()
@_group_argument
@json_option
@click.pass_obj
def members(context: Context, name: str, as_json: bool) -> None:
    """Show who is in GROUP, and on whose word."""
    rows = _ask(context, ask="members", group=name)
    if as_json:
        return show_json(rows)
    cells = ((row["user"], "yes" if row["member"] else "removed", row["by"]) for row in rows)
    return show_table(("USER", "MEMBER", "BY"), cells)


@group.command()
@_group_argument
@_users_argument
@click.pass_obj
def add(context: Context, name: str, users: tuple[str, ...]) -> None:
    """Let USERS charge GROUP. For its admins, and those of the groups above it."""
    _change(context, f"Added to {name}.", action="add", group=name, users=users)


@group.command()
@_group_argument
@_users_argument
@click.pass_obj
def remove(context: Context, name: str, users: tuple[str, ...]) -> None:
    """Take USERS out of GROUP. Their jobs in the queue stay charged to it."""
    _change(context, f"Removed from {name}.", action="remove", group=name, users=users)


@group.command()
@_group_argument
@click.argument("part")
@click.pass_obj
def share(context: Context, name: str, part: str) -> None:
    """Give GROUP this PART of its parent's quota, such as 25%. For admins of the groups above it."""
    _change(context, f"{name} has {part}.", action="share", group=name, share=part)


@group.command()
@_group_argument
@click.pass_obj
def reset(context: Context, name: str) -> None:
    """Return GROUP's members and share to what the file says. For admins of the groups above it."""
    _change(context, f"{name} is as the file has it.", action="reset", group=name)


@group.command()
@_group_argument
@click.option("--user", help="For the pool's admin: whose default to set.")
@click.pass_obj
def default(context: Context, name: str, user: str | None) -> None:
    """Charge GROUP for your jobs that name no group."""
    _change(context, f"The default is {name}.", action="default", group=name, users=[user] if user else [])


@group.command()
@click.argument("name", metavar="[GROUP]", required=False)
@click.option(
    "-n", "--most", type=click.IntRange(1), default=100, help="How many of the latest. Default: 100."
)
@json_option
@click.pass_obj
def audit(context: Context, name: str | None, most: int, as_json: bool) -> None:
    """Show who changed, or tried to change, the groups that you manage."""
    entries = _ask(context, ask="audit", group=name, most=most)
    if as_json:
        return show_json(entries)
    return show_table(("TIME (UTC)", "BY", "ACTION", "GROUP", "WHAT"), map(_audit_row, entries))


def _audit_row(entry: dict[str, Any]) -> tuple[str, ...]:
    what = " ".join(entry["users"]) if entry["share"] is None else format_share(entry["share"])
    action = entry["action"] + " (refused)" * bool(entry["refused"])
    return entry["time"][:19].replace("T", " "), entry["by"], action, entry["group"], what
