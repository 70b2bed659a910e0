"""How soon a job starts in an empty pool, how soon the command starts, and what an idle instance costs."""

import argparse
import contextlib
import random
import statistics
import subprocess
import sys
import time
from pathlib import Path

import psutil

from bench.live import COMMAND, Grid, eventually, instance, node_by_hand, verdict
from kuntur.app.instance import Instance
from kuntur.app.layout import Layout

FLOOR_TIMES = 2
HELP_TIMES = 10
IDLE_SHARE = 0.02
CLOCK = "date +%s.%N"

# The pool of the floor is Kuntur's own, with its quick negotiator, but no pilot may come.
NO_PILOTS = '[frontend]\n[factory.entries.local]\nkind = "local"\nmax_pilots = 0'


def settle() -> None:
    """Start at a random phase of the negotiator's cycle."""
    time.sleep(random.uniform(2, 4))


def submit(grid: Grid, ours: Instance) -> tuple[float, Path]:
    job = grid.job_file(CLOCK)
    began = time.time()
    subprocess.run(
        ["condor_submit", job],
        cwd=grid.folder,
        env=ours.tools.environment(),
        check=True,
        stdout=subprocess.DEVNULL,
    )
    return began, job.with_suffix(".0.out")


def started_at(output: Path) -> float:
    return float(eventually(lambda: output.exists() and output.read_text()))


def with_kuntur() -> float:
    with instance() as grid:
        ours = Instance.load(Layout(grid.state))
        settle()
        began, output = submit(grid, ours)
        return started_at(output) - began


def by_hand(daemon: str) -> float:
    with instance(NO_PILOTS) as grid:
        ours = Instance.load(Layout(grid.state))
        _, output = submit(grid, ours)
        settle()
        with node_by_hand(grid, daemon) as began:
            return started_at(output) - began


def summary(seconds: list[float]) -> str:
    return f"median {statistics.median(seconds):.2f} s ({min(seconds):.2f} to {max(seconds):.2f})"


def first_job(trials: int) -> bool:
    rounds = [(with_kuntur(), by_hand("condor_startd"), by_hand("condor_master")) for _ in range(trials)]
    ours, floor, with_master = map(list, zip(*rounds, strict=True))
    ratio = statistics.median(ours) / statistics.median(floor)
    print(f"Until a job starts, {trials} trials each:")
    print(f"  a bare startd, started by hand for a waiting job  {summary(floor)}")
    print(f"  the same under a condor_master                    {summary(with_master)}")
    print(f"  Kuntur, from condor_submit to an empty pool       {summary(ours)}")
    print(
        f"  {ratio:.2f} times the bare startd; target {FLOOR_TIMES}: {verdict(ratio <= FLOOR_TIMES)}",
        flush=True,
    )
    return ratio <= FLOOR_TIMES


def timed(*argv: str | Path, **options: object) -> float:
    began = time.perf_counter()
    subprocess.run(argv, check=True, stdout=subprocess.DEVNULL, **options)
    return time.perf_counter() - began


def command_start() -> bool:
    pairs = [(timed(COMMAND, "--help"), timed(sys.executable, "-c", "")) for _ in range(30)]
    ours, bare = map(statistics.median, zip(*pairs, strict=True))
    met = ours / bare <= HELP_TIMES
    print(
        f"kuntur --help: {ours * 1000:.0f} ms, {ours / bare:.1f} times a bare Python's {bare * 1000:.0f} ms;",
        end=" ",
    )
    print(f"target {HELP_TIMES}: {verdict(met)}", flush=True)
    return met


def cpu_seconds(processes: set[psutil.Process]) -> dict[psutil.Process, float]:
    """With the children that each has waited for."""
    used = {}
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            used[process] = sum(process.cpu_times()[:4])
    return used


def idle(seconds: float) -> bool:
    with instance() as grid:
        eventually((grid.state / "web/web.db").exists)  # the last part to start, after 30 s
        settle()
        processes = grid.processes()
        before = cpu_seconds(processes)
        time.sleep(seconds)
        after = cpu_seconds(processes)
        share = sum(used - before[process] for process, used in after.items()) / seconds
        memory = sum(process.memory_full_info().pss for process in after) / 2**20
        print(
            f"Idle, {len(after)} processes over {seconds:.0f} s: {memory:.0f} MB (PSS), {share:.1%} of a core;",
            end=" ",
        )
        print(f"target {IDLE_SHARE:.0%}: {verdict(share < IDLE_SHARE)}")
        for words in (["status"], ["plan"], ["env"], ["check"], ["exec", "--", "condor_q"]):
            took = statistics.median(timed(COMMAND, *words, env=grid.env, cwd=grid.folder) for _ in range(5))
            print(f"  kuntur {' '.join(words)}: {took:.2f} s", flush=True)
    return share < IDLE_SHARE


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="fewer trials")
    quick = parser.parse_args().quick
    return 0 if all([command_start(), idle(20 if quick else 60), first_job(3 if quick else 11)]) else 1


if __name__ == "__main__":
    sys.exit(main())
