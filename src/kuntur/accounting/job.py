"""What one source says of one job, and what cannot be true of any."""

import hashlib
import time
from collections import Counter
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

ALLOCATION, PAYLOAD = "allocation", "payload"
NOT_MEASURED = -1
NEVER_RAN, NOT_ENDED = "never ran", "not ended"
NO_ID = frozenset(["", "undefined", "error", "none", "null"])  # APEL's server takes the last two for no id

_DAY = 86400
_YEAR_2000 = 946_684_800
_CORES_IN_A_NODE, _NODES = 4096, 100_000
_UNASKED_CORES = 512  # a job may use more than it asked for


class Source(IntEnum):
    """The first is the most trusted about times."""

    HTCONDOR = 1
    SACCT = 2
    COMPLETIONS = 3
    GATEWAY = 4
    PILOT = 5


class Traits(NamedTuple):
    """What many jobs have in common. The ledger stores each combination once, and keeps totals by it."""

    source: int
    kind: str = ALLOCATION
    site: str = ""  # if it is not this one
    entry: str = ""
    queue: str = ""
    account: str = ""
    user: str = ""
    fqan: str = ""
    vo: str = ""
    cores: int = 1
    nodes: int = 1
    is_pilot: int = 0
    # What the node advertised, for each core:
    hepscore23: float = 0
    hepspec: float = 0
    scaling: float = 0


class Job(NamedTuple):
    """Times are raw seconds. Only reports and messages apply a node's strength."""

    id: str
    traits: Traits
    node: str
    start: int
    end: int
    wall: int
    cpu: int = NOT_MEASURED
    memory: int = 0  # KB
    virtual_memory: int = 0
    # A pilot's core-seconds. The rest were idle.
    validating: int = 0
    working: int = 0
    draining: int = 0


class FlawError(Exception):
    """The record is incomplete or impossible."""

    def __init__(self, reason: str, job: str = "") -> None:
        super().__init__(reason)
        self.job = job


class NoUsageError(Exception):
    """The record is sound, but there is nothing in it to count."""


class Aside(NamedTuple):
    source: Source
    job: str  # "" if not even that is known
    reason: str
    text: str  # lines of "Name = value"

    @property
    def id(self) -> str:
        return hashlib.sha256(f"{self.source:d} {self.job or self.text}".encode()).hexdigest()[:10]


@dataclass
class Harvest:
    """What one piece of a source held."""

    jobs: list[Job] = field(default_factory=list)
    aside: list[Aside] = field(default_factory=list)
    skipped: Counter[str] = field(default_factory=Counter)


def own_id(tag: str, handle: str) -> str:
    """Of a job that Kuntur submitted. The batch system's number keeps apart a job that borrows its name."""
    return f"kuntur-{tag}" if handle in ("", tag) else f"kuntur-{tag}#{handle}"


def latest_end() -> float:
    return time.time() + _DAY


def flaw(job: Job, latest: float) -> str:
    name, traits, _, start, end, wall, cpu = job[:7]
    cores, nodes = traits.cores, traits.nodes
    if not (0 < nodes <= _NODES and 0 < cores <= _CORES_IN_A_NODE * nodes):
        return f"{cores:,} cores on {nodes:,} node{'s' * (nodes != 1)} are impossible"
    if not _YEAR_2000 < start <= end <= latest:
        when = "in the future" if end > latest else "before it started"
        return "it started before the year 2000" if start <= _YEAR_2000 else f"it ended {when}"
    if not 0 <= wall <= end - start + _DAY:
        return f"a wall time of {wall:,} s is impossible in {end - start:,} s"
    if not NOT_MEASURED <= cpu <= (wall + 60) * (cores + _UNASKED_CORES):
        return f"a CPU time of {cpu:,} s is impossible in a wall time of {wall:,} s"
    if len(name) < 10 and name.lower() in NO_ID:
        return "it has no id"
    if len(name) > 255 or not (name.isascii() and name.isprintable()) or "%" in name:
        return "its id is not 1 to 255 characters of ASCII without %"
    return ""
