"""import arc, import htcondor-ce and import glideinwms."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from kuntur.cli.output import say
from kuntur.core.errors import BadInputError

if TYPE_CHECKING:
    from kuntur.importers.draft import Draft

_files = click.argument("files", metavar="FILE...", nargs=-1, required=True, type=click.Path(path_type=Path))
_bans = click.option(
    "--bans", type=click.Path(dir_okay=False, path_type=Path), help="Write the site's bans to this new file."
)


@click.group("import")
def importing() -> None:
    """Print another tool's configuration as kuntur.toml, and report what is not carried over."""


@importing.command()
@_files
@_bans
def arc(files: tuple[Path, ...], bans: Path | None) -> None:
    """From arc.conf, of ARC 6 or 7."""
    from kuntur.importers.arc import import_arc

    _deliver(import_arc(files), bans)


@importing.command("htcondor-ce")
@_files
@_bans
def htcondor_ce(files: tuple[Path, ...], bans: Path | None) -> None:
    """From HTCondor-CE's configuration and map files, or folders of them, in the order given."""
    from kuntur.importers.htcondor_ce import import_htcondor_ce

    _deliver(import_htcondor_ce(files), bans)


@importing.command()
@_files
def glideinwms(files: tuple[Path, ...]) -> None:
    """From the XML of a factory, a frontend or both: whole files, fragments, downtime files, or folders of them."""
    from kuntur.importers.glideinwms.importer import import_glideinwms

    result = import_glideinwms(files)
    click.echo(result.toml, nl=False)
    for note in result.notes:
        say(note)


def _deliver(draft: "Draft", bans: Path | None) -> None:
    ban_file = bans.absolute() if bans else Path("imported.bans")
    toml = draft.toml(ban_file)
    listing = "".join('"{}"\n'.format(pattern.replace('"', '\\"')) for pattern in draft.bans)
    if listing and bans:
        try:
            with bans.open("x", encoding="utf-8") as stream:
                stream.write(listing)
        except OSError as error:
            raise BadInputError(f"{bans}: {error.strerror}") from None
    click.echo(toml, nl=False)
    for note in draft.notes():
        say(note)
    if listing and not bans:
        say(f"Nobody is admitted until {ban_file}, beside the new file, holds these bans (or use --bans):")
        say(listing.rstrip())
