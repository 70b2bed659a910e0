"""Asking a site for its queues and the shapes of their nodes."""

import os
import re
import ssl
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import httpx
from lxml import etree

from kuntur.batch.gateways import Arc
from kuntur.batch.htcondor import HTCondor
from kuntur.batch.local import Local
from kuntur.batch.sizing import Queue, Shape
from kuntur.batch.slurm import Slurm
from kuntur.condor.adfiles import parse_ads
from kuntur.condor.ads import whole
from kuntur.core.commands import CommandError
from kuntur.core.units import parse_duration

_LARGEST_DOCUMENT = 32 * 1024**2
_EACH_NODE = ("--noheader", "--Node", "--format=%R|%c|%m|%G|%N|%f")
_SLOT_SIZES = ("TotalSlotCpus", "TotalSlotMemory", "TotalSlotGPUs")


@dataclass(frozen=True)
class Survey:
    """All that one of a gateway's queues reaches."""

    nodes: Mapping[Shape, int]
    cores: Mapping[str, int] = field(default_factory=dict)  # by node, for queues may overlap
    walltime: int | None = None
    whole_nodes: bool = False
    closed: bool = False  # by the batch system's admin


def _slurm(slurm: Slurm) -> list[Queue]:
    """The partitions that are up, and open to this user's groups."""
    found = _partitions(slurm, slurm.call("sinfo", *_EACH_NODE).splitlines())
    return [queue for queue, is_up in found if is_up]


def _partitions(slurm: Slurm, lines: list[str], *options: str) -> list[tuple[Queue, bool]]:
    """Each with whether it is up."""
    nodes: dict[str, Counter[Shape]] = defaultdict(Counter)
    for line in lines:
        partition, cpus, memory, gres, *_ = line.split("|")
        gpus = re.findall(r"(?:^|,)gpu:(?:[^:,]+:)?(\d+)(?=,|$)", re.sub(r"\(.*?\)", "", gres.strip()))
        nodes[partition][Shape(int(cpus), int(memory), sum(map(int, gpus)))] += 1
    listing = slurm.call("scontrol", *options, "--oneliner", "show", "partition").splitlines()
    partitions = [dict(re.findall(r"(\w+)=(\S*)", line)) for line in listing]
    return [
        (_partition(facts, nodes[facts["PartitionName"]]), facts.get("State") == "UP")
        for facts in partitions
        if facts.get("PartitionName") in nodes
    ]


def _partition(facts: dict[str, str], nodes: Counter[Shape]) -> Queue:
    def within(value: int, limit: str, times: int = 1) -> int:
        return min(value, int(facts[limit]) * times or value) if facts.get(limit, "").isdigit() else value

    allowed: Counter[Shape] = Counter()
    for shape, count in nodes.items():
        cpus = within(shape.cpus, "MaxCPUsPerNode")
        memory = within(within(shape.memory, "MaxMemPerNode"), "MaxMemPerCPU", cpus)
        allowed[Shape(cpus, memory * (memory > 1), shape.gpus)] += count
    keys: dict[str, object] = {"partition": facts["PartitionName"]}
    if not all(shape.memory for shape in allowed):  # a Slurm that was not told takes each node to have 1 MB
        keys["sbatch_args"] = ["--mem=0"]
    return Queue(
        facts["PartitionName"],
        allowed,
        keys,
        walltime=parse_duration(facts["MaxTime"]) if ":" in facts["MaxTime"] else None,
        is_default=facts.get("Default") == "YES",
        whole_nodes=facts.get("OverSubscribe") == "EXCLUSIVE",
    )


def _has_features(constraint: str, features: list[str]) -> bool:
    """From left to right, as Slurm reads it. One with brackets or counts is taken to fit."""
    if not re.fullmatch(r"[\w.=:-]+([&|,][\w.=:-]+)*", constraint):
        return True
    fits = True
    for operator, feature in re.findall(r"([&|,]?)([^&|,]+)", constraint):
        fits = (fits or feature in features) if operator == "|" else (fits and feature in features)
    return fits


