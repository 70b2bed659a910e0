"""A site in GLUE2: one tree of entities, as ARC's clients read it in XML and as a BDII holds it in LDAP."""

import base64
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote

from kuntur.catalog.model import Jobs, Share, Site
from kuntur.core.units import iso_time

ARC_INTERFACE = "org.nordugrid.arcrest"
BDII_BASE = "GLUE2GroupID=resource,o=glue"
_CAPABILITIES = [
    "executionmanagement.jobcreation",
    "executionmanagement.jobdescription",
    "executionmanagement.jobexecution",
    "executionmanagement.jobmanager",
    "information.discovery.job",
    "information.discovery.resource",
    "security.delegation",
]
# ARC's client refuses to ask a queue for what it publishes no limit on.
_ANY_MEMORY, _ANY_CORES = 64 * 1024**2, 1_000_000
_ARC_LIMITS = {"MaxSlotsPerJob": _ANY_CORES, "MaxMainMemory": _ANY_MEMORY, "MaxDiskSpace": _ANY_MEMORY}
_BENCHMARKS = {"hepspec": "hep-spec06", "si2k": "specint2000"}
_BASES = {
    "ComputingService": "Service",
    "ComputingEndpoint": "Endpoint",
    "ComputingShare": "Share",
    "ComputingManager": "Manager",
    "ExecutionEnvironment": "Resource",
    "AccessPolicy": "Policy",
    "MappingPolicy": "Policy",
}


@dataclass
class Entity:
    """In LDAP an attribute is named after the class that defines it: this kind, or its base."""

    kind: str
    id: str
    inherited: dict[str, Any] = field(default_factory=dict)
    own: dict[str, Any] = field(default_factory=dict)
    children: list["Entity"] = field(default_factory=list)
    name: str | None = None
    links: dict[str, list[str]] = field(default_factory=dict)  # to others than its parent, by their kind


def _id(site: Site, kind: str, *parts: object) -> str:
    return ":".join([f"urn:ogf:{kind}:{site.host}", *(quote(str(part), safe="/:") for part in parts)])


def _counts(jobs: Jobs) -> dict[str, int]:
    return {
        "TotalJobs": jobs.total,
        "RunningJobs": jobs.running,
        "WaitingJobs": jobs.waiting,
        "StagingJobs": jobs.staging,
        "PreLRMSWaitingJobs": jobs.before_batch,
    }


def _policy(site: Site, kind: str, owner: str, vos: tuple[str, ...]) -> Entity:
    rules = [f"vo:{vo}" for vo in vos] or ["ALL"]
    return Entity(kind, _id(site, kind, owner), {"Scheme": "org.glite.standard", "Rule": rules})


def _serving(site: Site) -> str:
    return "draining" if site.downtime else "production"


def _endpoint(site: Site, door: str, shares: list[Share], for_arc: bool) -> Entity:
    address, downtime, is_arc = site.doors[door], site.downtime, door == "arc"
    url = address if is_arc else f"condor://{address.split()[-1]}"
    inherited = {
        "URL": url,
        "Capability": _CAPABILITIES if is_arc else _CAPABILITIES[2:3],
        "Technology": "rest" if is_arc else None,
        "InterfaceName": ARC_INTERFACE if is_arc else "org.opensciencegrid.htcondorce",
        "InterfaceVersion": ["1.0", "1.1"] if for_arc else "1.1" * is_arc,  # LDAP takes only one
        "ImplementationName": "kuntur",
        "ImplementationVersion": site.version,
        "QualityLevel": site.quality,
        "HealthState": "ok",
        "ServingState": _serving(site),
        "DowntimeStart": downtime and iso_time(downtime.start),
        "DowntimeEnd": downtime and iso_time(downtime.end),
        "DowntimeInfo": downtime and downtime.reason,
    }
    own = {
        "Staging": "staginginout",
        "JobDescription": ["nordugrid:xrsl", "emies:adl"] if is_arc else "condor",
    }
    vos = dict.fromkeys(vo for share in shares for vo in share.vos) if all(s.vos for s in shares) else {}
    access = _policy(site, "AccessPolicy", door, tuple(vos))
    endpoint = _id(site, "ComputingEndpoint", "rest" if is_arc else door, url)
    return Entity("ComputingEndpoint", endpoint, inherited, own, [access])


def _environments(site: Site, share: Share, for_arc: bool) -> Iterator[Entity]:
    (system, version), *_ = re.findall(r"^(.*?)[ -]*([\d.]*)$", share.os)
    for kind in share.nodes:
        key = (share.name, f"{kind.cpus}c-{kind.memory}m-{kind.gpus}gpu")
        own = {
            "Platform": {"x86_64": "amd64"}.get(share.platform, share.platform),
            "TotalInstances": kind.count,
            "LogicalCPUs": kind.cpus,
            # ARC's client would hold the jobs of every queue to the first that it finds, and not to their limits.
            "MainMemorySize": None if for_arc else kind.memory,
            "OSFamily": "linux",
            "OSName": system.lower(),
            "OSVersion": version,
            "ConnectivityIn": "undefined",
            "ConnectivityOut": "undefined",
        }
        environment = _id(site, "ExecutionEnvironment", *key)
        yield Entity("ExecutionEnvironment", environment, {}, own, _benchmarks(site, share, *key))


def _benchmarks(site: Site, share: Share, *key: str) -> list[Entity]:
    if not (found := share.benchmark):
        return []
    own = {"Type": _BENCHMARKS.get(found.type, found.type), "Value": found.per_core}
    return [Entity("Benchmark", _id(site, "Benchmark", *key), {}, own)]


