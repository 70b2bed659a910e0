"""status."""

import contextlib
import functools
import io
import json
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict

import click

from kuntur.app.status import Status, status_of
from kuntur.cli.context import Context
from kuntur.cli.output import json_option, show, show_json, show_table
from kuntur.core.units import plural


@click.command()
@click.option("-w", "--watch", is_flag=True, help="Keep it on the screen, up to date, until Ctrl-C.")
@click.option("-n", "--interval", default=2.0, type=click.FloatRange(0.1), show_default=True, help="Seconds.")
@json_option
@click.pass_obj
def status(context: Context, watch: bool, interval: float, as_json: bool) -> None:
    """Show the services, the jobs, each entry's pilots, and how the last pilots ended."""
    if not watch:
        found = status_of(context.layout)
        show_json(asdict(found)) if as_json else _show(found)
        return
    with contextlib.suppress(KeyboardInterrupt), _screen(is_live=sys.stdout.isatty() and not as_json) as draw:
        while True:
            found = status_of(context.layout)
            found.entries.sort(key=lambda entry: (not entry.failing, -entry.running, -entry.queued))
            with contextlib.redirect_stdout(text := io.StringIO()):
                click.echo(json.dumps(asdict(found))) if as_json else _show(found)
            draw(text.getvalue())
            time.sleep(interval)


@contextlib.contextmanager
def _screen(*, is_live: bool) -> Iterator[Callable[[str], None]]:
    """On a terminal, as much as fits. Elsewhere, each state that differs from the last."""
    if not is_live:
        yield functools.lru_cache(1)(lambda text: click.echo(text, nl=False))
        return
    from rich.live import Live
    from rich.text import Text

    def styled(text: str) -> Text:
        page = Text(f"{time.strftime('%H:%M:%S')}  {text}", no_wrap=True, overflow="ellipsis")
        page.highlight_regex(r"(?m)^Problem: .*", "red")
        page.highlight_regex(r"(?m)^(ENTRY|LAST PILOTS) .*", "bold")
        return page

    with Live(screen=True, auto_refresh=False, redirect_stdout=False) as live:
        yield lambda text: live.update(styled(text), refresh=True)


def _show(found: Status) -> None:
    show(f"Kuntur is {'up' if found.running else 'down'}, in {found.folder}")
    for problem in found.problems:
        show(f"Problem: {problem}")
    if found.services:
        show("Services: " + ", ".join(f"{service.name} (pid {service.pid})" for service in found.services))
    if found.standing_by:
        show("The frontend stands by: another one of its VO is at work.")
    if found.jobs:
        show("Jobs: " + ", ".join(f"{count:,} {state}" for state, count in found.jobs.items()))
    if gateway := found.gateway:
        show("Gateway: " + "; ".join(f"{door} door {address}" for door, address in gateway.doors.items()))
        if gateway.jobs is not None:
            counts = ", ".join(f"{count:,} {state}" for state, count in gateway.jobs.items())
            show(f"Its unfinished jobs: {counts or 'none'}")
        if gateway.draining:
            show(f"It is draining for {gateway.draining}")
    if found.entries:
        show("")
        rows = [
            (
                e.name,
                e.kind,
                e.queued,
                e.running,
                ", ".join(f"{n:,} {kind}" for kind, n in e.failures.items() if n),
                e.note,
            )
            for e in found.entries
        ]
        show_table(["ENTRY", "KIND", "QUEUED", "RUNNING", "FAILURES" * any(row[4] for row in rows), ""], rows)
    if found.last_pilots:
        show("")
        ends = [(p.id, p.entry, p.outcome, plural(p.jobs, "job"), p.reason) for p in found.last_pilots]
        show_table(["LAST PILOTS", "ENTRY", "OUTCOME", "RAN", ""], ends)
