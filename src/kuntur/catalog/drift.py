"""Where a factory's entries and the catalog differ."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple
from urllib.parse import urlsplit

from kuntur.catalog.config import Approved
from kuntur.catalog.model import Listing, Resource
from kuntur.core.units import format_duration, format_size

KINDS = {"condor": "htcondor-ce", "arc": "arc"}  # of entry, by the first word of a grid_resource
_SIZES: dict[str, Callable[[int], str]] = {
    "cpus": str,
    "memory": format_size,
    "gpus": str,
    "walltime": format_duration,
}


class Door(NamedTuple):
    kind: str
    host: str
    port: int
    schedd: str = ""

    def __str__(self) -> str:
        return " ".join(filter(None, [self.kind, self.schedd * (self.schedd != self.host), self.place]))

    @property
    def place(self) -> str:
        return f"{self.host}:{self.port}"


def door_of(kind: str, gatekeeper: str) -> Door | None:
    """The same for each way to write one address."""
    schedd, _, address = gatekeeper.lower().strip().rpartition(" ")
    try:
        url = urlsplit(f"//{address.removeprefix('https://')}")
        host, port = url.hostname or "", url.port or (443 if kind == "arc" else 9619)
    except ValueError:
        return None
    return Door(kind, host, port, "" if kind == "arc" else schedd or host)


def gatekeepers(site: Listing) -> dict[str, str]:
    """By the kind of entry."""
    parts = (door.partition(" ") for door in site.doors)
    return {KINDS[word]: address for word, _, address in parts if word in KINDS}


def _doors(site: Listing) -> list[Door]:
    return [door for each in gatekeepers(site).items() if (door := door_of(*each))]


@dataclass(frozen=True)
class Aim:
    """Where an entry sends its pilots, and what they ask for."""

    entry: str
    door: Door
    queue: str
    cpus: int
    memory: int
    gpus: int
    walltime: int
    vos: tuple[str, ...]
    approved: Approved | None = None


class Drift(NamedTuple):
    entry: str
    site: str
    what: str  # gone, absent, address, queue, cpus, memory, gpus, walltime or vos
    text: str


def drifts(aims: Iterable[Aim], sites: Sequence[Listing]) -> list[Drift]:
    """An approved entry is known by its site's name, and any other by its host."""
    by_name, by_host = {site.site: site for site in sites}, defaultdict(list)
    for site in sites:
        for host in {door.host for door in _doors(site)}:
            by_host[host].append(site)
    found = []
    for aim in aims:
        if aim.approved:
            claimants = [by_name[aim.approved.site]] if aim.approved.site in by_name else []
        else:
            near = by_host[aim.door.host]
            claimants = [site for site in near if aim.door in _doors(site)] or near
            claimants = [site for site in claimants if site.site == aim.door.host] or claimants
        name = aim.approved.site if aim.approved else ", ".join(site.site for site in claimants)
        found += [Drift(aim.entry, name, *each) for each in _differences(aim, claimants)]
    return found


def _differences(aim: Aim, claimants: list[Listing]) -> Iterator[tuple[str, str]]:
    if len(claimants) != 1:
        subject = f"the site {aim.approved.site}" if aim.approved else aim.door.place
        names = " and ".join(site.site for site in claimants)
        yield ("address", f"{names} each list its host") if names else ("gone", f"{subject} is not listed")
        return
    (site,) = claimants
    if site.fault:
        yield "gone", f"the site's ad cannot be read: {site.fault}"
        return
    if site.absent:
        yield "absent", "the site has stopped reporting"
    if aim.door not in (doors := _doors(site)):
        yield "address", f"it has {aim.door}, and the site lists {' and '.join(map(str, doors)) or 'none'}"
    named = [each for each in site.resources if aim.approved and each.name == aim.approved.resource]
    # HTCondor-CE's pilot entries name no queue, so any might be behind them.
    in_queue = [each for each in site.resources if aim.queue == each.queue or not aim.queue]
    candidates = named or in_queue or [each for each in site.resources if not each.queue]
    if aim.approved and not named and not (aim.queue and in_queue):
        yield "gone", f"the site no longer lists {aim.approved.resource}"
        return
    if not site.resources:
        yield "gone", "the site lists no resource"
    elif not candidates or (named and named[0].queue not in ("", aim.queue)):
        queues = ", ".join(dict.fromkeys(each.queue for each in named or site.resources))
        yield "queue", f"it has {aim.queue or 'none'}, and the site lists {queues}"
    if candidates:
        # A resource is named after its shape where a queue has several, so the nearest stands in for it.
        yield from min((_compared(aim, each) for each in candidates), key=len).items()


def _compared(aim: Aim, resource: Resource) -> dict[str, str]:
    found = {"queue": f"the site has closed {resource.queue}"} if resource.closed else {}
    for key, show in _SIZES.items():
        asked, offered, was = getattr(aim, key), getattr(resource, key), getattr(aim.approved, key, None)
        if not offered and key in ("cpus", "memory"):
            continue  # the site does not say
        now, then = (show(each or 0) if each or key == "gpus" else "no limit" for each in (offered, was))
        if asked > offered and (offered or key == "gpus"):
            found[key] = f"its pilots ask for {show(asked)}, and the site offers {now}"
        elif was is not None and was != offered:
            found[key] = f"the site offered {then}, and now offers {now}"
        elif was is None and resource.is_pilot and offered and asked != offered:
            found[key] = f"its pilots ask for {show(asked)}, and the site wants {now}"
    listed = ", ".join(resource.vos) or "all"
    if aim.approved and {*map(str.lower, aim.approved.vos)} != {*map(str.lower, resource.vos)}:
        found["vos"] = f"the site listed {', '.join(aim.approved.vos) or 'all'}, and now lists {listed}"
    elif strangers := [vo for vo in aim.vos if not resource.welcomes(vo)]:
        found["vos"] = f"it serves {', '.join(strangers)}, and the site lists {listed}"
    return found
