"""From the nodes of a queue to pilots that fill them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

_USUAL_CPUS = 8  # few pilots for many jobs, and still easy for a batch system to place
_USUAL_WALLTIME = 86400
_MEMORY_SHARE = 0.95  # a node keeps some for itself
_RARE = 0.1  # nodes with less than this share of the cores do not decide a pilot's size


class Shape(NamedTuple):
    cpus: int
    memory: int  # 0 if the batch system does not say
    gpus: int = 0


@dataclass(frozen=True)
class Queue:
    name: str
    nodes: Mapping[Shape, int]
    keys: Mapping[str, object] = field(default_factory=dict)  # that take an entry there
    walltime: int | None = None
    is_default: bool = True
    whole_nodes: bool = False
    is_counted: bool = True  # whether `nodes` has them all, or only shows the largest job


def proposals(queue: Queue, cpus: int | None = None) -> dict[str, dict[str, object]]:
    """By what their names end with. Nodes with GPUs get plain pilots too only in a default queue with no others."""
    with_gpus = {shape: count for shape, count in queue.nodes.items() if shape.gpus}
    plain = {shape: count for shape, count in queue.nodes.items() if not shape.gpus}
    if not plain and queue.is_default and not queue.whole_nodes:
        plain = with_gpus
    groups = {"": (plain, False), "-gpu" * bool(plain): (with_gpus, True)}
    found = {end: _proposal(queue, nodes, cpus, gpus) for end, (nodes, gpus) in groups.items() if nodes}
    return {end: keys for end, keys in found.items() if keys}


def _proposal(
    queue: Queue, nodes: Mapping[Shape, int], cpus: int | None, has_gpus: bool
) -> dict[str, object]:
    cores = {shape: shape.cpus * count for shape, count in nodes.items() if shape.cpus >= (cpus or 1)}
    if not cores:
        return {}
    usual = [shape for shape in cores if cores[shape] >= _RARE * sum(cores.values())] or [*cores]
    smallest = min(shape.cpus for shape in usual)
    gpus = has_gpus * (min(shape.gpus for shape in usual) if queue.whole_nodes else 1)
    if queue.whole_nodes or gpus:
        cpus = cpus or (smallest if queue.whole_nodes else max(min(s.cpus // s.gpus for s in usual), 1))
    else:
        idle = {
            n: sum(s.cpus % n * nodes[s] for s in usual) for n in range(min(_USUAL_CPUS, smallest), 0, -1)
        }
        cpus = cpus or next(n for n in idle if idle[n] <= _RARE * sum(cores.values()))
    memory = int(
        min(shape.memory * cpus / shape.cpus for shape in usual) * (_MEMORY_SHARE if queue.is_counted else 1)
    )
    memory -= memory % 256 if memory > 1024 else 0

    def room(shape: Shape) -> int:
        limits = zip(shape, (cpus, memory, gpus), strict=True)
        return min(has // wants for has, wants in limits if wants)

    minutes = min(queue.walltime or _USUAL_WALLTIME, _USUAL_WALLTIME) // 60
    keys = {
        **queue.keys,
        "cpus": cpus,
        "memory": memory and (f"{memory}MB" if memory % 1024 else f"{memory // 1024}GB"),
        "gpus": gpus,
        "walltime": f"{max(minutes, 1)}m" if minutes % 60 or not minutes else f"{minutes // 60}h",
        "max_pilots": queue.is_counted and sum(room(shape) * count for shape, count in nodes.items()),
    }
    return {key: value for key, value in keys.items() if value}
