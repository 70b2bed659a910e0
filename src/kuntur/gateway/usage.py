"""What accounting is told of a job's run."""

import json
import math
import re

from kuntur.gateway.description import Resources
from kuntur.gateway.job import Job, Usage


def usage_record(job: Job, usage: Usage, diag: str, now: float) -> dict[str, object]:
    """The job can write its own diag, so its times are held within what the gateway saw."""
    offered, who = job.offered or job.accepted, job.identity
    end = usage.ended if usage.ended and offered - 1 <= usage.ended <= now else now
    wall = end - (usage.started or end) if usage.walltime is None else usage.walltime
    wall = round(min(max(wall, 0), now - offered))
    asked = job.placement.resources if job.placement else Resources()
    nodes = math.ceil((asked.cpus or 1) / (asked.cpus_per_node or asked.cpus or 1))
    given = re.search(r"(?m)^Processors=([1-9][0-9]{0,5})$", diag[:2000])
    times = [each for each in (usage.user_time, usage.system_time) if each is not None]
    credential = "group" if who.kind == "token" else "fqan"
    return {
        "kuntur": "gateway",
        "tag": f"{job.tag}.0",
        "handle": job.handle,
        "backend": json.loads(job.site)[0],
        "queue": job.placement and job.placement.queue,
        "account": job.account,
        "user": who.subject,
        "issuer": who.issuer if who.kind == "token" else None,
        "vo": who.vo,
        credential: next(iter(who.groups), None),
        "node": ",".join(usage.nodes[:10]),
        "cores": int(given[1]) * (nodes if asked.whole_node else 1) if given else asked.cpus or 1,
        "nodes": nodes,
        "start": round(end) - wall,
        "end": round(end),
        "wall": wall,
        "cpu": round(sum(times)) if times else None,
        "memory": usage.memory,
    }
