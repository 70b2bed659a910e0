"""One schedd's waiting jobs. The schedd groups them, so the cost here follows shapes, not jobs."""

from collections import defaultdict

from kuntur.condor.ads import Ad, whole
from kuntur.frontend.autoclusters import PLAIN, plain_jobs
from kuntur.frontend.config import FrontendConfig
from kuntur.frontend.matching import RUNNABLE, group_jobs, job_attributes
from kuntur.frontend.model import Shape
from kuntur.frontend.schedds import Schedd

_FACTORY = "JobMaterializeDigestFile"  # only jobs that are materialised late have one, one for each cluster
_GOING_ON = "(JobMaterializePaused ?: 0) == 0"
_CLUSTER = [_FACTORY, "TotalSubmitProcs", "JobMaterializeNextProcId", "JobMaterializeLimit", "JobsPresent"]


def all_waiting(schedd: Schedd, config: FrontendConfig, expected: int | None) -> list[Shape]:
    """`expected` is about how many there are, if known. It only chooses the cheaper way to ask."""
    quick = plain_jobs(schedd, job_attributes(config), expected)
    if quick is None:
        return waiting(schedd, config, "true")
    groups, more = quick
    return group_jobs([*groups, *(_grouped(schedd, config, f"!({PLAIN})") if more else ())], config)


def waiting(schedd: Schedd, config: FrontendConfig, constraint: str) -> list[Shape]:
    return group_jobs(_grouped(schedd, config, constraint), config)


def _grouped(schedd: Schedd, config: FrontendConfig, constraint: str) -> list[Ad]:
    rows = schedd.groups(f"({constraint}) && ({RUNNABLE})", [*job_attributes(config), _FACTORY])
    counts = [whole(row.get("JobCount")) for row in rows]
    by_factory = defaultdict(list)
    for index, row in enumerate(rows):
        if row.get(_FACTORY):
            by_factory[row[_FACTORY]].append(index)
    if by_factory:
        for cluster in schedd.jobs("-factory", constraint=_GOING_ON, attributes=_CLUSTER):
            _spread(_yet_to_come(cluster), by_factory[cluster.get(_FACTORY)], counts)
    return [{**row, "JobCount": count} for row, count in zip(rows, counts, strict=True)]


def _yet_to_come(cluster: Ad) -> int:
    """max_materialize caps how many can run at once; max_idle does not."""
    remaining = whole(cluster.get("TotalSubmitProcs")) - whole(cluster.get("JobMaterializeNextProcId"))
    limit = whole(cluster.get("JobMaterializeLimit"))
    return max(min(remaining, limit - whole(cluster.get("JobsPresent"))) if limit else remaining, 0)


def _spread(extra: int, indexes: list[int], counts: list[int]) -> None:
    """Jobs to come are taken to be like their cluster's waiting ones, in the same proportions."""
    present = sum(counts[index] for index in indexes)
    for index in indexes:
        share = extra * counts[index] // present
        extra, present = extra - share, present - counts[index]
        counts[index] += share
