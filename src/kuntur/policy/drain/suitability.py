"""Whether a waiting job and a node would have each other, were the node empty."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

from kuntur.condor.ads import Ad, Expr, Value, whole
from kuntur.condor.expr import references, to_classad, value_of
from kuntur.policy.drain.model import Demand, Node

Frozen = tuple[tuple[str, Value], ...]

_MOST_NAMES = 100  # that one ad can add to a query


def names_in(ads: Iterable[Frozen], scope: str) -> set[str]:
    """What their expressions may look up, in their own ("my") or the other ("target") ad."""
    names: set[str] = set()
    for ad in set(ads):
        found = {name for _, value in ad if isinstance(value, Expr) for name in _names(value.text, scope)}
        names.update(sorted(found)[:_MOST_NAMES])
    return names


@lru_cache(maxsize=4096)
def _names(text: str, scope: str) -> list[str]:
    try:
        found = [each.name.lower() for each in references(text) if each.scope in (scope, "bare")]
    except ValueError:
        return []
    # Without Kuntur's own, the node is as if unreserved.
    return [name for name in found if name.isidentifier() and not name.startswith("kunturdrain")]


def emptied(ad: Ad, names: set[str]) -> Frozen:
    """Only what matching looks at, so that like nodes are equal. GPUs count only if they are free now."""
    slot = {name.lower(): value for name, value in ad.items()}
    disk = whole(slot.get("totalslotdisk"))
    slot["disk"] = disk - disk % 10 ** max(len(str(disk)) - 2, 0)
    slot |= {"cpus": whole(slot.get("totalslotcpus")), "memory": whole(slot.get("totalslotmemory"))}
    return tuple(sorted((name, value) for name, value in slot.items() if name in names))


class Suitability:
    def __init__(self, nodes: Mapping[str, Frozen], jobs: Mapping[str, Frozen]) -> None:
        classes: dict[Frozen, int] = {}
        self._class_of = {name: classes.setdefault(ad, len(classes)) for name, ad in nodes.items()}
        self._nodes, self._jobs = nodes, jobs
        self._known: dict[tuple[int | None, str], bool] = {}

    def __call__(self, node: Node, demand: Demand) -> bool:
        key = (self._class_of.get(node.name), demand.key)
        if key not in self._known:
            slot, job = _classad(self._nodes.get(node.name, ())), _classad(self._jobs[demand.key])
            self._known[key] = _accepts(job, slot) and _accepts(slot, job)
        return self._known[key]


def _accepts(my: Any, target: Any) -> bool:
    return value_of(_requirements(), my, target) is True


@lru_cache(maxsize=1)
def _requirements() -> Any:
    return to_classad({"accepts": Expr("MY.Requirements ? true : false")}).lookup("accepts")


@lru_cache(maxsize=16384)
def _classad(ad: Frozen) -> Any:
    try:
        return to_classad(dict(ad))
    except ValueError:  # it matches nothing, and stops nothing else
        return to_classad({"Requirements": False})
