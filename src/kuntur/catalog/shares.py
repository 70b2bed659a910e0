"""From a batch system's nodes and a queue's limits to the resources that it offers."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace

from kuntur.batch.sizing import Shape
from kuntur.catalog.model import NodeKind, Resource

_ALIKE = 1.1  # nodes bought together report slightly different amounts of memory
_MOST_KINDS = 50


def node_kinds(nodes: Mapping[Shape, int]) -> tuple[NodeKind, ...]:
    """Those with the most cores first. Nodes that are nearly alike count as the smallest of them."""
    counts: Counter[Shape] = Counter()
    last = None
    for shape in sorted(nodes, key=lambda each: (each.cpus, each.gpus, each.memory)):
        if not (
            last and last._replace(memory=shape.memory) == shape and shape.memory <= last.memory * _ALIKE
        ):
            last = shape
        counts[last] += nodes[shape]
    kinds = (NodeKind(*shape, count=count) for shape, count in counts.items() if shape.cpus)
    return tuple(sorted(kinds, key=lambda kind: -kind.cpus * kind.count)[:_MOST_KINDS])


def least(*limits: int | None) -> int:
    """0 if there is none."""
    return min(filter(None, limits), default=0)


def resources(
    common: Resource, kinds: Iterable[NodeKind], max_cpus: int | None, max_memory: int | None
) -> tuple[Resource, ...]:
    """A queue whose nodes are unknown still has one, so that nobody takes it for gone."""
    alike = defaultdict(list)
    for kind in kinds:
        alike[least(kind.cpus, max_cpus), least(kind.memory, max_memory), kind.gpus].append(kind)
    found: dict[str, Resource] = {}
    for (cpus, memory, gpus), same in alike.items():
        size = f"{memory // 1024}g" if memory >= 16 * 1024 else f"{memory}m"
        name = common.name + f"-{cpus}c-{size}{f'-{gpus}gpu' * bool(gpus)}" * (len(alike) > 1)
        while name in found:  # a limit can bring two sizes within a GB of each other
            name += "b"
        total, share = sum(k.cpus * k.count for k in same), min(k.memory // k.cpus for k in same)
        found[name] = replace(
            common, name=name, cpus=cpus, memory=memory, gpus=gpus, total_cpus=total, memory_per_cpu=share
        )
    return tuple(found.values()) or (common,)