def _survey_slurm(slurm: Slurm) -> Survey:
    """Jobs come from other accounts than the one that asks, so partitions for some groups only count too."""
    constraint, named = slurm.options.constraint or "", slurm.options.partition
    rows = (line.split("|") for line in slurm.call("sinfo", "--all", *_EACH_NODE).splitlines())
    fitting = [row for row in rows if _has_features(constraint, row[-1].strip().split(","))]
    found = [
        (queue, is_up)
        for queue, is_up in _partitions(slurm, ["|".join(row) for row in fitting], "--all")
        if (queue.name in named.split(",") if named else queue.is_default)
    ]
    queues = {queue.name: queue for queue, _ in found}
    if not queues:
        which = f"partition {named}" if named else "default partition"
        raise CommandError(f"Slurm has no {which} with nodes{constraint and f' for {constraint}'}")
    nodes: Counter[Shape] = Counter()
    for queue in queues.values():
        nodes |= Counter(queue.nodes)  # not a sum, for partitions share nodes
    limits = [queue.walltime for queue in queues.values()]
    return Survey(
        nodes,
        {row[4]: int(row[1]) for row in fitting if row[0] in queues},
        max(filter(None, limits)) if all(limits) else None,
        all(queue.whole_nodes for queue in queues.values()),
        closed=not any(is_up for _, is_up in found),
    )


def _slots(pool: HTCondor) -> dict[str, Shape]:
    wanted = f"DynamicSlot =!= true && ({pool.options.requirements or 'true'})"
    wanted = re.sub(r"(?i)\bTARGET\.", "", wanted)  # here the machine is the ad at hand
    attributes = ",".join(["Name", *_SLOT_SIZES])
    ads = parse_ads(pool.call("condor_status", "-constraint", wanted, "-json", "-attributes", attributes))
    return {str(ad.get("Name")): Shape(*(whole(ad.get(size)) for size in _SLOT_SIZES)) for ad in ads}


def _htcondor(pool: HTCondor) -> list[Queue]:
    return [Queue("pool", Counter(slots.values()))] if (slots := _slots(pool)) else []


def _survey_htcondor(pool: HTCondor) -> Survey:
    if not (slots := _slots(pool)):  # as just after its collector has restarted
        raise CommandError("the pool shows no slot that fits")
    return Survey(Counter(slots.values()), {name: shape.cpus for name, shape in slots.items()})


def _survey_local(local: Local) -> Survey:
    size = local.usual_size(None)[0]
    return Survey({Shape(size.cpus, size.memory): 1}, {"localhost": size.cpus})


def _arc(arc: Arc) -> list[Queue]:
    """GLUE2 gives each queue's limits, and its memory is for each core."""
    queues = {}
    for share in _glue(arc).iter("{*}ComputingShare"):
        name = share.findtext("{*}MappingQueue") or share.findtext("{*}Name") or ""
        cpus, memory, walltime = (
            int(text) if (text := share.findtext(f"{{*}}{limit}", "").strip()).isdigit() else 0
            for limit in ("MaxSlotsPerJob", "MaxMainMemory", "MaxWallTime")
        )
        shape = Shape(cpus or 1, min(memory, 2048) * (cpus or 1))
        queues[name] = Queue(name, {shape: 1}, {"queue": name}, walltime, is_counted=False)
    return list(queues.values())


def _glue(arc: Arc) -> Any:
    url, headers = f"{arc.url}/info", {"accept": "application/xml"}
    token, proxy = (os.environ.get(name) for name in ("BEARER_TOKEN_FILE", "X509_USER_PROXY"))
    if not token and not proxy:
        raise CommandError("to ask an ARC CE, name your credential in BEARER_TOKEN_FILE or X509_USER_PROXY")
    try:
        context = ssl.create_default_context()
        context.load_verify_locations(capath=arc.ca_dir)
        if token:
            with open(token) as file:
                headers["authorization"] = f"Bearer {file.read().strip()}"
        elif proxy:
            context.load_cert_chain(proxy)
        parser, size = etree.XMLParser(resolve_entities=False), 0
        with httpx.stream("GET", url, headers=headers, verify=context, timeout=arc.options.timeout) as reply:
            if reply.status_code != 200:
                raise CommandError(f"{url} answers {reply.status_code} {reply.reason_phrase}")
            for block in reply.iter_bytes():
                if (size := size + len(block)) > _LARGEST_DOCUMENT:
                    raise CommandError(f"{url} sends more than the limit of 32 MB")
                parser.feed(block)
        return parser.close()
    except (OSError, httpx.HTTPError, etree.XMLSyntaxError) as error:
        raise CommandError(f"cannot read {url}: {error}") from None


DISCOVERERS: dict[str, Callable[[Any], list[Queue]]] = {"slurm": _slurm, "htcondor": _htcondor, "arc": _arc}
SURVEYORS: dict[str, Callable[[Any], Survey]] = {
    "slurm": _survey_slurm,
    "htcondor": _survey_htcondor,
    "local": _survey_local,
}
