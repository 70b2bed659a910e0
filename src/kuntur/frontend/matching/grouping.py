"""From an ad for each job to a shape for each set of jobs that matching cannot tell apart."""

import time
from collections.abc import Hashable, Iterable, Sequence
from pathlib import Path

from kuntur.condor.adfiles import read_ads
from kuntur.condor.ads import Ad, Expr
from kuntur.core.messages import Offer
from kuntur.frontend.config import FrontendConfig
from kuntur.frontend.matching.attributes import RUNNABLE, job_attributes
from kuntur.frontend.matching.reach import attribute_references
from kuntur.frontend.matching.rules import true_of
from kuntur.frontend.matching.table import Table
from kuntur.frontend.model import Shape


def read_jobs(path: Path | str, config: FrontendConfig, offers: Sequence[Offer] = ()) -> list[Shape]:
    return group_jobs(read_ads(path), config, offers)


def group_jobs(jobs: Iterable[Ad], config: FrontendConfig, offers: Sequence[Offer] = ()) -> list[Shape]:
    roots = [name.lower() for name in job_attributes(config, offers)]
    found: dict[Hashable, Shape] = {}
    for job in jobs:
        spelled = {name.lower(): name for name in job}
        names = list(roots)
        for name in names:
            if isinstance(value := job.get(spelled.get(name, "")), Expr):
                names += {r.name.lower() for r in attribute_references(value.text)} - set(names)
        ad = {spelled[name]: job[spelled[name]] for name in sorted(names) if name in spelled}
        key = repr(ad)
        count = job.get("JobCount", 1)
        assert isinstance(count, int)
        known = found.get(key) or Shape(ad, 0, f"{job.get('ClusterId')}.{job.get('ProcId')}")
        found[key] = known._replace(jobs=known.jobs + count)
    shapes = list(found.values())
    runnable = true_of(RUNNABLE, Table.of([shape.ad for shape in shapes]), time.time())
    return [shape for shape, keep in zip(shapes, runnable, strict=True) if keep]
