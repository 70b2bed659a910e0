"""A long queue, read from the groups that its schedd already keeps for the negotiator.

Grouping on request costs a schedd some 15 µs for each job. Its autoclusters cost nothing, but they hold jobs in
every state, lack those that are newer than the last negotiation, and may ignore attributes that we read.
"""

import re
from collections import Counter
from collections.abc import Sequence

from kuntur.condor.ads import Ad, Expr, whole
from kuntur.frontend.matching.reach import attribute_references
from kuntur.frontend.schedds import Schedd

LONG_QUEUE = 5000
# Counted by their autoclusters. All other jobs are taken off those, and grouped on request if they can run.
PLAIN = (
    "JobStatus =?= 1 && JobUniverse =?= 5 && DeferralTime is undefined && AutoClusterId isnt undefined"
    " && JobMaterializeDigestFile is undefined"
)


def plain_jobs(
    schedd: Schedd, attributes: Sequence[str], expected: int | None
) -> tuple[list[Ad], bool] | None:
    """Groups with a JobCount, and whether any other job is idle. None where grouping on request is better."""
    if expected is not None and expected < LONG_QUEUE:
        return None
    listing = schedd.tools.run(
        "condor_q", *schedd.selector, "-allusers", "-autocluster", "-af", "AutoClusterId", "JobCount"
    )
    before = Counter(
        {int(key): int(count) for key, count in re.findall(r"^(\d+) (\d+)$", listing, re.MULTILINE)}
    )
    if before.total() < LONG_QUEUE or (expected is not None and expected < before.total() / 4):
        return None
    others = schedd.jobs("-group-by", constraint=f"!({PLAIN})", attributes=["AutoClusterId", "JobStatus"])
    sample = schedd.jobs(
        "-limit", "1", constraint="AutoClusterId >= 0", attributes=["AutoClusterId", "AutoClusterAttrs"]
    )
    rows = {whole(row.get("AutoClusterId")): row for row in schedd.jobs("-autocluster", constraint="true")}
    row = rows.get(whole(sample[0].get("AutoClusterId"))) if sample else None
    if row is None or not {name.lower() for name in attributes} <= _significant(sample[0], row):
        return None
    taken_off: Counter[int] = Counter()
    for other in others:
        if "AutoClusterId" in other:
            taken_off[whole(other["AutoClusterId"])] += whole(other.get("JobCount"))
    # Jobs come and go between the queries. Too many for a moment cancels no pilot; too few might.
    counts = {key: max(before[key], whole(row.get("JobCount"))) - taken_off[key] for key, row in rows.items()}
    groups: list[Ad] = [{**rows[key], "JobCount": count} for key, count in counts.items() if count > 0]
    return groups, any(other.get("JobStatus") == 1 for other in others)


def _significant(job: Ad, its_row: Ad) -> set[str]:
    """A job lists the attributes that count for every job, then those that its own expressions refer to."""
    names = str(job.get("AutoClusterAttrs")).lower().split(",")
    texts = (value.text for value in its_row.values() if isinstance(value, Expr))
    referred_to = {reference.name.lower() for text in texts for reference in attribute_references(text)}
    while names and names[-1] in referred_to:
        names.pop()
    return set(names)
