"""accounting aside, mend and rescore: correcting the ledger."""

import sys
from typing import Any

import click

from kuntur.cli.accounting_options import books_of, period_of, period_options, writing
from kuntur.cli.context import Context
from kuntur.cli.output import json_option, say, show, show_json, show_table
from kuntur.core.errors import BadInputError


@click.command()
@click.argument("ids", nargs=-1)
@json_option
@click.pass_obj
def aside(context: Context, ids: tuple[str, ...], as_json: bool) -> None:
    """List the records that are set aside; with IDS, show them whole."""
    from kuntur.accounting.intake import set_aside

    records = set_aside(books_of(context).ledger, ids)
    if as_json:
        show_json([each._asdict() for each in records])
    elif ids:
        for each in records:
            show(f"# {each.id}, from {each.origin}: {each.reason}\n{each.text}")
    else:
        show_table(["ID", "SOURCE", "JOB", "REASON"], [each[:4] for each in records])


@click.command()
@click.argument("ids", nargs=-1)
@click.option("--all", "everything", is_flag=True, help="Every record that is set aside.")
@click.option("--reason", metavar="TEXT", help="Those whose reason holds this text.")
@click.option("--set", "settings", multiple=True, metavar="NAME=VALUE", help="Give a field this value first.")
@click.option("--edit", is_flag=True, help="Open each in your editor first.")
@click.option("--drop", is_flag=True, help="They are not to count.")
@click.pass_obj
def mend(
    context: Context,
    ids: tuple[str, ...],
    everything: bool,
    reason: str | None,
    settings: tuple[str, ...],
    edit: bool,
    drop: bool,
) -> None:
    """Correct records that are set aside, and take them in."""
    from kuntur.accounting.intake import Intake, set_aside, with_values

    if not (ids or everything or reason):
        raise BadInputError(
            "name the records, or give --reason or --all; `kuntur accounting aside` lists them"
        )
    books, done, left = books_of(context), 0, 0
    intake = Intake(books.ledger)
    with writing(books), books.ledger.transaction():
        for kept in (each for each in set_aside(books.ledger, ids) if (reason or "") in each.reason):
            text = with_values(kept.text, settings)
            if drop:
                intake.drop(kept)
            elif wrong := intake.mend(books.formats, kept, (edit and click.edit(text)) or text):
                say(f"{kept.id}: {wrong[0].reason}")
                left += 1
                continue
            done += 1
    show(f"{'Dropped' if drop else 'Mended'} {done:,}; {left:,} still set aside.")
    sys.exit(int(bool(left)))


@click.command()
@period_options
@click.option("--all", "everything", is_flag=True, help="The whole ledger.")
@click.pass_obj
def rescore(context: Context, /, everything: bool, **when: Any) -> None:
    """Apply the configuration's benchmark and table of nodes to past jobs."""
    from kuntur.core.units import plural

    if not (everything or any(when.values())):
        raise BadInputError("say how far back the correction goes: --month, --from or --all")
    period = period_of(**when)
    with writing(books := books_of(context)):
        count = books.ledger.rescore(period)
    show(
        f"Changed the strength of {plural(count, 'job')}.{' The next publish sends them again.' * bool(count)}"
    )
