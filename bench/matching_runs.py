"""One side of one matching case, measured in a process of its own: cold, and with its own peak memory."""

import gc
import resource
import signal
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from bench.matching_cases import DISK_PER_CORE, RULES, Attributes, make_entries, make_jobs
from bench.matching_peer import count_match, load_peer


class Case(NamedTuple):
    rule: str
    jobs: int
    entries: int
    shapes: int


class Measured(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float  # the process's peak, input and libraries included
    counts: dict[str, int]  # matching jobs, by entry
    stopped: bool = False


def _measured(work: Callable[[], Any]) -> tuple[Measured, Any]:
    gc.collect()
    start, cpu_start = time.perf_counter(), time.process_time()
    result = work()
    seconds, cpu_seconds = time.perf_counter() - start, time.process_time() - cpu_start
    return Measured(
        seconds, cpu_seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024, {}
    ), result


class _OutOfTime(BaseException):
    """Not an Exception, which countMatch would swallow."""


def _stop(*_: object) -> None:
    raise _OutOfTime


def run_peer(case: Case, checkout: Path, patience: int) -> Measured:
    library, rule = load_peer(checkout), RULES[case.rule]
    jobs, entries = make_jobs(rule, case.jobs, case.shapes), make_entries(rule, case.entries)
    match_attrs = ["RequestCpus", "RequestMemory", *rule.reads]

    def count_or_stop() -> dict[str, int] | None:
        signal.signal(signal.SIGVTALRM, _stop)
        signal.setitimer(signal.ITIMER_VIRTUAL, patience)
        try:
            return count_match(library, rule.python, jobs, entries, match_attrs)
        except _OutOfTime:
            return None
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)

    measured, counts = _measured(count_or_stop)
    if counts is not None:
        return measured._replace(counts=counts)
    few = dict(list(entries.items())[:: len(entries) // 8 + 1])  # so that the two sides are still compared
    return measured._replace(counts=count_match(library, rule.python, jobs, few, match_attrs), stopped=True)


def make_offers(entries: Mapping[str, Attributes]) -> list[Any]:
    from kuntur.core.messages import Offer, Size

    return [
        Offer(
            name,
            Size(attrs["GLIDEIN_CPUS"], attrs["GLIDEIN_MaxMemMBs"], attrs["GLIDEIN_CPUS"] * DISK_PER_CORE),
            accepts_for=attrs["GLIDEIN_Max_Walltime"] * 3 // 4,
            runs_for=attrs["GLIDEIN_Max_Walltime"],
            max_pilots=10_000,  # glideinWMS's default
            max_queued=100,
            attrs=attrs,
        )
        for name, attrs in entries.items()
    ]


def run_kuntur(case: Case) -> Measured:
    # Here, so that the peer's process does not carry our libraries.
    from kuntur.frontend.config import FrontendConfig
    from kuntur.frontend.matching import group_jobs, match
    from kuntur.frontend.model import Snapshot
    from kuntur.frontend.planner import plan

    rule = RULES[case.rule]
    jobs, offers = make_jobs(rule, case.jobs, case.shapes), make_offers(make_entries(rule, case.entries))
    config = FrontendConfig(match=rule.classad)

    def group_and_plan() -> Snapshot:
        snapshot = Snapshot(time.time(), offers, group_jobs(jobs.values(), config))
        plan(snapshot, config)
        return snapshot

    measured, snapshot = _measured(group_and_plan)
    matches = match(snapshot, config)
    counts = (matches.jobs @ matches.fits).tolist()
    return measured._replace(counts={offer.name: count for offer, count in zip(offers, counts, strict=True)})
