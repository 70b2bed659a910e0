"""run."""

import contextlib
import signal
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import click

from kuntur.app import lifecycle
from kuntur.app.instance import Instance
from kuntur.app.submission import Submission
from kuntur.app.taking_down import take_down
from kuntur.app.watch import Watch
from kuntur.cli.context import Context
from kuntur.cli.lifecycle import ensure_up
from kuntur.cli.output import StatusLine, json_option, say, show, show_json
from kuntur.condor.events import Stage
from kuntur.core.errors import BadInputError, KunturError
from kuntur.core.units import format_duration, plural
from kuntur.core.waiting import wait_until
from kuntur.frontend.schedds import find_schedds

_PACE = 0.1


@click.command()
@click.argument("submit_file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option(
    "--down", is_flag=True, help="Afterwards, if no other job is left, let the pilots leave and stop."
)
@click.option("--schedd", help="With an existing pool: the schedd to submit to. It must be on this host.")
@json_option
@click.pass_obj
def run(context: Context, submit_file: Path, down: bool, schedd: str | None, as_json: bool) -> None:
    """Submit SUBMIT_FILE, starting the instance if it is down, and wait. Exits 0 only if every job exits 0.

    Ctrl-C removes these jobs, and stops the instance if this command started it and nobody else uses it.
    """
    done = run_to_the_end(
        context, submit_file, schedd, down=down, summarise=partial(_summarise, as_json=as_json)
    )
    sys.exit(0 if done.log.counts[Stage.DONE] == done.total else 1)


def run_to_the_end(
    context: Context,
    submit_file: Path,
    schedd: str | None,
    *,
    down: bool = False,
    summarise: Callable[[Submission, float], None] = lambda *_: None,
) -> Submission:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    context.config.require_frontend()
    if context.config.is_shared:
        raise BadInputError(
            "root runs no jobs in a pool with pool.users; its users submit with condor_submit"
        )
    started, submission = False, None
    line = StatusLine()
    try:
        instance, started = ensure_up(context)
        submission = Submission(instance, schedd)
        if warnings := submission.submit(submit_file):
            say(warnings)
        began = time.monotonic()
        say(f"Submitted {plural(submission.total, 'job')}.")
        watch = Watch(submission, line.interject)
        while watch.step():
            line.update(_progress(submission, watch))
            time.sleep(_PACE)
        line.finish(_progress(submission, watch))
        summarise(submission, time.monotonic() - began)
        if down:
            _wind_down(instance, submission, watch, line)
        elif started:
            say("Kuntur stays up for more jobs; `kuntur down` stops it.")
    except (KeyboardInterrupt, KunturError) as error:
        line.finish()
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        if submission and submission.total and isinstance(error, KunturError):
            raise
        if submission and isinstance(error, KeyboardInterrupt):
            say("Interrupted: removing this run's jobs.")
            submission.remove()
        if started:
            _stop_if_unused(instance, submission)
        raise
    finally:
        if submission:
            submission.close()
    return submission


def _progress(submission: Submission, watch: Watch) -> str:
    counts = submission.log.counts
    waiting = submission.total - counts.total() + counts[Stage.IDLE]
    parts = [
        f"{counts[Stage.DONE]}/{submission.total} done",
        f"{counts[Stage.RUNNING]} running",
        f"{waiting} waiting",
    ]
    parts += [f"{counts[stage]} {stage}" for stage in (Stage.HELD, Stage.FAILED) if counts[stage]]
    return f"Jobs: {', '.join(parts)}. {_pilots(watch)}"


def _pilots(watch: Watch) -> str:
    return "Pilots: {1} running, {0} queued.".format(*watch.pilots())


def _summarise(submission: Submission, seconds: float, as_json: bool) -> None:
    counts, total = submission.log.counts, submission.total
    left = total - counts[Stage.DONE] - counts[Stage.FAILED]
    if as_json:
        jobs = [{"id": job, "state": stage} for job, stage in submission.log.stages.items()]
        show_json(
            {
                "total": total,
                "done": counts[Stage.DONE],
                "failed": counts[Stage.FAILED],
                "left": left,
                "jobs": jobs,
            }
        )
    else:
        show(f"{counts[Stage.DONE]:,} of {plural(total, 'job')} succeeded, in {format_duration(seconds)}.")
    if stuck := [*submission.log.jobs(Stage.HELD), *submission.log.jobs(Stage.IDLE)]:
        clusters = " ".join(dict.fromkeys(job.partition(".")[0] for job in stuck))
        say(f"{plural(len(stuck), 'job')} still in the queue. To remove: kuntur exec -- condor_rm {clusters}")


def _in_use(instance: Instance, but: Submission | None) -> bool:
    if not instance.config.has_builtin_pool:
        return False
    others = f"({but.constraint}) =!= true" if but else "true"
    schedds = find_schedds(instance.config.require_frontend(), instance.frontend_premises)
    return any(each.totals(f"(JobStatus == 1 || JobStatus == 2) && {others}").total() for each in schedds)


def _stop_if_unused(instance: Instance, submission: Submission | None) -> None:
    with lifecycle.exclusively(instance.layout):
        with contextlib.suppress(KunturError):
            if _in_use(instance, but=submission):
                say("Kuntur stays up: its queue holds other jobs.")
                return
        take_down(instance.layout)
    say("Kuntur is down.")


def _wind_down(instance: Instance, submission: Submission, watch: Watch, line: StatusLine) -> None:
    def emptied() -> bool:
        line.update(_pilots(watch))
        return not any(watch.pilots())

    if not _in_use(instance, but=submission):
        idle_timeout = instance.config.require_frontend().pilot_idle_timeout
        say(f"Pilots leave after {format_duration(idle_timeout)} without a job.")
        wait_until(emptied, idle_timeout + 30)
        line.finish(_pilots(watch))
    _stop_if_unused(instance, submission)
