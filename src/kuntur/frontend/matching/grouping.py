"""From an ad for each job to a shape for each set of jobs that matching cannot tell apart."""

import time
from collections.abc import Iterable
from itertools import islice
from pathlib import Path

import numpy as np

from kuntur.condor.adfiles import read_ads
from kuntur.condor.ads import Ad
from kuntur.condor.expr_bulk import FALSE
from kuntur.frontend.config import FrontendConfig
from kuntur.frontend.matching.attributes import RUNNABLE, job_attributes
from kuntur.frontend.matching.rules import of_job_alone, rule_texts
from kuntur.frontend.matching.screen import flaws
from kuntur.frontend.matching.significance import of_every_job
from kuntur.frontend.matching.table import Table
from kuntur.frontend.matching.tally import Tally
from kuntur.frontend.model import Shape

_BATCH = 1024  # few enough ads to stay in the processor's cache


def read_jobs(path: Path | str, config: FrontendConfig) -> list[Shape]:
    """The shapes of the runnable jobs in a file of condor_q's output."""
    return group_jobs(read_ads(path), config)


def group_jobs(jobs: Iterable[Ad], config: FrontendConfig) -> list[Shape]:
    """The runnable jobs' shapes, in order of first appearance. An ad with JobCount stands for that many."""
    tally = Tally(of_every_job(job_attributes(config, RUNNABLE), rule_texts(config)))
    remaining = iter(jobs)
    while batch := list(islice(remaining, _BATCH)):
        tally.add(batch)
    return _runnable(tally.shapes())


def _runnable(shapes: list[Shape]) -> list[Shape]:
    table = Table.of([shape.ad for shape in shapes])
    keep = np.ones(len(shapes), np.bool_)  # a job is left out only on a clear no
    sound = np.delete(np.arange(len(shapes)), list(flaws([RUNNABLE], table, Table.of([{}]))))
    keep[sound] = of_job_alone(RUNNABLE, table.take(sound), time.time()) != FALSE
    return [shape for shape, kept in zip(shapes, keep.tolist(), strict=True) if kept and shape.jobs]
