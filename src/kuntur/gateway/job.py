"""A job at the gateway, and its states."""

from dataclasses import dataclass, field
from enum import StrEnum

from kuntur.auth.identity import Identity
from kuntur.condor.ads import Value
from kuntur.gateway.description import Description, Resources


class State(StrEnum):
    """ARC's, as its callouts name them."""

    ACCEPTED = "ACCEPTED"
    PREPARING = "PREPARING"
    SUBMIT = "SUBMIT"
    INLRMS = "INLRMS"
    FINISHING = "FINISHING"
    FINISHED = "FINISHED"
    DELETED = "DELETED"


@dataclass(frozen=True)
class Usage:
    """What the job's script measured on the node, or else the batch system."""

    started: float | None = None
    ended: float | None = None
    walltime: float | None = None
    user_time: float | None = None
    system_time: float | None = None
    memory: int | None = None  # the most that was resident, in KB
    nodes: tuple[str, ...] = ()
    exit_code: int | None = None  # None unless the executable ran to its end
    signal: int | None = None  # that ended it; its exit code is then 128 more
    failure: str = ""  # why the script gave up, such as a runtime environment that failed


@dataclass(frozen=True)
class Placement:
    """Where a route sends a job, and as what."""

    route: str
    queue: str
    resources: Resources  # after the route's edits; a project here is the site's choice, not the client's
    attributes: dict[str, Value] = field(default_factory=dict)  # for a batch system that takes ClassAds
    environment: dict[str, str] = field(default_factory=dict)  # what the route adds to the job's


@dataclass(eq=False)
class Job:
    id: str
    door: str
    identity: Identity
    account: str
    description: Description
    accepted: float
    source: str = ""  # the description as the client wrote it
    reference: str | None = None  # the door's own name for it; the gateway takes each only once
    ad: dict[str, Value] = field(default_factory=dict)  # the client's own, if it sent one
    state: State = State.ACCEPTED
    entered: float = 0  # its state
    called_out: bool = False  # whether this state's callouts have run
    waits_for: str = ""
    uploaded: dict[str, int] = field(default_factory=dict)  # by the client, with their sizes
    placement: Placement | None = None
    site: str = ""  # the key of the batch system that it is offered to
    attempt: int = 0  # counts restarts by the client
    offered: float | None = None  # set before the batch system is asked, so it may have the job
    handle: str | None = None  # the batch system's name for it
    walltime: int = 0  # what it was granted; 0 is up to the batch system
    held: bool = False
    running_since: float | None = None
    usage: Usage = Usage()
    kept: tuple[str, ...] | None = None  # for the client, once all else is delivered
    failure: str = ""
    failed_in: State | None = None
    killed: bool = False
    ended: float | None = None
    expires: float | None = None  # when its session folder goes, or after that its record
    cleaned: bool = False  # its owner is done with it, and no longer sees it
    timeline: list[tuple[float, str]] = field(default_factory=list)

    @property
    def status(self) -> str:
        """The state as ARC's REST interface names it."""
        if self.state == State.FINISHED:
            return "KILLED" if self.killed else "FAILED" if self.failure else "FINISHED"
        if self.killed and not self.is_over:
            return "KILLING"
        if self.state == State.INLRMS:
            return "HELD" if self.held else "RUNNING" if self.running_since else "QUEUING"
        return {State.SUBMIT: "SUBMITTING", State.DELETED: "WIPED"}.get(self.state, self.state.value)

    @property
    def tag(self) -> str:
        return f"{self.id}-{self.attempt}" if self.attempt else self.id

    @property
    def is_over(self) -> bool:
        return self.state in (State.FINISHED, State.DELETED)
