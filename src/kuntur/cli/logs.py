"""logs."""

import os
from pathlib import Path

import click

from kuntur.app.instance import Instance
from kuntur.app.logs import last_lines, log_files
from kuntur.cli.context import Context
from kuntur.cli.output import json_option, show, show_json
from kuntur.core.errors import BadInputError
from kuntur.core.spelling import unknown
from kuntur.factory.census import census_of


@click.command()
@click.argument("names", nargs=-1)
@click.option(
    "-n", "--lines", default=40, type=click.IntRange(0), show_default=True, help="From the end of each."
)
@click.option("-f", "--follow", is_flag=True, help="Keep showing new lines.")
@json_option
@click.pass_obj
def logs(context: Context, names: tuple[str, ...], lines: int, follow: bool, as_json: bool) -> None:
    """Show logs. NAMES are the roles (the default), master, collector, negotiator, schedd, shadow, the gateway's
    audit, or the id of a pilot."""
    instance = context.last_instance()
    files = log_files(instance)
    chosen = (
        [name.lower() for name in names]
        or instance.services
        or ["worker" if instance.config.worker else "master"]
    )
    ends = {
        name: last_lines(files[name], lines) if name in files else _pilot_log(instance, name, files, lines)
        for name in chosen
    }
    if follow:
        if as_json or not ends.keys() <= files.keys():
            raise BadInputError("--follow works for services and daemons, and without --json")
        os.execvp("tail", ["tail", "-F", f"-n{lines}", *(str(files[name]) for name in chosen)])
    if as_json:
        show_json(ends)
    else:
        show(
            "\n\n".join("\n".join([f"==> {name} <=="] * (len(ends) > 1) + end) for name, end in ends.items())
        )


def _pilot_log(instance: Instance, name: str, others: dict[str, Path], lines: int) -> list[str]:
    with census_of(instance.factory_premises.ledger) as census:
        if (pilot := census.find(name)) is None:
            raise BadInputError(unknown("log or pilot", name, others))
    text = (
        pilot.log or f"The pilot has sent no log. It is {pilot.phase}{pilot.reason and f': {pilot.reason}'}."
    )
    return text.splitlines()[-lines:] if lines else []
