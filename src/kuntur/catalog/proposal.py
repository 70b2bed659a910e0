"""The keys of a factory's entry for a resource in the catalog."""

import re
from typing import Any

from kuntur.batch.sizing import Queue, Shape, proposals
from kuntur.catalog.drift import Aim, door_of, gatekeepers
from kuntur.catalog.model import Listing, Resource
from kuntur.core.errors import BadInputError

_SIZES = ("cpus", "memory", "gpus", "walltime")


def plain_name(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.-]+", "-", text).strip("-_.")[:100]


def _sizes(resource: Resource, cpus: int | None, with_gpus: bool) -> dict[str, Any]:
    """A pilot entry is taken at its word. For nodes, pilots are sized as `entry add` sizes them."""
    if resource.is_pilot or not resource.cpus:
        return {
            "cpus": resource.cpus,
            "memory": resource.memory and f"{resource.memory}MB",
            "gpus": resource.gpus * with_gpus,
            "walltime": resource.walltime and f"{resource.walltime // 60}m",
            "max_pilots": resource.max_pilots,
        }
    memory = min(resource.memory_per_cpu * resource.cpus or resource.memory, resource.memory)
    nodes = {
        Shape(resource.cpus, memory, resource.gpus * with_gpus): resource.total_cpus // resource.cpus or 1
    }
    queue = Queue("", nodes, {}, resource.walltime, False, resource.whole_node, bool(resource.total_cpus))
    if not (proposed := proposals(queue, cpus)):
        raise BadInputError(f"it has no node with {cpus} cores")
    return proposed[""]


def new_keys(
    site: Listing, resource: Resource, kind: str, cpus: int | None, with_gpus: bool
) -> dict[str, Any]:
    if resource.vo_tag != plain_name(resource.vo_tag):
        raise BadInputError("its VOTag is not a plain word")
    names = {"GLIDEIN_Site": site.group, "GLIDEIN_ResourceName": site.resource}
    keys = {
        "kind": kind,
        "gatekeeper": gatekeepers(site)[kind],
        "queue": resource.queue,
        "whole_node": resource.whole_node,
        **_sizes(resource, cpus, with_gpus),
        "submit": resource.vo_tag and {"+VOTag": f'"{resource.vo_tag}"'},
        "attrs": {key: plain_name(name) or site.site for key, name in names.items()},
    }
    return {key: value for key, value in keys.items() if value}


def changed_keys(aim: Aim, site: Listing, resource: Resource) -> dict[str, Any]:
    """What brings an entry in line. The sizes that its admin chose stay for as long as they fit."""
    keys: dict[str, Any] = {}
    if aim.door != door_of(aim.door.kind, address := gatekeepers(site)[aim.door.kind]):
        keys["gatekeeper"] = address
    if resource.queue and resource.queue != aim.queue:
        keys["queue"] = resource.queue
    fitting = _sizes(resource, aim.cpus if aim.cpus <= resource.cpus else None, bool(aim.gpus))
    for key in _SIZES:
        asked, offered = getattr(aim, key), getattr(resource, key)
        if (offered or key == "gpus") and (asked != offered if resource.is_pilot else asked > offered):
            keys[key] = offered if key == "gpus" else fitting.get(key, offered)
    if "cpus" in keys and fitting.get("memory"):
        keys["memory"] = fitting["memory"]
    return keys
