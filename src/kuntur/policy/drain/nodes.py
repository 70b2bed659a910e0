"""The permanent nodes, from their partitionable slots' ads, which also list the jobs."""

import itertools
import json
import logging
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

from kuntur.condor.ads import whole
from kuntur.condor.tools import Tools
from kuntur.policy.drain import hook
from kuntur.policy.drain.access import PASS_ATTRIBUTE
from kuntur.policy.drain.model import Node, Running
from kuntur.policy.drain.runtimes import Kind

log = logging.getLogger(__name__)

# Not pilots, nor what an admin or condor_defrag drains, nor the ads that dead nodes left.
PERMANENT = (
    "PartitionableSlot =?= true && KunturPilot is undefined && GLIDEIN_Entry_Name is undefined"
    ' && Draining =!= true && Offline =!= true && Absent =!= true && State =!= "Drained"'
    " && (time() > LastHeardFrom + ClassAdLifetime) =!= true"
)
_OF_EACH_JOB = ("Cpus", "Memory", "RemoteUser", "KunturDrainLimit", "JobStart", "EnteredCurrentState")
_CHILDREN = tuple(f"Child{name}" for name in _OF_EACH_JOB)
_MOST_JOBS = 2048  # on one node
_SIZES = ("TotalSlotCpus", "TotalSlotMemory", "Cpus", "Memory")
_ATTRIBUTES = ("Name", "MyAddress", "SlotID", PASS_ATTRIBUTE, *_SIZES, *_CHILDREN, *hook.ATTRIBUTES)


class Contact(NamedTuple):
    address: str
    slot: int
    by_pass: bool


def query_nodes(tools: Tools) -> list[dict[str, Any]]:
    """Not by `Tools.ads`, which turns lists into text."""
    text = tools.run("condor_status", "-constraint", PERMANENT, "-json", "-attributes", ",".join(_ATTRIBUTES))
    ads: list[dict[str, Any]] = json.loads(text.strip() or "[]", strict=False)
    return ads


def to_nodes(
    ads: Iterable[dict[str, Any]], unreachable: Collection[str], now: float
) -> tuple[list[Node], dict[str, Contact]]:
    nodes, contacts, startds = [], {}, set()
    kinds: dict[tuple[Any, ...], Kind] = {}
    for ad in sorted(ads, key=lambda ad: (-whole(ad.get("TotalSlotCpus")), str(ad.get("Name")))):
        name, address = str(ad.get("Name")), str(ad.get("MyAddress"))
        try:
            jobs = tuple(_jobs(ad, kinds))
        except (TypeError, ValueError):
            log.warning("ignoring %.200r, whose ad does not list its slots properly", name)
            continue
        # A startd holds one reservation, so only its largest slot gets any.
        obeys = hook.is_hooked(ad) and address.startswith("<") and address not in startds
        startds.add(address)
        cpus, memory, free_cpus, free_memory = (whole(ad.get(size)) for size in _SIZES)
        reservation = hook.reservation_in(ad, now)
        obeys &= name not in unreachable
        nodes.append(Node(name, cpus, memory, free_cpus, free_memory, jobs, obeys, reservation))
        contacts[name] = Contact(address, whole(ad.get("SlotID")), PASS_ATTRIBUTE in ad)
    return nodes, contacts


def _jobs(ad: dict[str, Any], kinds: dict[tuple[Any, ...], Kind]) -> Iterable[Running]:
    lists = (ad.get(name) or () for name in _CHILDREN)
    for place, (cpus, memory, user, limit, started, claimed) in enumerate(itertools.zip_longest(*lists)):
        if place > _MOST_JOBS:
            raise ValueError
        if (kind := kinds.get((user, limit, cpus))) is None:
            kind = kinds[user, limit, cpus] = Kind(str(user), max(whole(limit), 0), whole(cpus))
        yield Running(kind, kind.cpus, whole(memory), whole(started or claimed))
