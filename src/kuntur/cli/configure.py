"""init and check."""

from importlib import resources
from pathlib import Path

import click

from kuntur.app.config import load_config
from kuntur.app.preflight import preflight
from kuntur.cli.context import DEFAULT_FILE, Context
from kuntur.cli.output import json_option, say, show, show_json, show_table
from kuntur.core.errors import BadInputError
from kuntur.core.messages import Size
from kuntur.core.units import format_size, plural


@click.command()
@click.option("--force", is_flag=True, help="Replace the file if it exists.")
@click.pass_obj
def init(context: Context, force: bool) -> None:
    """Write a configuration that runs pilots on this machine, with notes on where to go from there."""
    file = context.named_file or DEFAULT_FILE
    if file.exists() and not force:
        raise BadInputError(f"{file} exists; use --force to replace it")
    file.write_bytes(resources.files("kuntur.app").joinpath("starter.toml").read_bytes())
    say(f"Wrote {file}. Next: kuntur run JOB.sub")


@click.command()
@click.argument("file", required=False, type=click.Path(dir_okay=False, path_type=Path))
@json_option
@click.pass_obj
def check(context: Context, file: Path | None, as_json: bool) -> None:
    """Validate the configuration, or FILE, and that each entry's pilots could reach this host."""
    file = file or context.config_file
    try:
        config = load_config(file)
        warnings = preflight(config, file)
    except BadInputError as error:
        if as_json:
            show_json({"file": file, "valid": False, "errors": str(error).splitlines(), "warnings": []})
        raise
    if as_json:
        show_json(
            {
                "file": file,
                "valid": True,
                "errors": [],
                "warnings": warnings,
                "config": config.model_dump(mode="json"),
            }
        )
        return
    for warning in warnings:
        say(f"warning: {warning}")
    show(f"{file or 'The built-in configuration'} is valid: {' and '.join(config.sections)}.")
    if config.gateway:
        routes = config.gateway.routes
        queues = [
            (name, queue.kind, ", ".join(key for key, route in routes.items() if route.queue in (name, None)))
            for name, queue in config.gateway.queues.items()
        ]
        show_table(["QUEUE", "KIND", "ROUTES" * bool(routes)], queues)
    if config.factory and config.factory.entries:
        offers = [(entry.kind, entry.offer(name, 0)) for name, entry in config.factory.entries.items()]
        rows = [
            (o.name, kind, describe_size(o.size), f"up to {plural(o.max_pilots, 'pilot')}")
            for kind, o in offers
        ]
        show_table(["ENTRY", "KIND", "PILOT", "LIMIT"], rows)


def describe_size(size: Size) -> str:
    gpus = [plural(size.gpus, "GPU")] if size.gpus else []
    return ", ".join(
        [plural(size.cpus, "core"), format_size(size.memory), *gpus, f"{format_size(size.disk)} of disk"]
    )
