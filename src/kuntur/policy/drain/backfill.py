"""Which waiting jobs may use a draining node's free cores: those that save more than their lateness costs."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from kuntur.policy.drain.forecast import Forecast
from kuntur.policy.drain.model import Node, Running
from kuntur.policy.drain.runtimes import Kind

_MOST_KINDS = 30  # in one node's START
_MOST_TRIED = 5
_FUTURES = 64  # more than for choosing nodes, since these differences are small


def backfill(node: Node, forecast: Forecast, kinds: Sequence[Kind]) -> tuple[tuple[Kind, int], ...]:
    """Each kind with the cores that it must leave free. `kinds` has the shortest first."""
    kinds = kinds[:_MOST_KINDS]
    node = replace(node, free_cpus=max(node.free_cpus, 1))  # the next core should not wait for our next look
    tried = kinds[:: -max(math.ceil(len(kinds) / _MOST_TRIED), 1)]
    trials = [(kind, filled) for kind in tried for filled in _filled(node, kind, forecast)]
    if not trials:
        return ()
    plain, *prices = map(forecast.price, forecast.costs([node, *(each for _, each in trials)], _FUTURES))
    floors: dict[Kind, int] = {}
    for price, (kind, filled) in sorted(zip(prices, trials, strict=True), key=lambda each: each[0]):
        if price < plain:
            floors.setdefault(kind, filled.free_cpus)
    admitted, floor = [], None
    for kind in reversed(kinds):  # one that was not tried fares as the next longer one
        floor = floors.get(kind) if kind in tried else floor
        if floor is not None:
            admitted.append((kind, floor))
    return tuple(admitted)


def _filled(node: Node, kind: Kind, forecast: Forecast) -> Iterator[Node]:
    """With one such job, and with as many as fit."""
    most = node.free_cpus // kind.cpus
    for count in sorted({1, most}) if most else ():
        memory = node.free_memory * kind.cpus // max(node.free_cpus, forecast.cpus)
        yield replace(
            node,
            free_cpus=node.free_cpus - count * kind.cpus,
            free_memory=node.free_memory - count * memory,
            jobs=node.jobs + (Running(kind, kind.cpus, memory, forecast.now),) * count,
        )
