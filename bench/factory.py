"""A factory with 500 entries and 10 frontends: how soon a request acts, how fast pilots go in, what a cycle costs."""

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import psutil

from bench.live import Grid, eventually, judge
from kuntur.app.instance import Instance
from kuntur.app.layout import Layout
from kuntur.auth.sealing import seal
from kuntur.condor.links import Far
from kuntur.core.files import private_folder, write_atomically
from kuntur.core.messages import POOL_TOKEN, Offer, Request
from kuntur.factory.ledger import count_pilots

from support.slurm import Slurm  # isort: skip

ENTRIES, FRONTENDS = 500, 10
PEERS_MEAN = 30  # derived: half of glideinWMS's 60 s loop
SOONER, COST_TIMES = 20, 10
CONFIG = (
    '[factory.defaults]\nkind = "slurm"\npartition = "closed"\nmax_pilots = 100000\nmax_queued = 100000\n'
    + "".join(f"[factory.entries.site{n}]\n" for n in range(ENTRIES))
    + "".join(f"[factory.frontends.bench{n}]\n" for n in range(FRONTENDS))
)


class Frontend:
    """Its link is the real one. It keeps a request standing at every entry, as if it had jobs for all."""

    def __init__(self, instance: Instance, vo: str, folder: Path) -> None:
        tokens = private_folder(folder / vo)
        write_atomically(tokens / "token", instance.issuer.token(instance.frontend_identity(vo)))
        (config := folder / f"{vo}.config").write_text(
            f"SEC_TOKEN_DIRECTORY = {tokens}\nNETWORK_INTERFACE = 127.0.0.1\n"
        )
        self.link = Far(Offer, Request, instance.factory_premises.collector_of(vo), config, lambda: None)
        offers = eventually(lambda: len(read := self.link.read()) == ENTRIES and read)
        sealed = seal(json.dumps({POOL_TOKEN: "never used"}), offers["site0"].public_key)
        presence = Request(vo, "main", "", 0, 0, frontend="one", lifetime=60)
        nothing = replace(presence, max_pilots=10**6, collector="127.0.0.1:1", sealed=sealed)
        self.requests = {"here": presence} | {name: replace(nothing, entry=name) for name in offers}

    def ask(self, entry: str, more: int) -> None:
        self.requests[entry] = replace(self.requests[entry], pressure=self.requests[entry].pressure + more)
        self.post()

    def post(self) -> None:
        self.link.post(self.requests, 60)


class Bench:
    def __init__(self, grid: Grid, folder: Path) -> None:
        instance = Instance.load(Layout(grid.state))
        self.frontends = [Frontend(instance, f"bench{n}", folder) for n in range(FRONTENDS)]
        self.calls, self.ledger = folder / "calls", instance.factory_premises.ledger
        self.factory = psutil.Process(grid.pid("factory"))

    def idle(self, seconds: float, until=lambda: False) -> None:
        end, post_at = time.monotonic() + seconds, 0.0
        while time.monotonic() < end and not until():
            if time.monotonic() > post_at:
                post_at = time.monotonic() + 2
                for frontend in self.frontends:
                    frontend.post()
            time.sleep(0.02)

    def submissions(self) -> list[float]:
        return [float(line) for line in self.calls.read_text().split()]

    def delay(self) -> float:
        """From a changed request until sbatch has returned."""
        self.idle(random.uniform(0.3, 1.3))
        before, began = len(self.submissions()), time.time()
        random.choice(self.frontends).ask(f"site{random.randrange(ENTRIES)}", 1)
        self.idle(120, lambda: len(self.submissions()) > before)
        return self.submissions()[before] - began

    def cpu_share(self, seconds: int) -> float:
        before = sum(self.factory.cpu_times()[:2])
        self.idle(seconds)
        return (sum(self.factory.cpu_times()[:2]) - before) / seconds

    def fill(self, total: int) -> None:
        spare = total - sum(count_pilots(self.ledger))
        for number in range(100):
            self.frontends[number % FRONTENDS].ask(f"site{number}", spare // 100 + (number < spare % 100))
        while sum(count_pilots(self.ledger)) < total:
            self.idle(1)
        self.idle(20)


def measure(bench: Bench, slurm: Slurm, window: int) -> bool:
    bench.idle(10)
    delays = [bench.delay() for _ in range(30)]
    mean, share = statistics.mean(delays), bench.cpu_share(15)
    print(f"With next to no pilots: {share:.1%} of a core")
    finding = f"A changed request reaches Slurm in {mean:.2f} s (at most {max(delays):.2f})"
    met = [judge(f"{finding}, {PEERS_MEAN / mean:.0f} times sooner", mean <= PEERS_MEAN / SOONER)]
    began = time.time()
    for _ in range(500):
        subprocess.run(
            ["/usr/bin/sbatch", "-Q", "-p", "closed", "-o", os.devnull, "--wrap=true"],
            env=slurm.env,
            check=True,
        )
    bare, before, began = 500 / (time.time() - began), len(bench.submissions()), time.time()
    bench.frontends[0].ask("site499", 500)
    bench.idle(120, lambda: len(bench.submissions()) > before)
    ours = 500 / (bench.submissions()[before] - began)
    met.append(
        judge(
            f"500 pilots go in at {ours:.0f}/s from the request on; bare sbatch: {bare:.0f}/s", ours >= bare
        )
    )
    shares = []
    for total in (5_000, 50_000):
        bench.fill(total)
        shares.append(bench.cpu_share(window))
        delay = statistics.mean(bench.delay() for _ in range(5))
        cost = f"{shares[-1]:.1%} of a core, {bench.factory.memory_info().rss / 1024**2:.0f} MB"
        print(f"With {total:,} queued pilots: {cost}, a request acts in {delay:.2f} s", flush=True)
    return all(
        [
            *met,
            judge(
                f"Ten times the pilots cost {shares[1] / shares[0]:.1f} times as much",
                shares[1] <= COST_TIMES * shares[0],
            ),
        ]
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--window", type=int, default=60, help="seconds over which a cycle's cost is measured"
    )
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        (folder := Path(scratch)).chmod(0o755)
        (folder / "calls").touch()
        (folder / "calls").chmod(0o666)
        (folder / "sbatch").write_text(f'#!/bin/sh\n/usr/bin/sbatch "$@" && date +%s.%N >> {folder}/calls\n')
        (folder / "sbatch").chmod(0o755)
        with Slurm(folder / "slurm") as slurm:
            grid = Grid(
                folder / "factory", CONFIG, env=slurm.env | {"PATH": f"{folder}:{os.environ['PATH']}"}
            )
            try:
                grid("up")
                return 0 if measure(Bench(grid, folder), slurm, options.window) else 1
            finally:
                slurm("scancel", "--partition=closed")
                grid.close()


if __name__ == "__main__":
    sys.exit(main())
