"""The operator's rules: which group a job belongs to, and which slots it may use."""

from collections.abc import Iterator

import numpy as np

from kuntur.condor.expr import checked
from kuntur.frontend.config import FrontendConfig
from kuntur.frontend.matching.grid import grid
from kuntur.frontend.matching.logic import Outcomes, holds
from kuntur.frontend.matching.table import Indices, Table
from kuntur.frontend.promises import image_rule


def rule_texts(config: FrontendConfig) -> Iterator[str]:
    yield checked(config.match)
    yield checked(image_rule(config))
    for group in config.all_groups.values():
        yield checked(group.query)
        yield checked(group.match)


def of_job_alone(text: str, jobs: Table, now: float) -> Outcomes:
    return grid(text, jobs, Table.of([{}]), now).expanded()[:, 0]


def groups_of(jobs: Table, config: FrontendConfig, now: float) -> Indices:
    """The index of the first group whose query each job meets, or -1."""
    groups = np.full(jobs.length, -1)
    for index, group in reversed(list(enumerate(config.all_groups.values()))):
        groups[holds(of_job_alone(checked(group.query), jobs, now))] = index
    return groups
