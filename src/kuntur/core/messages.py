"""What frontends and factories tell each other. Each message travels as one ClassAd."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from kuntur.core.attributes import Scalar as Scalar
from kuntur.core.payload import Payload


@dataclass(frozen=True)
class Size:
    cpus: int
    memory: int  # MB
    disk: int  # MB
    gpus: int = 0


@dataclass(frozen=True)
class Health:
    """How an entry's recent pilots fared."""

    queue_wait: float | None = None  # seconds, the median of the last few that started
    failures: int = 0  # submissions or pilots that have failed in a row
    last_failure: str = ""
    retry_at: float = 0  # after failures the factory submits nothing before this time, then one pilot
    startup: float | None = None  # seconds from the start of the last pilot that joined the pool until it did
    outwaited: float = 0  # the longest wait of those cancelled since a pilot last started
    timed_at: float | None = None  # when a pilot last started, or was cancelled after a wait worth noting

    def stale(self, now: float) -> bool:
        """Whether the waits are too old to say much of the site's queue."""
        return self.timed_at is not None and now - self.timed_at > 3 * 3600

    @property
    def probing(self) -> bool:
        """Whether so many have failed that the entry gets one pilot at a time."""
        return self.failures >= 3


@dataclass(frozen=True)
class Pilots:
    """One group's pilots at one entry."""

    group: str
    queued: int = 0
    running: int = 0
    starting: tuple[str, ...] = ()  # ids of running pilots so young that their slots may be yet to appear
    oldest_queued: float | None = None  # when the longest-waiting one was submitted
    queue_note: str = ""  # the batch system's word on why they wait
    unused: int = 0  # pilots in a row that joined the pool and left without running a job
    last_unused: float = 0  # when the last of those left


@dataclass(frozen=True)
class Offer:
    """Factory to frontend: an entry, and the state of the pilots there."""

    name: str
    size: Size
    accepts_for: int  # seconds from a pilot's start until it takes no new job
    runs_for: int  # seconds from a pilot's start until its jobs are ended
    max_pilots: int
    max_queued: int
    priority: int = 0  # higher is preferred
    attrs: Mapping[str, Scalar] = field(default_factory=dict)
    down: str = ""  # the reason, during a downtime
    health: Health = Health()
    pilots: tuple[Pilots, ...] = ()
    cut_short: tuple[str, ...] = ()  # pilots that lately ended, perhaps with jobs still on them
    queue_timeout: int = 0  # the longest that a pilot may wait, and so its token must last
    revision: str = ""  # changes with the entry's configuration
    public_key: str = ""  # credentials are sealed to it


@dataclass(frozen=True)
class Request:
    """Frontend to factory: the pilots to keep for one group at one entry."""

    vo: str
    group: str
    entry: str
    pressure: int  # keep this many queued,
    max_pilots: int  # while queued and running together are fewer than this
    keep_queued: int | None = None  # cancel queued pilots beyond this many; None cancels nothing
    warm: int = 0  # this many do not leave when idle
    group_limit: int | None = None  # over all entries; the factory holds these too, for it counts first
    pool_limit: int | None = None
    lifetime: int = 60  # seconds until the request expires, unless it is sent again
    collector: str = ""  # the pool to join
    start: str = "true"  # the slot's START
    idle_timeout: int = 600
    payload: Payload = field(default_factory=Payload)
    sealed_token: str = ""
    token_problem: str = ""  # why there is none
