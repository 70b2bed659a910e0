"""Bulk submission to a real schedd, with and without the batch policy: all three rules, 10,000 users, 500 groups.

A third schedd has one submit requirement that is always true: the price that HTCondor asks for any rule at all.
"""

import argparse
import contextlib
import os
import resource
import statistics
import sys
import tempfile
import time
from pathlib import Path

import psutil

from bench.live import judge

from support.policy_pool import QUEUE_ONLY, PolicyPool, Queue, account_for  # isort: skip

MOST = 0.2
FILES = "output = out.$(Cluster).$(Process)\nerror = err.$(Cluster).$(Process)\nlog = log.$(Cluster)\n"
ANY_RULE = "SUBMIT_REQUIREMENT_NAMES = Any\nSUBMIT_REQUIREMENT_Any = true\n"
FLAVOURS = ("espresso", "longlunch", "workday", "tomorrow")


def policy(user: str) -> str:
    text = '[policy]\nslot_shares = { tomorrow = "50%", nextweek = "10%" }\n'
    for group in range(500):
        members = [f"user{group * 20 + place}" for place in range(20)] + [user] * (group in (1, 2))
        name = f"g{group - group % 10}" + f".s{group}" * bool(group % 10)
        text += f"[policy.groups.{name}]\nmembers = {members}\n"
    return text


def shapes(jobs: int) -> dict[str, list[tuple[str, str]]]:
    """Each is a list of calls of condor_submit: the lines of a file, and its queue statement."""
    items = (f"{n} {1 + n % 4} {500 + n % 1500} {FLAVOURS[n % 4]}\n" for n in range(jobs))
    varied = (
        'arguments = $(n)\nrequest_cpus = $(cores)\nrequest_memory = $(memory)\n+JobFlavour = "$(kind)"\n'
    )
    usual = f'{FILES}arguments = $(Process)\n+JobFlavour = "workday"\n'
    return {
        "one cluster": [(usual, f"queue {jobs}")],
        "item data, varied requests": [
            (
                f"{FILES}{varied}accounting_group = g0.s2",
                f"queue n, cores, memory, kind from (\n{''.join(items)})",
            )
        ],
        "clusters of 10, a call each": [(usual, "queue 10")] * (jobs // 100),
        "one cluster, no files or log": [("", f"queue {jobs}")],
    }


class Side:
    def __init__(self, pool: PolicyPool) -> None:
        self.queue: Queue = pool.queue()
        daemons = psutil.Process(pool.master.pid).children()
        self._schedd = next(each for each in daemons if "condor_schedd" in " ".join(each.cmdline()))

    def _cpu(self) -> float:
        tools = resource.getrusage(resource.RUSAGE_CHILDREN)
        schedd = int(Path(f"/proc/{self._schedd.pid}/schedstat").read_text().split()[0]) / 1e9
        return tools.ru_utime + tools.ru_stime + schedd

    def time(self, calls: list[tuple[str, str]]) -> tuple[float, float]:
        """Wall and CPU seconds, until condor_submit returns."""
        cpu, began = self._cpu(), time.monotonic()
        for lines, queue in calls:
            self.queue.submit(lines, queue)
        return time.monotonic() - began, self._cpu() - cpu


def compare(sides: list[Side], name: str, calls: list[tuple[str, str]], rounds: int, clock: int) -> bool:
    """The sides take turns, and each round's ratio counts, so that a change in the machine's load cancels out."""
    times = []
    for turn in range(rounds):
        order = sides[turn % 3 :] + sides[: turn % 3]
        taken = {side: side.time(calls) for side in order}
        times.append([taken[side] for side in sides])

    def extra(side: int, clock: int) -> float:
        return statistics.median(each[side][clock] / each[0][clock] for each in times) - 1

    bare = statistics.median(each[0][0] for each in times)
    policy, floor = (f"{extra(side, 0):+.0%} wall, {extra(side, 1):+.0%} CPU" for side in (1, 2))
    return judge(f"{name}: {bare:.2f} s bare; policy {policy}; an empty rule {floor}", extra(1, clock) < MOST)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=3000, help="in each submission")
    parser.add_argument("--rounds", type=int, default=6)
    parser.add_argument("--cpu", action="store_true", help="judge by CPU time, as on a busy machine")
    options = parser.parse_args()
    os.umask(0o022)
    met = []
    with tempfile.TemporaryDirectory() as scratch:
        (folder := Path(scratch)).chmod(0o755)
        for number, (name, calls) in enumerate(shapes(options.jobs).items()):
            with contextlib.ExitStack() as stack:
                settings = f"{QUEUE_ONLY}PERIODIC_EXPR_INTERVAL = 60\nSCHEDD_MIN_INTERVAL = 5\n"
                pools = [
                    PolicyPool(folder / f"{side}{number}", settings + more)
                    for side, more in (("bare", ""), ("rule", ""), ("none", ANY_RULE))
                ]
                pools[1].apply(policy(account_for("analyst").name))
                sides = [Side(stack.enter_context(pool)) for pool in pools]
                assert "not a flavour" in sides[1].queue.refusal('+JobFlavour = "none"')
                met.append(compare(sides, name, calls, options.rounds, int(options.cpu)))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
