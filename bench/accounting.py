"""Accounting: from a history file to APEL's messages beside APEL's parser, its memory, and a month's report."""

import argparse
import os
import random
import re
import shutil
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from bench.live import Grid, judge
from kuntur.accounting.config import AccountingConfig
from kuntur.accounting.ledger import Ledger
from kuntur.accounting.period import Period
from kuntur.accounting.report import report
from kuntur.accounting.verify import queued
from kuntur.app.config import load_config
from kuntur.condor.config import CondorConfig
from kuntur.condor.runtime import find_runtime

from support.apel import SECTION  # isort: skip
from support.job_ads import MARCH, ad, as_history  # isort: skip

FASTER, FLAT, REPORT_COST = 3, 1.2, 2
USERS, NODES, DAY = 200, 2000, 86400
# What HTCondor-CE asks for, less its expression for the scaling factor.
PEERS_ATTRIBUTES = """GlobalJobId Owner RemoteWallClockTime RemoteUserCpu RemoteSysCpu JobStartDate EnteredCurrentStatus
ResidentSetSize_RAW ImageSize_RAW RequestCpus"""
PARSER = """
import sys
sys.path.insert(0, sys.argv[1])
from apel.parsers.htcondor import HTCondorParser
parse = HTCondorParser("UKI-EXAMPLE", "ce.example.org", True).parse
print(sum(parse(line) is not None for line in sys.stdin))
"""


class Cost(NamedTuple):
    wall: float
    cpu: float
    megabytes: float


def cost(began: float, *processes: subprocess.Popen) -> Cost:
    ends = [os.wait4(each.pid, 0) for each in processes]
    assert not any(status for _, status, _ in ends)
    cpu = sum(used.ru_utime + used.ru_stime for *_, used in ends)
    return Cost(time.monotonic() - began, cpu, max(used.ru_maxrss for *_, used in ends) / 1024)


def write_history(file: Path, numbers: range, total: int) -> None:
    """Jobs of 200 users in 8 VOs, on 2,000 nodes of 5 strengths, ending in the course of March."""
    rng, marks = random.Random(numbers.start), {"end": 1_900_000_000, "wall": 77_777, "cpu": 55_555}
    specs = "[ HEPscore23 = {score} ]"
    text = as_history(
        ad(
            "{n}",
            **marks,
            cores="{cores}",
            vo="{vo}",
            user="{user}",
            node="{node}",
            MachineAttrApelSpecs0=specs,
        )
    )
    for name, mark in (marks | {"start": 1_899_922_223, "queued": 1_899_922_163}).items():
        text = text.replace(str(mark), f"{{{name}}}")
    text = re.sub(r"\{(\w+)\}", r"%(\1)s", text)
    with file.open("a") as history:
        for n in numbers:
            end, wall, user, node = (
                MARCH + n * 31 * DAY // total,
                rng.randrange(DAY),
                rng.randrange(USERS),
                rng.randrange(NODES),
            )
            cores = rng.choice((1, 1, 8))
            times = {
                "end": end,
                "wall": wall,
                "cpu": wall * cores * 9 // 10,
                "start": end - wall,
                "queued": end - wall - 60,
            }
            who = {
                "n": n,
                "user": f"user{user}",
                "vo": f"vo{user % 8}",
                "node": f"wn{node}",
                "score": 10.5 + node % 5,
            }
            history.write(text % {**times, **who, "cores": cores})


def kuntur(grid: Grid, *words: object) -> Cost:
    began, argv = time.monotonic(), [*grid.command, "accounting", *map(str, words)]
    return cost(began, subprocess.Popen(argv, cwd=grid.folder, env=grid.env, stdout=subprocess.DEVNULL))


def ours(grid: Grid, history: Path, count: int) -> Cost:
    """Two commands, into a new ledger."""
    for name in ("state", "outgoing"):
        shutil.rmtree(grid.folder / name, ignore_errors=True)
    costs = [kuntur(grid, "ingest", history), kuntur(grid, "publish")]
    assert sum(file.read_bytes().count(b"\n%%\n") for file in queued(grid.folder / "outgoing")) == count
    walls, cpus, sizes = zip(*costs, strict=True)
    return Cost(sum(walls), sum(cpus), max(sizes))


