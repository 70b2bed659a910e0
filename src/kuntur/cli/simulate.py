"""kuntur simulate."""

import time
from dataclasses import asdict, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import click

from kuntur.cli.context import Context
from kuntur.cli.output import json_option, progress_bar, say, show, show_json, show_table
from kuntur.core.errors import BadInputError
from kuntur.core.spelling import unknown
from kuntur.core.units import format_duration, parse_duration, plural
from kuntur.frontend.config import FrontendConfig
from kuntur.simulate import engine
from kuntur.simulate.history import read_history
from kuntur.simulate.pilots import UNUSED
from kuntur.simulate.scenario import Outage, Scenario, Site
from kuntur.simulate.workloads import WORKLOADS, generate

_PICTURES = (".png", ".svg", ".pdf")


@click.command(
    "simulate", epilog="\b\n" + "\n".join(f"{name:9}{make.__doc__}" for name, make in WORKLOADS.items())
)
@click.argument("workload", default="burst")
@click.option("--seed", default=1, show_default=True, help="Chooses the jobs, the sites and their luck.")
@click.option("--my-entries", is_flag=True, help="Use the configuration's entries. A history always does.")
@click.option("--queue-wait", type=parse_duration, metavar="TIME", help="Every site's usual wait.")
@click.option("--startup", type=parse_duration, metavar="TIME", help="From a pilot's start until it joins.")
@click.option("--capacity", type=click.IntRange(0), help="The pilots that each site runs at once.")
@click.option("--preemptions", type=click.FloatRange(0, 3600), help="For each pilot and hour.")
@click.option("--failing", type=click.FloatRange(0, 1), help="The fraction of pilots that fail.")
@click.option(
    "--outage",
    "outages",
    type=(str, parse_duration, parse_duration),
    metavar="ENTRY FROM UNTIL",
    multiple=True,
    help="A site crashes, unannounced.",
)
@click.option("--idle-timeout", type=parse_duration, metavar="TIME", help="In place of the frontend's.")
@click.option("--cycle", type=parse_duration, metavar="TIME", help="Between negotiations, and between plans.")
@click.option(
    "--plot", type=click.Path(dir_okay=False, path_type=Path), help="Draw it to a .png, .svg or .pdf."
)
@json_option
@click.pass_obj
def simulate(
    context: Context,
    /,
    workload: str,
    seed: int,
    my_entries: bool,
    outages: tuple[tuple[str, int, int], ...],
    idle_timeout: int | None,
    cycle: int | None,
    plot: Path | None,
    as_json: bool,
    **behaviour: Any,
) -> None:
    """Replay WORKLOAD through the planner against modelled sites, and report wait and waste.

    WORKLOAD is a file of `condor_history -long` or `-json` output, or one of the names below.
    """
    if plot and plot.suffix.lower() not in _PICTURES:
        raise BadInputError(f"--plot {plot}: the name must end in {', '.join(_PICTURES)}")
    if plot and not find_spec("matplotlib"):
        raise BadInputError("--plot needs matplotlib: install kuntur[plot]")
    if 0 in (idle_timeout, cycle):
        raise BadInputError("--idle-timeout and --cycle must be at least 1s")
    scenario = _with_behaviour(_scenario(context, workload, seed, my_entries), behaviour, outages)
    config = scenario.config.model_copy(update={"idle_timeout": idle_timeout or scenario.config.idle_timeout})
    scenario = replace(scenario, config=config, cycle=cycle or scenario.cycle)
    with progress_bar() as report:
        outcome = engine.simulate(scenario, progress=lambda share: report("Simulating", share))
    if as_json:
        show_json(asdict(outcome.summary))
    else:
        _report(outcome.summary, len(scenario.sites))
    if plot:
        from kuntur.simulate.plot import draw

        draw(outcome, plot)
        say(f"Drew {plot}")


def _scenario(context: Context, workload: str, seed: int, my_entries: bool) -> Scenario:
    if workload in WORKLOADS and not my_entries:
        return generate(workload, seed)
    if workload not in WORKLOADS and not Path(workload).is_file():
        raise BadInputError(f"there is no file {workload}, and {unknown('workload', workload, WORKLOADS)}")
    config, factory = context.config.frontend or FrontendConfig(), context.config.factory
    if not factory or not factory.entries:
        raise BadInputError("the configuration has no entries to simulate; add one under [factory.entries]")
    sites = []
    for name, entry in factory.entries.items():
        offer = replace(entry.offer(name, time.time()), down="")
        site = Site(offer, offer.max_pilots)
        sites.append(site if entry.kind == "local" else replace(site, queue_wait=300, startup=120))
    # The built-in negotiator runs every second or two, and the idle timeout has to outlast a cycle.
    cycle = min(max(config.pilot_idle_timeout // 15, 1), 30)
    if workload in WORKLOADS:
        return replace(generate(workload, seed), sites=sites, config=config, cycle=cycle)
    ads, jobs = read_history(Path(workload), config)
    return Scenario(Path(workload).name, ads, jobs, sites, config, cycle, seed)


def _with_behaviour(
    scenario: Scenario, behaviour: dict[str, Any], outages: tuple[tuple[str, int, int], ...]
) -> Scenario:
    given = {key: value for key, value in behaviour.items() if value is not None}
    sites = {site.offer.name: replace(site, **given) for site in scenario.sites}
    for name, start, end in outages:
        if name not in sites:
            raise BadInputError(f"--outage: {unknown('entry', name, sites)}")
        if end <= start:
            raise BadInputError(f"--outage {name}: UNTIL must come after FROM")
        sites[name] = replace(sites[name], outages=(*sites[name].outages, Outage("crash", start, end)))
    return replace(scenario, sites=list(sites.values()))


def _report(summary: engine.Summary, sites: int) -> None:
    show(
        f"{summary.workload}: {summary.finished:,} of {plural(summary.jobs, 'job')} finished in "
        f"{format_duration(summary.seconds)} at {plural(sites, 'site')}, "
        f"on up to {plural(summary.peak_cores, 'core')}"
    )
    if summary.unrunnable:
        show(f"Left out: {plural(summary.unrunnable, 'job')} that match no entry or outlast its pilots")
    show(
        "Wait:   " + ", ".join(f"{key} {format_duration(wait)}" for key, wait in summary.wait_seconds.items())
    )
    show("Pilots: " + ", ".join(f"{count:,} {how}" for how, count in summary.pilots.items()) + "\n")
    rows = [
        ("running jobs that finished", summary.core_hours["used"]),
        ("running jobs that were cut short", summary.core_hours["lost"]),
        *((f"unused: {text}", summary.unused_core_hours[kind]) for kind, text in UNUSED.items()),
    ]
    whole = sum(hours for _, hours in rows) or 1
    show_table(
        ["CORE-HOURS", "SHARE", "SPENT"],
        [(f"{hours:10,.2f}", f"{hours / whole:5.0%}", what) for what, hours in rows],
    )
