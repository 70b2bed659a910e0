"""What the accounting commands share."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

import click

from kuntur.cli.context import Context
from kuntur.cli.output import say
from kuntur.core.errors import BadInputError

if TYPE_CHECKING:
    from kuntur.accounting.period import Period
    from kuntur.app.accounting_books import Books


def books_of(context: Context) -> "Books":
    from kuntur.app.accounting_books import Books

    return Books(context.config, context.layout)


def writing(books: "Books") -> AbstractContextManager[None]:
    return books.writing(
        lambda: say("Waiting for the service, or another command, to finish with the ledger.")
    )


def period_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in (
        click.option("--to", "last", metavar="WHEN", help="The last month, or day, in UTC."),
        click.option(
            "--from", "first", metavar="WHEN", help="The first month (2026-03) or day (2026-03-15)."
        ),
        click.option("--month", metavar="MONTH", help="That month alone."),
    ):
        command = option(command)
    return command


def period_of(month: str | None, first: str | None, last: str | None) -> "Period":
    from kuntur.accounting.period import Period

    if month and (first or last):
        raise BadInputError("give --month, or --from and --to, but not both")
    return Period.between(month or first, month or last)
