"""vm."""

import sys
from dataclasses import asdict
from pathlib import Path

import click

from kuntur.cli.context import Context
from kuntur.cli.output import json_option, printable, show_json, show_table
from kuntur.cli.run import run_to_the_end
from kuntur.core.errors import BadInputError
from kuntur.core.units import parse_duration, parse_size
from kuntur.tasks.vm.matrix import Machine, Matrix, Outcome

_Existing = click.Path(exists=True, path_type=Path)


@click.group()
def vm() -> None:
    """Run a script in virtual machines. Each is an HTCondor job that starts QEMU."""


@vm.command("run")
@click.argument("script", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.argument("arguments", nargs=-1)
@click.option(
    "-i", "--image", "images", multiple=True, required=True, type=_Existing, help="Repeat it for a matrix."
)
@click.option(
    "-f", "--file", "files", multiple=True, type=_Existing, help="A file or folder to put beside the script."
)
@click.option(
    "-o",
    "--output",
    default="vm-results",
    type=click.Path(file_okay=False, path_type=Path),
    show_default=True,
)
@click.option("--cpus", default=1, type=click.IntRange(1, 255), show_default=True)
@click.option("--memory", default="1GB", type=parse_size, metavar="SIZE", show_default=True)
@click.option(
    "--disk",
    default="2GB",
    type=parse_size,
    metavar="SIZE",
    show_default=True,
    help="Room for what it writes.",
)
@click.option(
    "--timeout", default="15m", type=parse_duration, metavar="TIME", show_default=True, help="Boot included."
)
@click.option("--no-network", is_flag=True, help="Otherwise it reaches what its node reaches.")
@click.option("--no-kvm", is_flag=True, help="Emulate the processor even where there is KVM.")
@click.option(
    "-a", "--append", "lines", multiple=True, metavar="LINE", help="A further line for the submit file."
)
@click.option("--schedd", help="With an existing pool: the schedd to submit to. It must be on this host.")
@json_option
@click.pass_obj
def run(
    context: Context,
    script: Path,
    arguments: tuple[str, ...],
    images: tuple[Path, ...],
    files: tuple[Path, ...],
    output: Path,
    cpus: int,
    memory: int,
    disk: int,
    timeout: int,
    no_network: bool,
    no_kvm: bool,
    lines: tuple[str, ...],
    schedd: str | None,
    as_json: bool,
) -> None:
    """Boot each image, run SCRIPT in it as root, and bring back its output and what it left in $RESULTS.

    With one image, this prints the script's output and exits with its status. With several, it prints a table, and
    exits with 0 only if the script did in all.
    """
    with script.open("rb") as text:
        if text.readline().endswith(b"\r\n"):
            raise BadInputError(f"{script} has Windows line ends, which a shell cannot read; save it with LF")
    matrix = Matrix(output, images)
    machine = Machine(cpus, memory, disk, timeout, network=not no_network, kvm=not no_kvm)
    submit_file = matrix.prepare([script.name, *arguments], [script, *files], machine, lines)
    run_to_the_end(context, submit_file, schedd)
    outcomes = [matrix.outcome(name) for name in matrix.images]
    if as_json:
        show_json([asdict(each) for each in outcomes])
    elif len(outcomes) == 1 and outcomes[0].status is not None and not outcomes[0].failure:
        _replay(outcomes[0])
    else:
        rows = [
            (o.image, "-" if o.status is None else o.status, output / o.image, o.failure) for o in outcomes
        ]
        show_table(["IMAGE", "EXIT", "OUTPUT", ""], rows)
    failed = [each.status or 1 for each in outcomes if each.status != 0 or each.failure]
    sys.exit(failed[0] if failed and len(outcomes) == 1 else int(bool(failed)))


def _replay(outcome: Outcome) -> None:
    for name in ("stdout", "stderr"):
        with (outcome.folder / name).open(errors="replace") as lines:
            for line in lines:
                click.echo(printable(line), nl=False, err=name == "stderr")
