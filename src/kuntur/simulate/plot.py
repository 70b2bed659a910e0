"""A picture of one simulation."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, StrMethodFormatter

from kuntur.core.units import format_duration, plural
from kuntur.simulate.engine import Outcome
from kuntur.simulate.pilots import UNUSED

BLUE, ORANGE, GREY = "#2a6fb0", "#f0a04b", "#555555"


def draw(outcome: Outcome, path: Path) -> None:
    summary = outcome.summary
    figure = Figure(figsize=(11, 8), dpi=110, layout="constrained")
    axes = figure.subplot_mosaic("CC;JJ;WU", height_ratios=[3, 1.5, 2])
    figure.suptitle(f"{summary.workload}: {plural(summary.jobs, 'job')}", fontweight="bold")
    _over_time(axes["C"], axes["J"], outcome)
    _waits(axes["W"], outcome)
    _unused(axes["U"], outcome)
    for panel in axes.values():
        panel.spines[["top", "right"]].set_visible(False)
    figure.savefig(path)


def _over_time(cores: Axes, jobs: Axes, outcome: Outcome) -> None:
    time, waiting, queued, running, busy = np.array(outcome.samples).T
    unit, scale = _unit(time[-1])
    time = time / scale
    cores.fill_between(time, busy, step="post", color=BLUE, linewidth=0, label="running jobs")
    cores.fill_between(time, busy, running, step="post", color=ORANGE, linewidth=0, label="unused")
    cores.step(time, queued, where="post", color="black", linewidth=0.7, label="queued at sites")
    cores.set_title("Cores in pilots", loc="left")
    cores.legend(frameon=False, ncols=3, loc="lower right", bbox_to_anchor=(1, 0.98))
    jobs.sharex(cores)
    jobs.fill_between(time, waiting, step="post", color=GREY, linewidth=0)
    jobs.set_title("Waiting jobs", loc="left")
    jobs.set_xlabel(unit)
    for panel in cores, jobs:
        panel.margins(x=0.005)
        panel.set_ylim(bottom=0)
        panel.yaxis.set_major_locator(MaxNLocator(4, integer=True))
        panel.yaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))


def _waits(panel: Axes, outcome: Outcome) -> None:
    wait = outcome.summary.wait_seconds
    unit, scale = _unit(wait["max"])
    percent = np.linspace(0, 100, 501)
    panel.plot(np.percentile(outcome.waits or [0], percent) / scale, percent, color=BLUE)
    panel.set(xlabel=f"{unit} waited, or less", ylabel="% of jobs", xlim=(0, None), ylim=(0, 102))
    panel.set_title(
        f"Wait: mean {format_duration(wait['mean'])}, 95% within {format_duration(wait['p95'])}", loc="left"
    )


def _unused(panel: Axes, outcome: Outcome) -> None:
    summary = outcome.summary
    bars = panel.barh(list(UNUSED), [summary.unused_core_hours[kind] for kind in UNUSED], color=ORANGE)
    panel.bar_label(bars, fmt="{:,.1f}", padding=3)
    panel.invert_yaxis()
    panel.margins(x=0.15)
    panel.set_xlabel("core-hours")
    panel.set_title(f"Unused: {summary.unused_share:.0%} of the pilots' core-hours", loc="left")


def _unit(seconds: float) -> tuple[str, int]:
    scales = ("days", 86400), ("hours", 3600), ("minutes", 60)
    return next((unit for unit in scales if seconds > 3 * unit[1]), ("seconds", 1))
