"""A cluster and its users, for the simulation of draining."""

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass

from kuntur.policy.drain.runtimes import Kind

HOUR = 3600


@dataclass(frozen=True)
class User:
    """Submits in campaigns. While one lasts its jobs wait; what has not started by its end has run elsewhere."""

    name: str
    hours: float  # the median run time
    spread: float  # of its logarithm
    limit: float = 0  # hours
    cpus: int = 1
    memory: int = 2000  # for each core
    weight: float = 1  # in the fair share
    on: float = math.inf  # a campaign's mean length, in hours
    off: float = 0
    failures: float = 0.05  # the part that ends within minutes
    drift: float = 0.3  # how far the logarithm of the median differs between campaigns


@dataclass(frozen=True)
class Cluster:
    nodes: Sequence[tuple[int, int, int]]  # how many, cores, megabytes
    users: Sequence[User]
    share: float
    negotiation: int = 60
    claim_worklife: int = 1200


class Queue:
    """One user's waiting jobs. Its campaigns, and the run time of its n-th job, depend only on the seed."""

    DEPTH = 200

    def __init__(self, user: User, seed: int) -> None:
        self.user, self.kind = user, Kind(user.name, int(user.limit * HOUR), user.cpus)
        self.cpus, self.memory = user.cpus, user.cpus * user.memory
        self.waiting = False
        self.cores = 0  # in use
        self._jobs, self._calendar = (random.Random(f"{seed} {user.name} {use}") for use in "jc")
        self._median = self._next_turn = 0.0
        if self._calendar.random() < user.off / (user.on + user.off):
            self.waiting = True  # so it begins with a pause

    def advance(self, now: float) -> None:
        while now >= self._next_turn:
            self.waiting = not self.waiting
            hours = self.user.on if self.waiting else self.user.off
            self._next_turn += HOUR * hours * self._calendar.gammavariate(2, 0.5)
            self._median = HOUR * self.user.hours * self._calendar.lognormvariate(0, self.user.drift)

    def run_time(self) -> float:
        seconds = self._median * self._jobs.lognormvariate(0, self.user.spread)
        if self._jobs.random() < self.user.failures:
            seconds = min(seconds, self._jobs.uniform(30, 600))
        return min(seconds, self.kind.limit or math.inf)
