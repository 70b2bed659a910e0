"""catalog: a gateway's own description, and the tokens by which sites get in."""

from pathlib import Path

import click
import tomlkit

from kuntur.app.catalog_role import identity, own_address, token_for
from kuntur.catalog.proposal import plain_name
from kuntur.cli.context import Context
from kuntur.cli.lifecycle import ensure_up, revoke_and_restart
from kuntur.cli.output import say, show
from kuntur.core.errors import BadInputError
from kuntur.core.files import private_folder, write_atomically
from kuntur.core.spelling import unknown
from kuntur.gateway.hotline import ask_at

_PROVIDER = """\
#!/usr/bin/python3
# Prints a Kuntur gateway's GLUE2 for a BDII. Any account can run it.
import json, os, socket, sys

try:
    os.chdir({folder!a})
    with socket.socket(socket.AF_UNIX) as line:
        line.settimeout(30)
        line.connect({name!a})
        line.sendall(b'"ldif"')
        line.shutdown(socket.SHUT_WR)
        sys.stdout.write(json.load(line.makefile("rb")))
except (OSError, ValueError) as error:
    sys.exit("the gateway does not answer: %s" % error)"""


def _socket(context: Context) -> Path:
    context.config.require_gateway()
    return context.last_instance().gateway_premises.description_socket


@click.command()
@click.option("--json", "form", flag_value="json", default=True, help="As JSON. This is the default.")
@click.option("--ldif", "form", flag_value="ldif", help="As GLUE2 for a BDII.")
@click.option("--xml", "form", flag_value="xml", help="As GLUE2 for ARC's clients.")
@click.option("--ad", "form", flag_value="ad", help="As the ad for a catalog.")
@click.pass_obj
def describe(context: Context, form: str) -> None:
    """Print what this host's gateway offers."""
    show(ask_at(_socket(context), form).removesuffix("\n"))


@click.command()
@click.pass_obj
def provider(context: Context) -> None:
    """Print a script for a BDII's folder of providers."""
    path = _socket(context)
    show(_PROVIDER.format(folder=str(path.parent), name=path.name))


def _invitations(context: Context) -> Path:
    """An empty file for each name."""
    return context.layout.secrets / "invited"


def _check(context: Context, name: str) -> None:
    if not (context.config.catalog and context.config.catalog.is_central):
        raise BadInputError("this host keeps no catalog; for that, add [catalog] without `collector`")
    if not name or name != plain_name(name):
        raise BadInputError(f'"{name}" is not a valid name: use up to 100 letters, digits, "_", "-" and "."')


@click.command()
@click.argument("name")
@click.option("--reader", is_flag=True, help="NAME only reads the catalog, as a factory does.")
@click.option("-o", "--output", type=click.Path(dir_okay=False, path_type=Path), help="Default: NAME.token.")
@click.pass_obj
def invite(context: Context, name: str, reader: bool, output: Path | None) -> None:
    """Write a token with which one gateway is listed as NAME, and print the lines for its kuntur.toml.

    The gateway's host name makes a good NAME.
    """
    _check(context, name)
    instance, file = ensure_up(context)[0], output or Path(f"{name}.token")
    (private_folder(_invitations(context)) / name).touch()
    write_atomically(file.absolute(), token_for(instance, name, reader=reader) + "\n")
    if not instance.config.network:
        say("warning: without [network], only this host can reach the catalog")
    say(f"Wrote {file}. It is a secret; give it to {name}'s admin, with these lines:")
    lines = {"collector": own_address(instance, public=True), "token_file": file.name}
    show(tomlkit.dumps({"catalog": lines}).rstrip())


@click.command()
@click.argument("name")
@click.pass_obj
def revoke(context: Context, name: str) -> None:
    """Make all of NAME's tokens void, and drop its ad. The instance restarts, and the others report again."""
    _check(context, name)
    invited = [file.name for file in _invitations(context).glob("*")]
    if name not in invited:  # or a slip of the finger would pass for a revocation
        raise BadInputError(unknown("site or reader", name, invited))
    revoke_and_restart(context, identity(context.last_instance(), name))
    say(f"The tokens of {name} are void. `kuntur catalog invite {name}` makes a new one.")
