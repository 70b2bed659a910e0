"""deploy: each host's configuration and systemd units, from one description of the site."""

import socket
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

from kuntur.app.changes import Change
from kuntur.cli.output import agreed, json_option, say, show, show_json
from kuntur.core.errors import BadInputError, KunturError
from kuntur.core.units import plural
from kuntur.ops.deployment import Deployment
from kuntur.ops.site import Site

_Folder = click.Path(file_okay=False, path_type=Path)
_site_argument = click.argument("site", type=click.Path(dir_okay=False, path_type=Path))
_yes_option = click.option("-y", "--yes", is_flag=True, help="Do not ask.")


def _one_host(command: Callable[..., Any]) -> Callable[..., Any]:
    host = click.option(
        "--host", default=socket.getfqdn, help="Which of the site's hosts this is. Default: by its name."
    )
    root = click.option(
        "--root", default="/", type=_Folder, help="A folder that stands for /, as for an image."
    )
    return _site_argument(host(root(json_option(command))))


@click.group()
def deploy() -> None:
    """Make each host's kuntur.toml and systemd units from SITE, one description of them all."""


@deploy.command()
@_one_host
@click.option("--exit-code", is_flag=True, help="Exit with 1 if anything would change.")
def diff(site: Path, host: str, root: Path, as_json: bool, exit_code: bool) -> None:
    """Show what `apply` would write on this host, and write nothing."""
    described = Site(site)
    changes = Deployment(described, described.named(host), root.absolute()).changes
    _show(changes, as_json)
    sys.exit(exit_code and bool(changes))


@deploy.command()
@_one_host
@_yes_option
@click.option("--start", is_flag=True, help="Then have systemd enable and start it, or reload it if it runs.")
def apply(site: Path, host: str, root: Path, as_json: bool, yes: bool, start: bool) -> None:
    """Show the diff for this host, ask, and write the files."""
    if start and root.resolve() != Path("/"):
        raise BadInputError("--start is for this host's systemd, which does not read the files under --root")
    described = Site(site)
    _write([Deployment(described, described.named(host), root.absolute())], as_json, yes, start=start)


@deploy.command()
@_site_argument
@click.argument("folder", type=_Folder)
@_yes_option
@json_option
def render(site: Path, folder: Path, yes: bool, as_json: bool) -> None:
    """Check every host, show the diff, ask, and write each one's files under FOLDER/HOST."""
    described = Site(site)
    _write([Deployment(described, host, folder.absolute() / host) for host in described.hosts], as_json, yes)


def _write(deployments: Sequence[Deployment], as_json: bool, yes: bool, *, start: bool = False) -> None:
    changes = [change for each in deployments for change in each.changes]
    files = _show(changes, as_json)
    if changes and not (yes or agreed("Write these files?")):
        raise KunturError("nothing was written; --yes writes without asking")
    for each in deployments:
        each.apply(start=start)
    if changes:
        say(f"Changed {plural(files, 'file')}.")


def _show(changes: Sequence[Change], as_json: bool) -> int:
    files = [change for change in changes if any(change.texts)]
    if as_json:
        show_json(
            {"changes": [{"path": c.path, "action": c.action, "diff": "\n".join(c.diff())} for c in files]}
        )
    elif files:
        show("\n".join(line for change in files for line in change.diff()))
    else:
        say("The files are up to date.")
    return len(files)
