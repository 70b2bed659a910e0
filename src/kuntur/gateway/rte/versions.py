"""Versions in names, as ARC's client reads them."""

import operator
import re
from functools import lru_cache
from itertools import zip_longest

_RELATIONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


@lru_cache(4096)
def split_version(name: str) -> tuple[str, str]:
    """At the first dash before a digit. The version is "" if there is none."""
    base, *version = re.split(r"-(?=[0-9])", name, maxsplit=1)
    return base, "".join(version)


def compare(one: str, other: str) -> int | None:
    """Negative if version `one` is the lower, and None if words in them leave it open."""
    if not one or not other:
        return bool(one) - bool(other)
    for left, right in zip_longest(re.split("[-.]", one), re.split("[-.]", other), fillvalue="0"):
        if left != right:
            if not all(re.fullmatch("[0-9]{1,30}", part) for part in (left, right)):
                return None
            if difference := int(left) - int(right):
                return difference
    return 0


def satisfies(name: str, relation: str, wanted: str) -> bool:
    (base, version), (wanted_base, bound) = split_version(name), split_version(wanted)
    if base != wanted_base or relation not in _RELATIONS:
        return base == wanted_base and (version != bound if relation == "!=" else version == bound)
    order = compare(version, bound)
    return order is not None and bool(_RELATIONS[relation](order, 0))


def highest(names: list[str]) -> str:
    best = names[0]
    for name in names:
        if satisfies(name, ">", best):
            best = name
    return best
