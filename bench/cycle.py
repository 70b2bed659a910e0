"""A whole planning cycle against a real schedd, beside glideinWMS's query and one call of its countMatch."""

import argparse
import logging
import os
import signal
import statistics
import sys
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

from bench.live import Grid, eventually, instance, node_by_hand, verdict
from bench.matching_cases import RULES, make_entries, make_jobs
from bench.matching_peer import count_match, load_peer
from bench.matching_runs import make_offers
from kuntur.app.instance import Instance
from kuntur.app.layout import Layout
from kuntur.frontend.matching import match, start_expression
from kuntur.frontend.observer import Observer
from kuntur.frontend.planner import plan

TARGET = 10
RULE = RULES["sites"]
ENTRIES, SHAPES, ROUNDS = 500, 1000, 3
COLUMNS = ("RequestCpus", "RequestMemory", "RequestDisk", "MaxRuntime", "DESIRED_Sites")
SUBMIT_FILE = """executable = /bin/true
request_cpus = $(cpus)
request_memory = $(memory)
request_disk = $(disk)
+MaxRuntime = $(runtime)
+DESIRED_Sites = "$(sites)"
queue cpus, memory, disk, runtime, sites from items
"""
# No factory, so that no pilot takes the jobs.
CONFIG = f"""[frontend]
match = '{RULE.classad}'
query_timeout = 600
[condor.settings]
KUNTUR_HEARTBEAT_TIMEOUT = 7200
MAX_JOBS_RUNNING = 100000
"""


def fill(grid: Grid, jobs: int) -> None:
    rows = [" ".join(str(job[name]) for name in COLUMNS) for job in make_jobs(RULE, jobs, SHAPES).values()]
    (grid.folder / "many.sub").write_text(SUBMIT_FILE)
    for start in range(0, jobs, 10_000):
        (grid.folder / "items").write_text("\n".join(rows[start : start + 10_000]))
        grid("exec", "--", "condor_submit", "-terse", "many.sub", timeout=600)


def negotiate(grid: Grid, start: str) -> None:
    """Let the negotiator offer the queue a slot, as in any pool that has one. It takes no job."""
    with node_by_hand(grid, start=f"({start}) && TARGET.MaxRuntime < 0"):
        eventually(lambda: grid.ads("condor_q", "-limit", "1", "-constraint", "AutoClusterId >= 0"), 300)
    eventually(lambda: not grid.ads("condor_status"))


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    began = time.perf_counter()
    result = work()
    return time.perf_counter() - began, result


def compare(grid: Grid, checkout: Path) -> float:
    ours = Instance.load(Layout(grid.state))
    config, entries = ours.config.frontend, make_entries(RULE, ENTRIES)
    offers = make_offers(entries)
    os.environ["CONDOR_CONFIG"] = str(ours.layout.condor_config)
    peer = load_peer(checkout)
    load_peer(checkout, "lib.logSupport").log = logging.getLogger("glideinwms")
    (schedd,) = [ad["Name"] for ad in grid.ads("condor_status", "-schedd")]
    wanted = [
        (name, "s" if name == "DESIRED_Sites" else "i")
        for name in ("RequestCpus", "RequestMemory", *RULE.reads)
    ]

    def our_cycle() -> Any:
        snapshot = Observer(config, ours.frontend_premises).snapshot(offers, patience=600)
        plan(snapshot, config)
        return snapshot

    def their_query() -> Any:
        return peer.getCondorQ([schedd], "JobUniverse == 5", wanted)[schedd].fetchStored()

    rounds = []
    for _ in range(ROUNDS):
        cycle, snapshot = timed(our_cycle)
        query, jobs = timed(their_query)
        matching, counts = timed(
            lambda jobs=jobs: count_match(peer, RULE.python, jobs, entries, [n for n, _ in wanted])
        )
        rounds.append((cycle, query, matching))
    matches = match(snapshot, config)
    if Counter(counts) != Counter(dict(zip(entries, (matches.jobs @ matches.fits).tolist(), strict=True))):
        raise SystemExit("the two sides disagree on how many jobs match each entry")
    cycle, query, matching = map(statistics.median, zip(*rounds, strict=True))
    print(
        f"  {len(jobs):,} idle jobs of {len(snapshot.shapes):,} shapes, {ENTRIES} entries; medians of {ROUNDS}:"
    )
    print(f"  glideinWMS: query {query:.2f} s + countMatch {matching:.2f} s")
    print(
        f"  Kuntur: slots, jobs, matching and packing {cycle:.2f} s (the first cycle: {rounds[0][0]:.2f} s)"
    )
    return (query + matching) / cycle


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--glideinwms", type=Path, required=True, metavar="PATH", help="a checkout")
    parser.add_argument("--quick", action="store_true", help="a small queue, to which no target applies")
    options = parser.parse_args()
    with instance(CONFIG) as grid:
        frontend = grid.pid("frontend")
        os.kill(frontend, signal.SIGSTOP)  # its own cycles would compete with those that are measured
        try:
            fill(grid, 5000 if options.quick else 100_000)
            print("A queue that has never been offered a slot:")
            print(f"  {compare(grid, options.glideinwms):.1f} times faster", flush=True)
            negotiate(grid, start_expression(Instance.load(Layout(grid.state)).config.frontend, "main"))
            print("The same queue after one negotiation:")
            ratio = compare(grid, options.glideinwms)
        finally:
            os.kill(frontend, signal.SIGKILL)
    print(
        f"  {ratio:.1f} times faster"
        + ("" if options.quick else f"; target {TARGET}: {verdict(ratio >= TARGET)}")
    )
    return 0 if options.quick or ratio >= TARGET else 1


if __name__ == "__main__":
    sys.exit(main())