def peers(history: Path, count: int, apel: Path | None, python: str) -> Cost:
    """Without a checkout its lines are only counted, which flatters the peer."""
    formats = [
        word
        for name in PEERS_ATTRIBUTES.split()
        for word in ("-format", "%s|" if name in ("GlobalJobId", "Owner") else "%d|", name)
    ]
    formats[-2] += "\n"
    tool = find_runtime(CondorConfig(), lambda *_: None).program("condor_history")
    began, argv = time.monotonic(), [tool, "-file", history, "-forwards", *formats]
    lister = subprocess.Popen(argv, env={"CONDOR_CONFIG": os.devnull}, stdout=subprocess.PIPE)
    argv = [python, "-B", "-c", PARSER, apel] if apel else ["wc", "-l"]
    parser = subprocess.Popen(argv, stdin=lister.stdout, stdout=subprocess.PIPE)
    assert int(parser.stdout.read()) == count
    return cost(began, lister, parser)


def add_months(grid: Grid, months: int) -> None:
    """Copies of March, made in SQL, as earlier months with 31 days."""
    earlier = [
        "2026-01",
        "2025-12",
        "2025-10",
        "2025-08",
        "2025-07",
        "2025-05",
        "2025-03",
        "2025-01",
        "2024-12",
    ]
    db = sqlite3.connect(grid.state / "accounting/accounting.db")
    db.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = -500000")
    (count,) = db.execute("SELECT max(number) FROM jobs").fetchone()
    for copy, month in enumerate(earlier[:months], 1):
        values = {"by": copy * count, "shift": Period.of(month).since - MARCH, "month": month, "count": count}
        db.execute(
            """INSERT INTO jobs SELECT number + :by, :month || id, traits, node, start + :shift, end + :shift,
            wall, cpu, memory, virtual_memory, 0, 0, 0 FROM jobs WHERE number <= :count""",
            values,
        )
        db.execute(
            """INSERT INTO totals SELECT :month, traits, jobs, wall, cpu, measured_wall, 0, 0, 0,
            first + :by, last + :by FROM totals WHERE month = '2026-03'""",
            values,
        )
        db.commit()
    db.close()


def report_cost(grid: Grid, config: AccountingConfig) -> tuple[float, float, object]:
    """Seconds of CPU for the whole command, and for the query alone; and the report."""
    command = min(kuntur(grid, "report", "--month", "2026-03", "--by", "vo,user").cpu for _ in range(3))
    queries = []
    for _ in range(9):
        began, ledger = time.process_time(), Ledger(grid.state / "accounting", config)
        result = report(ledger, ["vo", "user"], Period.of("2026-03"), {})
        ledger.db.close()
        queries.append(time.process_time() - began)
    return command, statistics.median(queries), result


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--jobs", type=int, default=1_000_000, help="the largest history; 4 kB of disk for each"
    )
    parser.add_argument(
        "--apel", type=Path, default=os.environ.get("KUNTUR_TEST_APEL"), help="APEL's checkout"
    )
    parser.add_argument(
        "--python", default=os.environ.get("KUNTUR_TEST_APEL_PYTHON", sys.executable), help="for it"
    )
    options, met = parser.parse_args(), []
    most = options.jobs
    with tempfile.TemporaryDirectory() as scratch:
        grid, history, written, sizes = Grid(Path(scratch), SECTION), Path(scratch, "history"), 0, []
        for count in (most // 10, most * 3 // 10, most):
            write_history(history, range(written, written := count), most)
            os.sync()
            we = ours(grid, history, count)
            sizes.append(we.megabytes)
            size = history.stat().st_size / count
            print(
                f"{count:,} ads of {size:,.0f} bytes: {we.wall:.1f} s, {we.cpu:.1f} s of CPU, {we.megabytes:.0f} MB"
            )
            if count < most:
                they = peers(history, count, options.apel, options.python)
                peer = "condor_history and APEL's parser" if options.apel else "condor_history alone"
                ratio = they.wall / we.wall  # each side has two processes
                finding = f"  {peer}: {they.wall:.1f} s, {they.cpu:.1f} s of CPU"
                finding += f" ({they.cpu / we.cpu:.1f} times ours); {ratio:.1f} times our wall time"
                met.append(judge(f"{finding}, target {FASTER}", ratio >= FASTER))
        history.unlink()
        growth = sizes[-1] / sizes[0]
        met.append(judge(f"Memory at ten times the jobs: {growth:.2f} times, target {FLAT}", growth <= FLAT))
        config = load_config(grid.folder / "kuntur.toml").accounting
        small = report_cost(grid, config)
        add_months(grid, 9)
        large = report_cost(grid, config)
        assert (
            small[2] == large[2]
            and grid.json("accounting", "report")["totals"]["allocations"]["jobs"] == 10 * most
        )
        for name, before, after in zip(("command", "query"), small, large, strict=False):
            finding = f"A month's report, the {name}: {before * 1000:.0f} ms of CPU from {most:,} jobs"
            finding += f", {after * 1000:.0f} ms from {10 * most:,}; {after / before:.2f} times, target {REPORT_COST}"
            met.append(judge(finding, after <= REPORT_COST * before))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
