"""accounting: taking in, mending, reporting and publishing what jobs used."""

import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from kuntur.cli.accounting_mending import aside, mend, rescore
from kuntur.cli.accounting_options import books_of, period_of, period_options, writing
from kuntur.cli.context import Context
from kuntur.cli.output import json_option, say, show, show_json
from kuntur.core.errors import BadInputError, KunturError

if TYPE_CHECKING:
    from kuntur.accounting.intake import Intake


@click.group(commands=[aside, mend, rescore])
def accounting() -> None:
    """Take in, report and publish what jobs used. The instance need not run."""


def _show_intake(intake: "Intake", as_json: bool) -> None:
    for text in (*intake.notes, *(f"kuntur: {each}" for each in intake.failures)):
        say(text)
    counts = intake.counts
    if as_json:
        show_json({**counts, "skipped": intake.skipped, "notes": intake.notes, "failures": intake.failures})
    else:
        skipped = "".join(f", {count:,} {why}" for why, count in intake.skipped.items())
        hint = "; see `kuntur accounting aside`" if counts["set_aside"] else "."
        show(
            f"Records: {counts['new']:,} new, {counts['changed']:,} merged, {counts['known']:,} known{skipped}, "
            f"{counts['set_aside']:,} set aside{hint}"
        )
    if intake.exit_status:
        sys.exit(intake.exit_status)


@accounting.command()
@click.argument("paths", nargs=-1, type=click.Path(path_type=Path, readable=False))
@click.option(
    "--timezone", metavar="ZONE", help="Of the times in Slurm's files. Default: accounting.timezone."
)
@json_option
@click.pass_obj
def ingest(context: Context, paths: tuple[Path, ...], timezone: str | None, as_json: bool) -> None:
    """Take in files and folders; with no PATH, every source of the instance.

    They may be HTCondor's history, its per-job files, -long and -json dumps, sacct dumps, or Slurm's job completion
    file. A file's rotations are read with it. Nothing is deleted, and nothing counts twice.
    """
    from kuntur.accounting.config import known_zone

    try:
        zone = timezone and known_zone(timezone)
    except ValueError as error:
        raise BadInputError(str(error)) from None
    with writing(books := books_of(context)):
        _show_intake(books.ingest(paths, zone), as_json)


@accounting.command()
@click.option(
    "--by", multiple=True, metavar="NAMES", help="Of month, vo, user, site, entry, queue. Default: month,vo."
)
@period_options
@click.option("--vo", help="Only this VO.")
@click.option("--user", help="Only this user.")
@click.option("--site", help="Only this site.")
@click.option("--entry", help="Only this entry.")
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")
@json_option
@click.pass_obj
def report(context: Context, /, by: tuple[str, ...], as_csv: bool, as_json: bool, **options: Any) -> None:
    """Show core-hours, normalised work and CPU efficiency, and how pilots spent their time."""
    from kuntur.accounting.report import report
    from kuntur.cli.accounting_report import show_csv, show_report

    if as_csv and as_json:
        raise BadInputError("give --csv or --json, but not both")
    period = period_of(*(options.pop(name) for name in ("month", "first", "last")))
    groups = list(dict.fromkeys(" ".join(by or ["month vo"]).lower().replace(",", " ").split()))
    only = {name: value for name, value in options.items() if value is not None}
    result = report(books_of(context).ledger, groups, period, only)
    (show_json if as_json else show_csv if as_csv else show_report)(result)


@accounting.command()
@period_options
@click.option("--all", "everything", is_flag=True, help="Republish all since publish_from.")
@click.option("--dry-run", is_flag=True, help="Write nothing; say what would be written.")
@click.option("--force", is_flag=True, help="Publish even where the server would count twice.")
@click.option("--send/--no-send", "sends", default=True, help="Whether to run accounting.send afterwards.")
@json_option
@click.pass_obj
def publish(
    context: Context, /, everything: bool, dry_run: bool, force: bool, sends: bool, as_json: bool, **when: Any
) -> None:
    """Write APEL messages for what is new. With a period, republish that too."""
    from kuntur.accounting.publish import Publisher, send
    from kuntur.core.units import plural

    again = period_of(**when) if everything or any(when.values()) else None
    with writing(books := books_of(context)):
        result = Publisher(books.ledger, again).publish(force=force, dry=dry_run)
    for text in (*(f"The server would count twice: {each}." for each in result.counted_twice), *result.notes):
        say(text)
    is_refused = result.counted_twice and not (force or dry_run)
    if as_json:
        show_json(asdict(result))
    elif not is_refused:
        amounts = f"{plural(result.records, 'record')} in {plural(result.messages, 'message')}"
        show(f"{'Would write' if dry_run else 'Wrote'} {amounts} to {books.section.outgoing}.")
    if is_refused:
        raise KunturError("nothing was written. Have APEL's support delete the old records, and use --force")
    if sends and not dry_run:
        send(books.ledger)


@accounting.command()
@click.option(
    "--apel", "checkout", required=True, type=click.Path(path_type=Path), help="A checkout of APEL."
)
@click.option(
    "--python", default=sys.executable, help="A Python that has APEL's dependencies. Default: Kuntur's."
)
@json_option
@click.pass_obj
def verify(context: Context, checkout: Path, python: str, as_json: bool) -> None:
    """Load the queued messages with APEL's own loader."""
    from kuntur.accounting.verify import verify
    from kuntur.core.units import plural

    results = verify(books_of(context).section, checkout, python)
    rejected = [each for each in results if each["problem"]]
    if as_json:
        show_json(results)
    else:
        for each in rejected:
            show(f"{each['file']}: {each['problem']}")
        messages = plural(len(results) - len(rejected), "message")
        records = plural(sum(each["records"] for each in results), "record")
        show(f"APEL's loader took {records} in {messages}, and refused {len(rejected)}.")
    sys.exit(int(bool(rejected)))
