"""What a site offers. Resource ads, GLUE2 and JSON are all renderings of this."""

from dataclasses import dataclass, field

from kuntur.catalog.config import Benchmark


@dataclass(frozen=True)
class Resource:
    """Nodes of one shape in one queue. Its sizes are the most that a job may ask for; 0 if they are unknown."""

    name: str
    queue: str = ""
    cpus: int = 0
    memory: int = 0  # MB
    gpus: int = 0
    walltime: int = 0  # seconds; 0 is no limit
    vos: tuple[str, ...] = ()  # none is all
    total_cpus: int = 0  # of all its nodes
    memory_per_cpu: int = 0  # that its nodes have, whatever the limits
    whole_node: bool = False
    closed: bool = False  # its partition is not up
    os: str = ""
    # An HTCondor-CE's admin may say more.
    is_pilot: bool = False  # then its sizes are those of the pilot that the site wants
    max_pilots: int = 0
    vo_tag: str = ""

    def welcomes(self, vo: str) -> bool:
        return not self.vos or vo.lower() in map(str.lower, self.vos)


@dataclass(frozen=True)
class Jobs:
    total: int = 0
    running: int = 0
    waiting: int = 0  # in the batch system
    staging: int = 0
    before_batch: int = 0


@dataclass(frozen=True)
class NodeKind:
    """As it is, whatever a queue's limits leave of it."""

    cpus: int
    memory: int
    gpus: int
    count: int


@dataclass(frozen=True)
class Share:
    """One of a gateway's queues."""

    name: str
    batch_system: str
    listed: bool
    closed: bool
    max_cpus: int | None
    max_memory: int | None
    max_walltime: int | None
    default_walltime: int | None
    vos: tuple[str, ...]
    os: str
    platform: str
    benchmark: Benchmark | None
    nodes: tuple[NodeKind, ...]
    resources: tuple[Resource, ...]
    jobs: Jobs = field(default_factory=Jobs)
    jobs_by_vo: dict[str, Jobs] = field(default_factory=dict)


@dataclass(frozen=True)
class Outage:
    start: float
    end: float | None
    reason: str


@dataclass(frozen=True)
class Site:
    name: str
    resource: str  # this gateway's name within the site
    host: str
    version: str
    quality: str
    doors: dict[str, str]  # "arc" has a URL, and "condor" has "SCHEDD HOST:PORT"
    shares: tuple[Share, ...]
    cpus: int  # of the listed queues; a node that is in several counts once
    runtimes: tuple[tuple[str, str], ...]  # each name and version
    keep_sessions: int
    refresh: int
    jobs: Jobs
    downtime: Outage | None


@dataclass(frozen=True)
class Listing:
    """A site as a catalog shows it. Only `site` is the collector's word; the rest is the site's own."""

    site: str
    resource: str = ""
    group: str = ""
    batch_systems: str = ""
    doors: tuple[str, ...] = ()  # as values of grid_resource
    heard: int = 0
    absent: bool = False
    draining: bool = False
    resources: tuple[Resource, ...] = ()
    fault: str = ""  # why it cannot be read

    @property
    def state(self) -> str:
        return "absent" if self.absent else "draining" if self.draining else "up"
