"""backup and restore."""

import time
from pathlib import Path

import click

from kuntur.cli.context import Context
from kuntur.cli.output import say
from kuntur.core.units import format_size, plural
from kuntur.ops import backup as backups

_DAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")


@click.command()
@click.argument("target", type=click.Path(path_type=Path))
@click.option("--weekly", is_flag=True, help="TARGET is a folder, with a file for each day of the week.")
@click.pass_obj
def backup(context: Context, target: Path, weekly: bool) -> None:
    """Write the instance's state, its keys and its configuration to TARGET, a .tar.gz. It may be running."""
    if weekly:
        target.mkdir(0o700, parents=True, exist_ok=True)
        target /= f"kuntur-{_DAYS[time.localtime().tm_wday]}.tar.gz"
    elif target.is_dir():
        target /= time.strftime("kuntur-%Y%m%d-%H%M%S.tar.gz")
    count = backups.back_up(context.layout, target, say)
    size = format_size(max(target.stat().st_size / 1024**2, 1))
    say(f"Wrote {target}: {plural(count, 'file')}, {size}. It holds the instance's keys, so keep it private.")


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.pass_obj
def restore(context: Context, file: Path) -> None:
    """Make the instance from a backup. Its folder must be new or empty."""
    root = context.layout.root
    was = backups.restore(file, context.layout)
    say(f"Restored into {root}.")
    if was != root:
        say(f"It was in {was}. Spooled jobs and a gateway's unfinished ones name that folder, and need it.")
    for copy in sorted(path for path in (root / backups.COPIES).rglob("*") if path.is_file()):
        place = "/" / copy.relative_to(root / backups.COPIES)
        try:
            trouble = "differs" * (place.read_bytes() != copy.read_bytes())
        except OSError as error:
            trouble = "is missing" if isinstance(error, FileNotFoundError) else "cannot be read"
        if trouble:
            say(f"{place} {trouble}; the backup's is {copy}")
    say("If the instance that it came from still runs, stop that first. Then: kuntur up")
