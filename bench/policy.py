"""Kuntur's policy against glideinWMS's, in one simulator: unused pilot core-hours, and job wait."""

import argparse
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from pathlib import Path

import numpy as np

from bench.policy_peer import DEFAULT_IDLE_TIMEOUTS, DEFAULTS, TUNED, Peer
from kuntur.simulate.engine import Outcome, simulate
from kuntur.simulate.pilots import UNUSED
from kuntur.simulate.policy import Planner, Policy
from kuntur.simulate.scenario import Scenario
from kuntur.simulate.workloads import WORKLOADS, generate

SEEDS = (1, 2, 3)  # the planner was tuned on 101 to 106
QUICK = ("burst", "trickle")
OURS, RIVAL = "Kuntur", "glideinWMS, same timeouts"
TARGETS = {"unused": 0.5, "mean wait": 1.0, "p95 wait": 1.0}  # the most that ours may be, over the rival's
LEGEND = """Core-hours are summed over the seeds, and waits are seconds over all their jobs.
unused = startup + idle + leftover + draining. jobless is the part of it in pilots that never ran a job."""


def policies(checkout: Path) -> dict[str, Callable[[Scenario], Policy]]:
    def same(scenario: Scenario) -> tuple[int, int]:
        return (scenario.config.pilot_idle_timeout,) * 2

    return {
        OURS: Planner,
        RIVAL: lambda scenario: Peer(checkout, scenario, DEFAULTS, same(scenario)),
        "glideinWMS, defaults": lambda scenario: Peer(checkout, scenario, DEFAULTS, DEFAULT_IDLE_TIMEOUTS),
        "glideinWMS, tuned": lambda scenario: Peer(checkout, scenario, TUNED, same(scenario)),
    }


def figures(outcomes: Sequence[Outcome]) -> dict[str, float]:
    waits = np.concatenate([outcome.waits for outcome in outcomes])
    summaries = [outcome.summary for outcome in outcomes]
    return {
        "unused": sum(s.core_hours["unused"] for s in summaries),
        "mean wait": float(waits.mean()),
        "p95 wait": float(np.percentile(waits, 95)),
        **{kind: sum(s.unused_core_hours[kind] for s in summaries) for kind in UNUSED},
        "jobless": sum(s.jobless_core_hours for s in summaries),
        "submitted": sum(s.pilots["submitted"] for s in summaries),
        "peak cores": max(s.peak_cores for s in summaries),
        "not done": sum(s.jobs - s.finished for s in summaries),
    }


def run(workload: str, seed: int, policy: str, checkout: Path) -> Outcome:
    scenario = generate(workload, seed)
    return simulate(scenario, policies(checkout)[policy](scenario))._replace(samples=[])


def compare(workload: str, runs: dict[str, list[Future[Outcome]]]) -> bool:
    print(f"\n{workload}: {WORKLOADS[workload].__doc__}")
    rows = {}
    for name, seeds in runs.items():
        rows[name] = figures([seed.result() for seed in seeds])
        if name == OURS:
            print(" " * 28 + "".join(f"{column:>11}" for column in rows[name]))
        print(f"  {name:<26}" + "".join(f"{value:11,.0f}" for value in rows[name].values()), flush=True)
    ratios = {what: rows[OURS][what] / rows[RIVAL][what] for what in TARGETS}
    met = {what: ratios[what] <= most for what, most in TARGETS.items()}
    for what, most in TARGETS.items():
        print(
            f"  {what}: {ratios[what]:.2f} of the peer's; target {most}: {'met' if met[what] else 'MISSED'}"
        )
    return all(met.values()) and not rows[OURS]["not done"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--glideinwms", type=Path, required=True, metavar="PATH", help="a checkout")
    parser.add_argument("--quick", action="store_true", help="two workloads and one seed; always exits 0")
    parser.add_argument("--workload", choices=WORKLOADS, action="append", help="default: all")
    parser.add_argument("--processes", type=int, metavar="N", help="default: one for each core")
    options = parser.parse_args()
    print(LEGEND)
    workloads = options.workload or (QUICK if options.quick else WORKLOADS)
    seeds, checkout = SEEDS[:1] if options.quick else SEEDS, options.glideinwms
    with ProcessPoolExecutor(options.processes) as pool:
        runs = {
            workload: {
                policy: [pool.submit(run, workload, seed, policy, checkout) for seed in seeds]
                for policy in policies(checkout)
            }
            for workload in workloads
        }
        passed = [compare(workload, its_runs) for workload, its_runs in runs.items()]
    return 0 if options.quick or all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
