"""plan and why."""

import time
from dataclasses import asdict
from pathlib import Path

import click

from kuntur.cli.context import Context
from kuntur.cli.output import json_option, say, show, show_json, show_table
from kuntur.condor.adfiles import read_ads
from kuntur.core.units import plural
from kuntur.frontend import planner
from kuntur.frontend.config import FrontendConfig
from kuntur.frontend.matching import read_jobs
from kuntur.frontend.model import Snapshot
from kuntur.frontend.slots import to_slots, with_pilots_of

_dump = click.Path(exists=True, dir_okay=False, path_type=Path)
_MOST_ROWS = 15


@click.command()
@click.option("--jobs", type=_dump, help="condor_q output, -long or -json. With it no daemon is needed.")
@click.option("--slots", type=_dump, help="condor_status output, -long or -json.")
@json_option
@click.pass_obj
def plan(context: Context, jobs: Path | None, slots: Path | None, as_json: bool) -> None:
    """Show which pilots would be asked for, and why. Changes nothing.

    WANTED is the further pilots needed to start all waiting jobs at once; PRESSURE is how many to keep queued now.
    """
    config = context.config.frontend or FrontendConfig()
    warnings: list[str] = []
    if jobs:
        now = time.time()
        entries = context.config.factory.entries if context.config.factory else {}
        offers = [entry.offer(name, now) for name, entry in entries.items()]
        snapshot = Snapshot(now, offers, read_jobs(jobs, config))
    else:
        from kuntur.app.inquiry import Inquiry

        inquiry = Inquiry(context.require_running())
        config, snapshot = inquiry.config, inquiry.snapshot()
        warnings = [*snapshot.unknown, *inquiry.full_schedds()]
    if slots:
        snapshot = with_pilots_of(snapshot, to_slots(read_ads(slots), config))
    decided = planner.plan(snapshot, config)
    if as_json:
        entries_, unmatched = map(vars, decided.entries), map(vars, decided.unmatched)
        show_json({"entries": list(entries_), "unmatched": list(unmatched), "warnings": warnings})
        return
    for problem in warnings:
        say(f"warning: {problem}")
    show_table(
        ["ENTRY", "WANTED", "PRESSURE", "REASON"],
        [(e.name, e.wanted, e.pressure, e.reason) for e in decided.entries],
    )
    if decided.unmatched:
        show(f"\nNo entry can run {plural(sum(u.jobs for u in decided.unmatched), 'job')}:")
        show_table(["JOBS", "SUCH AS", "REASON"], [(u.jobs, u.example, u.reason) for u in decided.unmatched])


@click.command()
@click.argument("job")
@click.option("--schedd", help="With an existing pool: the job's schedd. Default: look in all.")
@json_option
@click.pass_obj
def why(context: Context, job: str, schedd: str | None, as_json: bool) -> None:
    """Say why JOB, such as 12.0, waits. For a cluster, such as 12, take the job that most needs explaining."""
    from kuntur.app.inquiry import Inquiry

    answer = Inquiry(context.require_running()).why(job, schedd)
    if as_json:
        show_json(asdict(answer))
        return
    show(f"Job {answer.job} is {answer.state}: {answer.reason}")
    if len(answer.entries) > 1:
        entries = sorted(answer.entries, key=lambda entry: entry.can_run is False)
        words = {True: "yes", False: "no", None: "maybe"}
        show("")
        show_table(
            ["ENTRY", "CAN RUN IT", ""], [(e.name, words[e.can_run], e.reason) for e in entries[:_MOST_ROWS]]
        )
        if len(entries) > _MOST_ROWS:
            show(f"and {len(entries) - _MOST_ROWS} more; --json lists them all")
