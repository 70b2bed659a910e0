"""What frontends and factories tell each other. Each message travels as one ClassAd."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, is_dataclass, replace

from kuntur.core.attributes import Scalar as Scalar
from kuntur.core.payload import Payload

POOL_TOKEN = "pool_token"
CREDENTIAL_KINDS = (POOL_TOKEN, "token", "proxy", "access_key", "secret_key", "auth_file")
TEST_GROUP = "(test)"  # of the pilots that `kuntur entry test` sends
_NAME = re.compile(r"[A-Za-z0-9][\w.-]{0,99}", re.ASCII)
_CONTROL = re.compile(r"[\x00-\x1f]")
_LONGEST_TEXT = 1024**2
LONGEST_PROBLEM = 1999


def _within_bounds(value: object) -> bool:
    """Whether every number in it is a count or a time that sums and arrays can hold."""
    if isinstance(value, int | float):
        return 0 <= value < 2**40
    if isinstance(value, str):
        return len(value) <= _LONGEST_TEXT
    parts = vars(value).values() if is_dataclass(value) else value if isinstance(value, tuple) else ()
    return all(map(_within_bounds, parts))


def _fits_an_ad(name: str, value: Scalar) -> bool:
    fits = not _CONTROL.search(value) if isinstance(value, str) else abs(value) < 2**63
    return fits and name.isascii() and name.isidentifier()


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
    next_up: str = ""  # the id of the longest-waiting one


@dataclass(frozen=True)
class TestPilot:
    id: str
    steps: tuple[str, ...]
    joined: bool
    ended: bool
    log: str = ""


@dataclass(frozen=True)
class Offer:
    """Factory to frontend: an entry, that frontend's pilots there, and the limits that are left to it."""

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
    revision: str = ""  # changes with the entry's configuration
    crowded: bool = False  # other pilots count against its limits, so a limit of 0 may rise
    limited_by: str = ""  # why max_pilots is less than the entry's own, if it is
    queue_limited_by: str = ""  # and max_queued
    needs: tuple[tuple[str, ...], ...] = ()  # kinds of credential: one of each
    audience: str = ""  # of a token for the site
    cloud: bool = False
    factory: str = ""
    frontends: tuple[str, ...] = ()  # the instances of the VO's that are there; the factory obeys the first
    public_key: str = ""  # credentials are sealed to it
    url: str = ""  # takes the VO's files
    lacks: tuple[str, ...] = ()  # hashes of those that it waits for
    tests: tuple[TestPilot, ...] = ()

    @property
    def is_sound(self) -> bool:
        """Its sender may be anyone's program."""
        return (
            _within_bounds(replace(self, priority=abs(self.priority)))
            and self.size.cpus > 0
            and all(_NAME.fullmatch(name) for name in (self.name, *(each.group for each in self.pilots)))
            and all(_fits_an_ad(name, value) for name, value in self.attrs.items())
            and not _CONTROL.search(self.audience)
            and len(self.public_key) < 500
        )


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
    sealed: str = ""  # its credentials, by kind, as JSON
    problem: str = ""  # why no pilot can be sent, such as a credential that has expired
    revoked: int = 0  # pilots submitted before this time must go
    frontend: str = (
        ""  # which of the VO's sent it, in which of its lives. One with no entry says that it is there.
    )
    standby: bool = False
    test: str = ""  # a tag: send one pilot under it, once
    wants_turn: bool = False  # jobs wait for a place that other VOs' pilots hold
    former: bool = False  # the group is gone, and its pilots' token is renewed only under the same identity

    @property
    def is_sound(self) -> bool:
        """Its sender may be anyone's program."""
        return (
            _within_bounds(self)
            and bool(_NAME.fullmatch(self.group))
            and bool(re.fullmatch(r"[\w.:\[\]?=&-]{0,500}", self.collector, re.ASCII))
            and bool(re.fullmatch("([0-9a-f]{16})?", self.test))
            and len(self.problem) <= LONGEST_PROBLEM
        )
