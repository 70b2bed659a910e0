"""Matching and packing against one call of glideinWMS's countMatch, which only matches.

Both sides get the same job ads, each in a fresh process, one after the other. Exits with 1 if a target is
missed or the two sides disagree on how many jobs match an entry.
"""

import argparse
import multiprocessing
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

from bench.matching_cases import RULES
from bench.matching_files import run_command, write_files
from bench.matching_runs import Case, Measured, run_kuntur, run_peer

Result = TypeVar("Result")

# Jobs, entries and shapes; and how many times faster Kuntur must be.
MANY_JOBS = (1_000_000, 500, 1000), 20
MANY_SHAPES = (100_000, 500, 20_000), 100
WHOLE_PROCESS_TARGET = 10
QUICK = (20_000, 100, 1000)


def apart(function: Callable[..., Result], *arguments: Any) -> Result:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def show(label: str, measured: Measured, remark: str = "") -> None:
    figures = f"{measured.seconds:7.2f} s  {measured.cpu_seconds:7.2f} s CPU  {measured.megabytes:5.0f} MB"
    print(f"  {label:<28}{figures}  {remark}".rstrip(), flush=True)


def judge(label: str, ours: Measured, peer: Measured, target: int | None, less_memory: bool) -> bool:
    # The lower of the ratios in wall and CPU time, so that a busy machine does not flatter us.
    ratio = min(peer.seconds / ours.seconds, peer.cpu_seconds / ours.cpu_seconds)
    remark = f"{'over ' if peer.stopped else ''}{ratio:.1f} times faster"
    checks = [(f"target {target}", ratio >= target)] if target else []
    if target and less_memory:
        checks.append(("less memory", ours.megabytes < peer.megabytes))
    show(label, ours, "; ".join([remark, *(f"{name}: {'met' if met else 'MISSED'}" for name, met in checks)]))
    return all(met for _, met in checks)


def compare(case: Case, target: int | None, whole_process: bool, options: argparse.Namespace) -> bool:
    print(f"{case.rule}: {case.jobs:,} jobs, {case.entries} entries, {case.shapes:,} shapes", flush=True)
    peer = apart(run_peer, case, options.glideinwms, options.patience)
    show("countMatch", peer, "stopped before it finished" if peer.stopped else "")
    ours = apart(run_kuntur, case)
    passed = judge("matching and packing", ours, peer, target, less_memory=True)
    differing = [name for name, count in peer.counts.items() if ours.counts[name] != count]
    share = sum(ours.counts.values()) / case.jobs / case.entries
    verdict = f"DIFFER at {', '.join(differing[:5])}" if differing else f"agree at {len(peer.counts)} entries"
    print(f"  match counts {verdict}; {share:.0%} of pairs match", flush=True)
    if whole_process:
        with tempfile.TemporaryDirectory() as folder:
            apart(write_files, case, Path(folder))
            for name in ("jobs.long", "jobs.json"):
                measured = run_command(Path(folder), name)
                label = f"plan --jobs, {Path(folder, name).stat().st_size / 2**20:.0f} MB -{name[5:]}"
                passed &= judge(label, measured, peer, target and WHOLE_PROCESS_TARGET, less_memory=False)
                passed &= any(measured.counts.values())
    return passed and not differing


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--glideinwms", type=Path, required=True, metavar="PATH", help="a checkout")
    parser.add_argument("--quick", action="store_true", help="small cases, to which no target applies")
    parser.add_argument("--rule", choices=RULES, action="append", help="default: all")
    parser.add_argument(
        "--patience",
        type=int,
        default=150,
        metavar="SECONDS",
        help="stop countMatch after this much CPU time",
    )
    options = parser.parse_args()
    sizes = [(QUICK, None)] if options.quick else [MANY_JOBS, MANY_SHAPES]
    results = [
        compare(Case(rule, *size), target, size != MANY_JOBS[0], options)
        for size, target in sizes
        for rule in options.rule or RULES
    ]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
