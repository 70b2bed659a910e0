"""Each page of the dashboard, and `kuntur status`, with 500 entries and 50,000 pilots against an empty instance."""

import argparse
import math
import random
import shutil
import statistics
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from bench.live import Grid
from kuntur.app.instance import Instance
from kuntur.app.layout import Layout
from kuntur.factory.ledger import Ledger
from kuntur.factory.records import Failure, Phase, Pilot
from kuntur.web.history import History
from kuntur.web.picture import Load, take_picture

TARGET = 3
ROUNDS = 5
LISTS = ("entries", "pilots", "jobs", "accounting", "probes", "services", "search?q=site0")
PAGES = ("", "?span=month", "entries/site0", "pilots/0.0", "jobs/1.0", *LISTS)
STEPS = ((30 * 86400, 14400), (7 * 86400, 3600), (86400, 600), (3600, 30))  # so that every span is full
LIVE_SHARE = 0.2


def instance(folder: Path, entries: int, pilots: int) -> Grid:
    """The pilots are written behind the factory's back, or else it would find that the batch system has none."""
    text = '[frontend]\n[probes]\n[accounting]\nsite = "S"\npublish_from = 2026-01-01\n'
    text += f'outgoing = "{folder}/out"\nbenchmark = {{ type = "hepscore23", per_core = 10 }}\n'
    text += '[factory.defaults]\nkind = "local"\nmax_pilots = 0\n'
    grid = Grid(folder, text + "".join(f"[factory.entries.site{n}]\n" for n in range(entries)))
    grid("up")
    grid.submit()
    now, dice = time.time(), random.Random(1)
    site = '["local", {}]'
    records = []
    for n in range(pilots):
        at, is_live = now - dice.uniform(0, 7 * 86400), n and dice.random() < LIVE_SHARE
        end = (
            {"phase": Phase.RUNNING}
            if is_live
            else {"phase": Phase.FAILED, "ended": at + 9, "failure": Failure.START}
        )
        facts = {"host": f"node{n % 3000}", "cpus": 8, "log": "a line of its log\n" * 100, **end}
        records.append(Pilot(f"{n}.0", f"site{n % entries}", "vo", "main", site, at, **facts))
    Ledger(grid.state / "factory/factory.db").add(records)
    history = History(grid.state / "web")
    for ago in [each for length, step in STEPS if pilots > 1 for each in range(length, 0, -step)]:
        load = Load(*[1 + math.sin(ago)] * 9)
        history.add(now - ago, load, {f"site{n}": load for n in range(entries)})
    return grid


def seconds(action) -> float:
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def page_seconds(tab, page: str) -> float:
    """From nothing, as from a bookmark. The tab is then left empty, so that it does not renew itself."""
    taken = seconds(lambda: tab.go(page))
    tab.page.goto("about:blank")
    return taken


def main() -> int:
    argparse.ArgumentParser(description=__doc__).parse_args()
    from support.browser import browser, visit  # bench.live has put it on the path

    folder = Path(tempfile.mkdtemp(prefix="kuntur-bench-"))
    grids, missed = [], []
    try:
        for name, sizes in (("empty", (1, 1)), ("full", (500, 50_000))):
            grids.append(instance(folder / name, *sizes))
        with browser() as chromium:
            tabs = [visit(chromium, grid) for grid in grids]
            for tab in tabs:
                tab.page.goto("about:blank")
            actions = {f"/{page}": [partial(page_seconds, tab, page) for tab in tabs] for page in PAGES}
            actions["kuntur status"] = [partial(seconds, partial(grid, "status")) for grid in grids]
            print(f"{'':20}{'empty':>10}{'full':>10}{'ratio':>8}  (median of {ROUNDS}; target {TARGET})")
            for name, pair in actions.items():
                rounds = [[action() for action in pair] for _ in range(ROUNDS + 1)][1:]
                empty, full = map(statistics.median, zip(*rounds, strict=True))
                print(f"{name:20}{empty * 1000:7.0f} ms{full * 1000:7.0f} ms{full / empty:8.2f}", flush=True)
                missed += [name] * (full > TARGET * empty)
        for grid in grids:
            taking = partial(take_picture, Instance.load(Layout(grid.state)))
            median = statistics.median(seconds(taking) for _ in range(ROUNDS))
            print(f"The picture that all pages share for 2 s, {grid.folder.name}: {median * 1000:.0f} ms")
        print(
            f"A month of history at 500 busy entries: {(grids[1].state / 'web/web.db').stat().st_size / 1e6:.0f} MB"
        )
    finally:
        for grid in grids:
            for file in grid.state.glob("factory/factory.db*"):
                file.unlink()
            grid.close()
        shutil.rmtree(folder)
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
