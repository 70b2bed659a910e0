"""catalog: finding what sites offer."""

import importlib
from dataclasses import asdict
from typing import Any

import click

from kuntur.catalog.model import Listing, Resource
from kuntur.catalog.search import Constraint, Needs, search
from kuntur.cli.catalog_line import collector_option, line_of
from kuntur.cli.context import Context
from kuntur.cli.output import json_option, local_time, say, show_json, show_table
from kuntur.core.units import format_duration, format_size, parse_duration, parse_size, plural

# By the module that has each.
_OTHERS = {
    "approve": "approve",
    "drift": "approve",
    "describe": "site",
    "provider": "site",
    "invite": "site",
    "revoke": "site",
}


class _Catalog(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*self.commands, *_OTHERS]

    def get_command(self, ctx: click.Context, cmd_name: str) -> Any:
        if cmd_name in _OTHERS:
            return getattr(importlib.import_module(f"kuntur.cli.catalog_{_OTHERS[cmd_name]}"), cmd_name)
        return self.commands.get(cmd_name)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        is_named = args and args[0] in (*self.list_commands(ctx), *ctx.help_option_names)
        return super().parse_args(ctx, args if is_named else ["find", *args])


@click.group(cls=_Catalog)
def catalog() -> None:
    """Find what sites offer. Without a command it is `find`, as in: kuntur catalog 'CPUs >= 8'"""


@catalog.command()
@click.argument("constraint", required=False)
@click.option("--cpus", default=0, type=click.IntRange(0), help="Cores that a job needs on one node.")
@click.option("--memory", default="0", type=parse_size, metavar="SIZE", help="Such as 16GB.")
@click.option("--gpus", default=0, type=click.IntRange(0), help="GPUs that it needs.")
@click.option("--walltime", default="0", type=parse_duration, metavar="TIME", help="Such as 48h.")
@click.option("--vo", default="", help="Its VO.")
@collector_option
@json_option
@click.pass_obj
def find(
    context: Context, /, constraint: str | None, collector: str | None, as_json: bool, **needs: Any
) -> None:
    """List the resources for which the ClassAd expression CONSTRAINT is true, and that can run such a job."""
    test = None if constraint is None else Constraint(constraint, [*catalog.commands, *_OTHERS])
    with line_of(context, collector) as line:
        everything = line.read()
    found = search(everything, Needs(**needs), test)
    if as_json:
        show_json([{**_about(site), **vars(each)} for site, each in found])
    elif found:
        header = ["RESOURCE", "CPUS", "MEMORY", "GPUS", "WALLTIME", "STATE", "VOS"]
        show_table(header, (_row(*each) for each in found))
    else:
        count = sum(len(site.resources) for site in everything)
        say(f"None of the catalog's {plural(count, 'resource')} fits." if count else "The catalog is empty.")
    for site in (site for site in everything if site.fault):
        say(f"warning: the ad of {site.site} is left out: {site.fault}")


def _about(site: Listing) -> dict[str, object]:
    facts = {
        key: getattr(site, key) for key in ("site", "group", "resource", "batch_systems", "doors", "heard")
    }
    return facts | {"state": site.state}


def _row(site: Listing, each: Resource) -> list[object]:
    return [
        f"{site.site}/{each.name}",
        each.cpus or ("node" if each.whole_node else "?"),
        format_size(each.memory) if each.memory else "?",
        each.gpus or "",
        format_duration(each.walltime) if each.walltime else "any",
        "closed" if each.closed and not site.absent else site.state,
        ", ".join(each.vos) or "all",
    ]


@catalog.command()
@collector_option
@json_option
@click.pass_obj
def sites(context: Context, collector: str | None, as_json: bool) -> None:
    """List the sites, with their addresses and when each last reported."""
    with line_of(context, collector) as line:
        found = line.read()
    if as_json:
        show_json([asdict(site) | {"state": site.state} for site in found])
    else:
        rows = (
            (
                s.site,
                s.group,
                s.batch_systems,
                len(s.resources),
                s.state,
                local_time(s.heard),
                s.fault or s.doors[0],
            )
            for s in found
        )
        show_table(["SITE", "GROUP", "BATCH", "RESOURCES", "STATE", "HEARD", "ADDRESS"], rows)
