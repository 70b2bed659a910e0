"""What the planner sees, and what it decides."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from kuntur.policy.drain.runtimes import Kind, RunTimes


class Running(NamedTuple):
    kind: Kind
    cpus: int
    memory: int
    started: float


class Hold(NamedTuple):
    """Room on a node that smaller jobs may not have."""

    cpus: int
    memory: int
    count: int = 1
    draining: bool = False  # if not, only room that is whole is held, and the node loses no time


@dataclass(frozen=True)
class Reservation:
    holds: tuple[Hold, ...]
    until: int  # the lease
    ready_at: int = 0  # a job whose limit ends by then may use draining cores
    backfill: tuple[tuple[Kind, int], ...] = ()  # and so may these kinds, each up to its time

    @property
    def drain(self) -> Hold | None:
        return next((hold for hold in self.holds if hold.draining), None)


@dataclass(frozen=True)
class Node:
    """A partitionable slot."""

    name: str
    cpus: int
    memory: int
    free_cpus: int
    free_memory: int
    jobs: tuple[Running, ...] = ()
    obeys: bool = True  # it can be reserved
    reservation: Reservation | None = None  # that is in force

    @cached_property
    def wide_jobs(self) -> list[Running]:
        return [job for job in self.jobs if job.cpus > 1]

    def rooms(self, cpus: int, memory: int) -> int:
        return min(self.free_cpus // cpus, self.free_memory // memory)


class Demand(NamedTuple):
    """Multi-core jobs that wait, and are alike."""

    key: str
    user: str
    cpus: int
    memory: int
    jobs: int


@dataclass(frozen=True)
class Snapshot:
    nodes: Sequence[Node]
    demands: Sequence[Demand]
    waiting_kinds: Sequence[Kind]  # of any width
    run_times: RunTimes
    suits: Callable[[Node, Demand], bool] = lambda node, demand: True  # were the node empty
    unknown: Sequence[str] = ()  # schedds that did not answer
    passed_over: Mapping[str, float] = field(default_factory=dict)  # by demand: until when it gets no room
    served: Mapping[str, float] = field(default_factory=dict)  # by demand: when it last had room


@dataclass(frozen=True)
class Decision:
    node: str
    action: str  # drain, hold (room that is free), keep (room that a running job will leave), release or lapse
    reason: str
    reservation: Reservation | None = None
    is_news: bool = False  # to the node
    demand: str = ""
    idle: float = 0  # core-seconds still to be lost
    wait: float = 0  # seconds until the room is whole


@dataclass(frozen=True)
class Width:
    cpus: int
    running: int  # jobs
    waiting: int
    target: int
    coming: int  # rooms that are held or being drained
    reason: str


@dataclass(frozen=True)
class Plan:
    cpus: int
    widths: Sequence[Width]
    decisions: Sequence[Decision]
