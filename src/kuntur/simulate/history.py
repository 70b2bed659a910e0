"""A pool's history as a workload."""

import logging
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from kuntur.condor.adfiles import read_ads
from kuntur.condor.ads import Ad, Value
from kuntur.core.errors import BadInputError
from kuntur.core.units import plural
from kuntur.frontend.config import FrontendConfig
from kuntur.frontend.matching import group_jobs
from kuntur.simulate.scenario import Job

log = logging.getLogger(__name__)

_WORKER_UNIVERSES = (5, 10, 13)
# What running changed. A request that follows the job's usage falls back to what it was when submitted.
_OUTCOME = {"jobstatus", "memoryusage", "residentsetsize", "deferraltime"}


class _Run(NamedTuple):
    ad: Ad
    submitted: float
    cluster: float
    process: float
    duration: float


def read_history(path: Path, config: FrontendConfig) -> tuple[list[Ad], list[Job]]:
    """The distinct ads, and the jobs with their times counted from the first submission."""
    shapes = group_jobs((run.ad for run in _runs(path) if run), config)
    names = sorted({name for shape in shapes for name in shape.ad})
    ads: dict[tuple[Value, ...], int] = {}
    found, skipped = [], 0
    for run in _runs(path):
        if run:
            found.append((*run[1:], ads.setdefault(tuple(map(run.ad.get, names)), len(ads))))
        else:
            skipped += 1
    if not found:
        raise BadInputError(
            f"{path} has no job that ran on a worker; give the output of `condor_history -long`"
        )
    if skipped:
        log.warning("%s: left out %s that never ran on a worker", path, plural(skipped, "job"))
    # A history is in order of completion, which would queue jobs of one length side by side.
    found.sort()
    return (
        [{name: value for name, value in zip(names, ad, strict=True) if value is not None} for ad in ads],
        [Job(submitted - found[0][0], shape, duration) for submitted, _, _, duration, shape in found],
    )


def _runs(path: Path) -> Iterator[_Run | None]:
    for whole in read_ads(path):
        ad = {name.lower(): value for name, value in whole.items() if name.lower() not in _OUTCOME}
        started, ended = _number(ad, "jobcurrentstartdate"), _number(ad, "completiondate")
        duration = ended - started if 0 < started <= ended else _number(ad, "remotewallclocktime")
        ran = (started or duration) and ad.get("jobuniverse", 5) in _WORKER_UNIVERSES
        numbers = [_number(ad, name) for name in ("qdate", "clusterid", "procid")]
        yield _Run(ad, numbers[0], numbers[1], numbers[2], duration) if ran and numbers[0] else None


def _number(ad: Ad, name: str) -> float:
    value = ad.get(name)
    return value if isinstance(value, int | float) and 0 <= value < 2**40 else 0
