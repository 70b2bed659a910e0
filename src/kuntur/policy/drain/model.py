"""What the planner sees, and what it decides."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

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
    rooms: int = 1
    draining: bool = False  # if not, only room that is whole is held, and the node loses no time

    def is_barred_by(self, cpus: int, memory: int) -> bool:
        """A second hold of that size on the node would shut out the very job that this one is for."""
        return self.cpus < cpus or self.memory < memory


@dataclass(frozen=True)
class Reservation:
    holds: tuple[Hold, ...]
    until: int  # the lease
    backfill: tuple[tuple[Kind, int], ...] = ()  # may use draining cores, as long as so many stay free
    basis: int = 0  # a checksum of what the backfill was chosen from

    @cached_property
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
    def widths(self) -> list[int]:
        """Of its multi-core jobs."""
        return [job.cpus for job in self.jobs if job.cpus > 1]

    @cached_property
    def table(self) -> NDArray[np.int64]:
        """A row for each job: its place from 1, cores, memory, start and limit."""
        rows = [(n, job.cpus, job.memory, job.started, job.kind.limit) for n, job in enumerate(self.jobs, 1)]
        return np.array(rows, dtype=np.int64).reshape(-1, 5)

    @cached_property
    def kinds(self) -> list[Kind]:
        return [job.kind for job in self.jobs]

    @cached_property
    def checksum(self) -> int:
        return hash((self.free_cpus, *(job.started for job in self.jobs))) % 2**31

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


class Decision(NamedTuple):
    node: str
    action: (
        str  # drain, hold (room that is free), keep (room that a running job will leave), release or lapse
    )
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
