"""The queue of a schedd that need not be running."""

import re
from pathlib import Path


def holds_jobs(queue_log: Path) -> bool:
    """In the log of a queue, 101 adds a job, 102 removes one and 103 sets an attribute."""
    live = set()
    change = re.compile(
        rb'(10[12]) ([1-9]\d*\.\d+)\b|103 (\S+) (?:KunturForgotten true|Managed "ScheddDone")'
    )
    if queue_log.exists():
        with queue_log.open("rb") as lines:
            for found in filter(None, map(change.match, lines)):
                if found[1] == b"101":
                    live.add(found[2])
                else:
                    live.discard(found[2] or found[3])
    return bool(live)
