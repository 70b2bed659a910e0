"""rte list, show and test."""

import contextlib
import logging
import os
import pwd
import tempfile
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

import click

from kuntur.cli.context import Context
from kuntur.cli.output import json_option, say, show, show_json, show_table
from kuntur.core.errors import KunturError
from kuntur.gateway.description import Runtime
from kuntur.gateway.rte.catalog import Catalog, Rte
from kuntur.gateway.rte.config import RteConfig


@click.group(name="rte")
def rte() -> None:
    """Show and try the gateway's runtime environments."""
    logging.getLogger("kuntur.gateway.rte").setLevel(logging.ERROR)  # these commands say it themselves


def _config(context: Context) -> RteConfig:
    return context.config.gateway.rte if context.config.gateway else RteConfig()


@contextlib.contextmanager
def _catalog(context: Context) -> Iterator[Catalog]:
    with tempfile.TemporaryDirectory() as published:
        catalog = Catalog(_config(context), Path(published))
        for problem in catalog.problems:
            say(f"warning: {problem}")
        yield catalog


def _facts(one: Rte) -> dict[str, object]:
    parameters = [asdict(each) | {"value": one.values.get(each.name)} for each in one.parameters]
    return {
        "name": one.name,
        "default": one.is_default,
        "description": one.description,
        "path": one.path,
        "parameters": parameters,
    }


@rte.command(name="list")
@json_option
@click.pass_obj
def list_(context: Context, as_json: bool) -> None:
    """List those that jobs may ask for."""
    with _catalog(context) as catalog:
        found = catalog.available()
    if as_json:
        show_json([_facts(one) for one in found])
    else:
        rows = [(one.name, "yes" if one.is_default else "no", one.description) for one in found]
        show_table(["NAME", "DEFAULT", "DESCRIPTION"], rows)


@rte.command(name="show")
@click.argument("name")
@json_option
@click.pass_obj
def show_(context: Context, name: str, as_json: bool) -> None:
    """Show one's file, parameters and script."""
    with _catalog(context) as catalog:
        one = catalog.get(catalog.resolve([Runtime(name)])[0].name)
    if as_json:
        show_json(_facts(one) | {"script": one.text})
        return
    show(f"{one.name}{' (default)' * one.is_default}, from {one.path}\n")
    if one.parameters:
        rows = [
            (p.name, one.values.get(p.name, "-"), p.default, p.allowed, p.description) for p in one.parameters
        ]
        show_table(["PARAMETER", "VALUE", "DEFAULT", "ALLOWED", "DESCRIPTION"], rows)
        show("")
    show(one.text.rstrip())


@rte.command(name="test")
@click.argument("name")
@click.argument("options", nargs=-1)
@click.option("--account", help="The account to run as. By default yours, or for root nobody.")
@json_option
@click.pass_obj
def test(context: Context, name: str, options: tuple[str, ...], account: str | None, as_json: bool) -> None:
    """Run its three stages here on a sample job, and show what they change.

    OPTIONS are those that a job would give it. The site's default runtime environments run too.
    """
    from kuntur.gateway.rte.rehearsal import rehearse

    usual = pwd.getpwuid(os.getuid()).pw_name if os.getuid() else "nobody"
    with _catalog(context) as catalog:
        result = rehearse(catalog.config, Runtime(name, options), account or usual)
    if as_json:
        show_json(asdict(result))
    else:
        for title, lines in (
            ("Ran", result.runtimes),
            ("Stage 0 changed", result.options),
            ("The job's environment changed", result.environment),
            ("Files left after stage 2", result.files),
            ("The scripts printed", result.output.splitlines()),
        ):
            if lines or not result.failure:
                show(f"{title}:" + ("".join(f"\n  {line}" for line in lines) or " nothing"))
    if result.failure:
        raise KunturError(result.failure)
