"""Which catalog a command reads."""

from contextlib import AbstractContextManager

import click
from pydantic import ValidationError

from kuntur.app.catalog_entries import line_to
from kuntur.catalog.collector import Line
from kuntur.catalog.config import CatalogConfig
from kuntur.cli.context import Context
from kuntur.cli.output import progress_bar
from kuntur.condor.runtime import find_runtime
from kuntur.core.errors import BadInputError

collector_option = click.option(
    "--collector", metavar="HOST[:PORT]", help="A public catalog to read, in place of the configuration's."
)


def line_of(context: Context, collector: str | None = None) -> AbstractContextManager[Line]:
    try:
        catalog = CatalogConfig(collector=collector) if collector else context.config.catalog
    except ValidationError:
        raise BadInputError(f'--collector: "{collector}" must be HOST, or HOST:PORT?sock=catalog') from None
    if not catalog:
        own = " `kuntur catalog describe` shows what this gateway offers." * bool(context.config.gateway)
        raise BadInputError(
            "the configuration names no catalog. Add [catalog] with its `collector`, or alone to keep one "
            f"here, or use --collector.{own}"
        )
    if catalog.is_central:
        instance = context.require_running()
        if not (instance.config.catalog and instance.config.catalog.is_central):
            raise BadInputError("the instance runs without its catalog; start that with `kuntur up`")
        return line_to(catalog, instance, instance.runtime)
    with progress_bar() as progress:
        return line_to(catalog, None, find_runtime(context.config.condor, progress))
