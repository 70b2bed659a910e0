"""The gateway beside Debian's ARC CE: accepting, whole jobs, CPU time, one job's wait, and a large record. As root."""

import argparse
import contextlib
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from bench import gateway_sides as sides
from bench.gateway_sides import Side
from bench.live import judge
from kuntur.gateway import store

JOBS = 200
ON_RECORD = 100_000
ACCEPT_TIMES, WHOLE_TIMES, CPU_TIMES, WAIT_TIMES, RECORD_TIMES = 10, 5, 10, 5, 2
SBATCH = ["sbatch", "--parsable", "--output=/dev/null", "--wrap=/bin/true"]


class Batch(NamedTuple):
    accepted: float  # a second
    finished: float  # a second
    cpu: float  # seconds for each job
    memory: float  # MB


def many(side: Side) -> Batch:
    cpu, began = side.cpu_time(), time.perf_counter()
    jobs = [side.submit() for _ in range(JOBS)]
    accepted = time.perf_counter() - began
    side.await_finished(jobs, 0.5)
    whole, memory = time.perf_counter() - began, 0
    for process in side.family():
        with contextlib.suppress(Exception):
            memory += process.memory_full_info().pss
    found = Batch(JOBS / accepted, JOBS / whole, (side.cpu_time() - cpu) / JOBS, memory / 1024**2)
    print(
        f"{side.name:16} accepts {found.accepted:6.1f}/s, finishes {found.finished:5.2f}/s, "
        f"{found.cpu * 1000:4.0f} ms of CPU a job, {found.memory:.0f} MB",
        flush=True,
    )
    return found


def accepts_as_the_host_likes(side: Side) -> None:
    """A host's OpenSSL settings may ask for a slower key exchange, and each job has a connection of its own."""
    client, jobs = replace(side, key_exchange=None), list[str]()
    rate = 50 / timed(lambda: jobs.extend(client.submit() for _ in range(50)))
    print(f"{side.name:16} accepts {rate:6.1f}/s with this host's own choice of key exchange", flush=True)
    side.await_finished(jobs, 0.5)


def bare_slurm(count: int = 1) -> None:
    ids = ",".join(subprocess.check_output(SBATCH, text=True).strip() for _ in range(count))
    query = ["squeue", "--noheader", "--states=all", "--format=%T", f"--jobs={ids}"]
    while set(subprocess.check_output(query, text=True).split()) != {"COMPLETED"}:
        time.sleep(0.1 if count == 1 else 0.5)


def timed(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def one_job(name: str, work: Callable[[], object], trials: int) -> float:
    times = []
    for _ in range(trials):
        time.sleep(random.uniform(0.5, 3.5))  # at a random phase of Slurm's scheduler, and of ARC's scans
        times.append(timed(work))
    print(
        f"{name:16} one job: mean {statistics.mean(times):.2f} s, {min(times):.2f} to {max(times):.2f}",
        flush=True,
    )
    return statistics.mean(times)


def one_through(side: Side, trials: int) -> float:
    return one_job(side.name, lambda: side.await_finished([side.submit()], 0.1), trials)


def fill(database: Path, count: int) -> None:
    """With copies of a real job that has finished."""
    with contextlib.closing(store.open_database(database)) as db:
        job = next(store.select(db, "status = 'FINISHED' LIMIT 1"))
        start = int(job.id[:11], 16) - count
        store.write(
            db, (replace(job, id=f"{start + n:011x}{random.getrandbits(48):012x}") for n in range(count))
        )


def costs(side: Side) -> tuple[float, float]:
    """The median times to accept a job, and for the status of 200 that have finished."""
    jobs: list[str] = []
    accept = statistics.median(timed(lambda: jobs.append(side.submit())) for _ in range(JOBS))
    side.await_finished(jobs, 0.5)
    return accept, statistics.median(timed(lambda: side.states(jobs)) for _ in range(50))


def large_record(folder: Path) -> bool:
    with sides.kuntur(folder) as side:
        small = costs(side)
    fill(folder / "kuntur/state/gateway/state/gateway.db", ON_RECORD)
    with sides.kuntur(folder) as side:
        large = costs(side)
    met = [
        judge(
            f"{what} with {ON_RECORD:,} on record: {many * 1000:.1f} ms against {few * 1000:.1f} ms",
            many <= RECORD_TIMES * few,
        )
        for what, few, many in zip(("Accepting", "Status of 200"), small, large, strict=True)
    ]
    return all(met)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tools", type=Path, required=True, help="the folder with arc-up.sh and slurm-up.sh")
    parser.add_argument("--modes", default="default,tuned,fast", help="ARC's")
    parser.add_argument("--trials", type=int, default=15, help="of one job; 1 where ARC takes a minute")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        (folder := Path(scratch)).chmod(0o755)
        with sides.slurm(options.tools, folder):
            print(f"{'Bare Slurm':16} finishes {JOBS / timed(lambda: bare_slurm(JOBS)):.2f}/s")
            floor, peers, waits = one_job("Bare Slurm", bare_slurm, options.trials), [], []
            for mode in options.modes.split(","):
                with sides.arc(options.tools, folder, mode) as peer:
                    time.sleep(2)  # its port opens after its script has returned
                    waits.append(one_through(peer, options.trials if mode == "fast" else 1))
                    peers.append(many(peer))
                    if mode == "fast":
                        accepts_as_the_host_likes(peer)
            with sides.kuntur(folder) as side:
                ours = many(side)
                wait = one_through(side, options.trials)
                accepts_as_the_host_likes(side)
            accept = ours.accepted / max(peer.accepted for peer in peers)
            whole = ours.finished / max(peer.finished for peer in peers)
            cpu = min(peer.cpu for peer in peers) / ours.cpu
            added, theirs = wait - floor, min(waits) - floor
            met = [
                judge(f"Accepting: {accept:.1f} times ARC's best", accept >= ACCEPT_TIMES),
                judge(f"{JOBS} jobs end to end: {whole:.1f} times", whole >= WHOLE_TIMES),
                judge(f"CPU for a job: 1/{cpu:.1f}", cpu >= CPU_TIMES),
                judge(
                    f"Added to Slurm's time: {added:.2f} s against {theirs:.2f} s",
                    added <= theirs / WAIT_TIMES,
                ),
                large_record(folder),
            ]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
