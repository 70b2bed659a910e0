"""One schedd's waiting jobs. The schedd groups them, so the cost here follows shapes, not jobs."""

from collections import defaultdict
from collections.abc import Sequence

from kuntur.condor.ads import Ad
from kuntur.frontend.matching import RUNNABLE
from kuntur.frontend.model import Shape
from kuntur.frontend.schedds import Schedd

_FACTORY = "JobMaterializeDigestFile"  # only jobs that are materialised late have one, one for each cluster
_BOOKKEEPING = {"Id", "JobCount", "JobIds", "ServerTime", "MyType", "TargetType", _FACTORY}
_CLUSTER = [_FACTORY, "TotalSubmitProcs", "JobMaterializeNextProcId", "JobMaterializeLimit", "JobsPresent"]


def waiting(schedd: Schedd, attributes: Sequence[str], constraint: str = "true") -> list[Shape]:
    # The schedd tests each group against the constraint too, and a group lacks most attributes.
    wanted = f"MyType is undefined || ({constraint}) && ({RUNNABLE})"
    rows = schedd.jobs("-group-by", constraint=wanted, attributes=[*attributes, _FACTORY])
    counts = [whole(row.get("JobCount")) for row in rows]
    by_factory = defaultdict(list)
    for index, row in enumerate(rows):
        if row.get(_FACTORY):
            by_factory[row[_FACTORY]].append(index)
    for cluster in (
        schedd.jobs("-factory", constraint="!JobMaterializePaused", attributes=_CLUSTER) if by_factory else ()
    ):
        _spread(_yet_to_come(cluster), by_factory[cluster.get(_FACTORY)], counts)
    return [
        Shape(
            {name: value for name, value in row.items() if name not in _BOOKKEEPING},
            count,
            str(row.get("JobIds", "")).partition(" ")[0],
        )
        for row, count in zip(rows, counts, strict=True)
    ]


def whole(value: object) -> int:
    return int(value) if isinstance(value, int | float) and abs(value) < 2**62 else 0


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