def _shares(site: Site, share: Share, links: dict[str, list[str]], for_arc: bool) -> Iterator[Entity]:
    """The queue, and its part for each VO. Clients look for that by the end of its ID."""
    for vo, jobs in {"": share.jobs, **share.jobs_by_vo}.items():
        name = f"{share.name}_{vo.lower()}" if vo else share.name
        limits = {"MaxSlotsPerJob": share.max_cpus, "MaxMainMemory": share.max_memory}
        own = {
            "MappingQueue": share.name,
            "MaxWallTime": share.max_walltime,
            "DefaultWallTime": share.default_walltime,
            **(_ARC_LIMITS if for_arc else {}),
            **{key: value for key, value in limits.items() if value},
            "ServingState": "closed" if share.closed else _serving(site),
            **_counts(jobs),
        }
        key = f"{vo}:{name}" if vo else name  # another queue may have this very name
        # pyarcrest takes a share that has a policy for a VO's part, and not for a queue.
        has_policy = vo or not (for_arc or share.vos)
        policies = [_policy(site, "MappingPolicy", key, (vo,) if vo else ())] if has_policy else []
        yield Entity("ComputingShare", _id(site, "ComputingShare", key), {}, own, policies, name, links)


def _service(site: Site, doors: list[str], shares: list[Share], for_arc: bool) -> Entity:
    endpoints = [_endpoint(site, door, shares, for_arc) for door in doors]
    children, environments = list(endpoints), []
    for share in shares:
        environments += (own := list(_environments(site, share, for_arc)))
        links = {"ComputingEndpoint": [e.id for e in endpoints], "ExecutionEnvironment": [e.id for e in own]}
        children += _shares(site, share, links, for_arc)
    applications = [
        Entity(
            "ApplicationEnvironment",
            _id(site, "ApplicationEnvironment", app, version),
            own={"AppName": app, "AppVersion": version},
        )
        for app, version in site.runtimes
    ]
    manager = Entity(
        "ComputingManager",
        _id(site, "ComputingManager"),
        {"ProductName": site.shares[0].batch_system.lower()},
        {"TotalLogicalCPUs": site.cpus or None, "WorkingAreaLifeTime": site.keep_sessions},
        environments + applications,
    )
    inherited = {
        "Capability": _CAPABILITIES,
        "Type": "org.nordugrid.arex" if "arc" in doors else "org.opensciencegrid.htcondorce",
        "QualityLevel": site.quality,
    }
    service = _id(site, "ComputingService", "arex")
    return Entity("ComputingService", service, inherited, _counts(site.jobs), [*children, manager], site.name)


def arc_tree(site: Site) -> dict[str, Any]:
    """What goes inside InfoRoot. ARC's client would take any other door for one that it could use."""
    service = _service(site, [door for door in site.doors if door == "arc"], list(site.shares), for_arc=True)
    domain = {"ID": f"urn:ad:{site.name}", "Name": site.name, "Services": {service.kind: _element(service)}}
    return {"Domains": {"AdminDomain": domain}}


def _element(entity: Entity) -> dict[str, Any]:
    values = {"ID": entity.id, "Name": entity.name, **entity.inherited, **entity.own}
    element: dict[str, Any] = {key: value for key, value in values.items() if value != ""}
    for child in entity.children:
        is_wrapped = child.kind.endswith("Environment")
        parent = element.setdefault(f"{child.kind}s", {}) if is_wrapped else element
        parent.setdefault(child.kind, []).append(_element(child))
    if entity.links:
        element["Associations"] = {f"{kind}ID": ids for kind, ids in entity.links.items()}
    return element


def ldif(site: Site, now: float) -> str:
    """What a provider of a resource BDII prints."""
    service = _service(
        site, list(site.doors), [share for share in site.shares if share.listed], for_arc=False
    )
    service.inherited["AdminDomainForeignKey"] = site.name
    stamp = {"GLUE2EntityCreationTime": iso_time(now), "GLUE2EntityValidity": 3 * site.refresh}
    return "".join(_entries(service, None, BDII_BASE, stamp))


def _entries(entity: Entity, parent: Entity | None, above: str, stamp: dict[str, Any]) -> Iterator[str]:
    kind, base = entity.kind, _BASES.get(entity.kind, entity.kind)
    dn = f"GLUE2{base}ID={entity.id},{above}"
    values = {
        "dn": dn,
        "objectClass": list(dict.fromkeys(["GLUE2Entity", f"GLUE2{base}", f"GLUE2{kind}"])),
        f"GLUE2{base}ID": entity.id,
        "GLUE2EntityName": entity.name,
        **stamp,
        **{f"GLUE2{base}{key}": value for key, value in entity.inherited.items()},
        **{f"GLUE2{kind}{key}": value for key, value in entity.own.items()},
    }
    for other, ids in (entity.links | ({parent.kind: [parent.id]} if parent else {})).items():
        if base == "Policy":
            values[f"GLUE2{kind}{_BASES[other]}ForeignKey"] = ids
            continue
        values[f"GLUE2{kind}{other}ForeignKey"] = ids
        if base != kind:
            values[f"GLUE2{base}{_BASES[other]}ForeignKey"] = ids
    yield "".join(
        _line(name, str(item))
        for name, value in values.items()
        for item in (value if isinstance(value, list) else [value])
        if item not in (None, "")
    )
    yield "\n"
    for child in entity.children:
        yield from _entries(child, entity, dn, stamp)


def _line(name: str, text: str) -> str:
    if re.fullmatch(r"(?![ :<])[ -~]*(?<! )", text):
        return f"{name}: {text}\n"
    return f"{name}:: {base64.b64encode(text.encode(errors='replace')).decode()}\n"
