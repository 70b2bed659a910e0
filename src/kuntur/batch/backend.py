"""The one interface to batch systems. Every call is in bulk, and has a time limit."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, StrEnum, auto
from functools import cache
from importlib.metadata import EntryPoints, entry_points
from pathlib import Path
from typing import ClassVar, Generic, TypeVar

from kuntur.condor.ads import Value
from kuntur.condor.tools import Tools
from kuntur.core.accounts import Account
from kuntur.core.commands import CommandError
from kuntur.core.messages import Size
from kuntur.core.section import Section
from kuntur.core.spelling import unknown
from kuntur.core.units import Seconds

INDEX_VARIABLE = "KUNTUR_INDEX"


class BusyError(CommandError):
    """The batch system takes no job now, but has no objection to this one."""


class Options(Section):
    """Every back end takes these keys."""

    timeout: Seconds = 60
    """How long one call to the batch system may take."""


@dataclass(frozen=True)
class Place:
    instance: str  # tells this instance's jobs from all others
    folder: Path  # for the back end's own files
    account: Account  # whom the jobs run as
    tools: Tools | None = None  # for a factory's own HTCondor


@dataclass(frozen=True)
class Batch:
    """`count` jobs with the ids `tag.0` and up. Each runs `script` with its number in INDEX_VARIABLE."""

    tag: str
    count: int
    script: str  # for sh; it may hold secrets
    size: Size
    walltime: int
    credentials: Mapping[str, Path] = field(
        default_factory=dict
    )  # by kind; the account's files, renewed in place
    # The rest comes from a gateway's jobs. In their size, a memory or disk of 0 is the batch system's default.
    cpus_per_node: int | None = None  # None is all on one node
    whole_node: bool = False
    project: str | None = None  # to charge, in place of the one in the options
    queue: str | None = None  # the batch system's own name for one, in place of the one in the options
    priority: int | None = None  # 1 to 100; 50 is the usual
    folder: Path | None = None  # holds the job's files, and is where it starts
    log: Path | None = None  # for what the script itself prints
    arguments: tuple[str, ...] = ()  # for the submit command, from the site's runtime environments
    attributes: Mapping[str, Value] = field(default_factory=dict)  # for a batch system that takes ClassAds

    @property
    def ids(self) -> list[str]:
        return [f"{self.tag}.{index}" for index in range(self.count)]


class State(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    ENDED = "ended"


class Cancel(Enum):
    IF_QUEUED = auto()  # a job that has started meanwhile must be left alone
    GENTLY = auto()  # a running job's script, and none of its children, gets SIGTERM
    BY_FORCE = auto()


@dataclass(frozen=True)
class Job:
    id: str
    handle: str  # the batch system's name for it
    state: State
    exit_status: int | None = None  # None unless the script ran to its end
    note: str = ""  # why it waits, or how it ended
    never: bool = False  # it is queued, but could not start however long it waited
    held: bool = False  # it is queued, but will not start until someone releases it


OptionsT = TypeVar("OptionsT", bound=Options)


class Backend(ABC, Generic[OptionsT]):
    """Calls raise CommandError if they fail, and CommandTimeoutError if what they did is unknown."""

    options_model: ClassVar[type[Options]] = Options
    poll_interval: ClassVar[tuple[float, float]] = (1, 30)  # just after a change, and when nothing happens

    usual_walltime: ClassVar[int] = 86400
    has_own_walltime: ClassVar[bool] = False  # whether a wall time of 0 gets the batch system's default
    has_queue: ClassVar[bool] = True  # whether jobs wait in it for room

    # The kinds of credential that a frontend must give: one of each tuple, the first that it has.
    needs: ClassVar[tuple[tuple[str, ...], ...]] = ()
    is_cloud: ClassVar[bool] = False  # then its pilots join under an identity that is trusted less

    @classmethod
    def audience(cls, options: OptionsT) -> str:
        """What a token for this site names as its audience."""
        return ""

    def __init__(self, options: OptionsT, place: Place) -> None:
        self.options = options
        self.place = place

    @classmethod
    def usual_size(cls, cpus: int | None) -> tuple[Size, int]:
        """A pilot's size and the most pilots, where the entry does not say."""
        cpus = cpus or 1
        return Size(cpus, memory=2048 * cpus, disk=20480 * cpus), 1000

    @abstractmethod
    def submit(self, batch: Batch) -> None: ...

    @abstractmethod
    def poll(self) -> list[Job]:
        """This instance's jobs, including those that ended lately."""

    @abstractmethod
    def cancel(self, handles: Sequence[str], how: Cancel) -> None: ...

    @abstractmethod
    def hosts(self) -> list[str]:
        """Names or addresses of the machines that jobs may run on."""

    @property
    def moves_files(self) -> bool:
        """Whether the job gets a copy of `Batch.folder` on its node, and what it leaves there is copied back."""
        return False

    def poll_accounts(self) -> dict[str, list[Job]]:
        """As `poll`, for each account whose jobs the caller may see. It spares a gateway one poll for each."""
        return {}

    def details(self, handles: Sequence[str]) -> dict[str, str]:
        """The batch system's own record of jobs that have ended, for a gateway's callouts."""
        return {}

    def forget(self, handles: Sequence[str]) -> None:
        """The caller has recorded how these ended. It must return at once."""


@cache
def _registered() -> EntryPoints:
    return entry_points(group="kuntur.backends")


def backend_names() -> list[str]:
    return sorted(_registered().names)


def backend_class(kind: str) -> type[Backend[Options]]:
    if kind not in _registered().names:
        raise ValueError(unknown("kind", kind, backend_names()))
    found: type[Backend[Options]] = _registered()[kind].load()
    return found
