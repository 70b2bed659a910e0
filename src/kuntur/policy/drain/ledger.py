"""What the controller remembers. Reservations are in the nodes' own ads, so this is safe to delete."""

import logging
from pathlib import Path
from typing import Literal, NamedTuple

from pydantic import BaseModel, ValidationError

from kuntur.core.files import write_atomically
from kuntur.policy.drain.config import DrainConfig
from kuntur.policy.drain.model import Node, Plan, Snapshot
from kuntur.policy.drain.runtimes import Kind

log = logging.getLogger(__name__)

_REST = 4  # times the patience


class Course(NamedTuple):
    """A drain, from its start until a job has taken the room."""

    newest: float = 0  # the last start of a multi-core job on the node
    idle: float = 0  # core-seconds
    whole_since: float = 0


class Ledger(BaseModel):
    format: Literal[1] = 1
    since: float = 0
    looked_at: float = 0
    idle: float = 0  # core-seconds that were held while other jobs waited
    courses: dict[str, Course] = {}
    passed_over: dict[str, float] = {}
    served: dict[str, float] = {}
    unreachable: dict[str, tuple[float, str]] = {}  # until when a node is left out, and why
    last_ended: dict[str, str] = {}  # by schedd
    run_times: list[tuple[Kind, list[int]]] = []

    @classmethod
    def load(cls, path: Path) -> "Ledger":
        try:
            return cls.model_validate_json(path.read_bytes())
        except FileNotFoundError:
            return cls()
        except ValidationError:
            log.warning("%s cannot be read; counting afresh", path)
            return cls()

    def save(self, path: Path) -> None:
        write_atomically(path, self.model_dump_json(), 0o644)

    def note(self, snapshot: Snapshot, plan: Plan, config: DrainConfig, now: float) -> None:
        nodes = {node.name: node for node in snapshot.nodes}
        span = min(now - self.looked_at, config.lease) if self.looked_at else 0
        smallest = min((kind.cpus for kind in snapshot.waiting_kinds), default=10**6)
        lost = {name: span * _held(node, smallest) for name, node in nodes.items() if node.reservation}
        self.idle += sum(lost.values())
        courses = {}
        for each in plan.decisions:
            if each.demand:
                newest = max((job.started for job in nodes[each.node].jobs if job.cpus > 1), default=0)
                course = self.courses.get(each.node)
                course = course if course and course.newest >= newest else Course(newest)
                whole_since = (course.whole_since or now) if each.action == "hold" else 0
                courses[each.node] = Course(course.newest, course.idle + lost.get(each.node, 0), whole_since)
                if whole_since:
                    self.served[each.demand] = now
                    if now - whole_since > config.patience:
                        self.passed_over[each.demand] = now + _REST * config.patience
        waiting = {demand.key for demand in snapshot.demands}
        self.courses, self.since, self.looked_at = courses, self.since or now, now
        self.served = {key: at for key, at in self.served.items() if key in waiting}
        self.passed_over = {key: until for key, until in self.passed_over.items() if until > now}
        self.unreachable = {name: why for name, why in self.unreachable.items() if why[0] > now}


def _held(node: Node, smallest: int) -> int:
    """The free cores that a waiting job of this width is kept from."""
    holds = [hold for hold in node.reservation.holds if hold.cpus > smallest] if node.reservation else []
    cores = [h.cpus * min(h.rooms, node.rooms(h.cpus, h.memory) + h.draining) for h in holds]
    return min(max(cores, default=0), node.free_cpus)
