"""Short ways to write the planner's inputs."""

from kuntur.core.messages import Health, Offer, Pilots, Size
from kuntur.frontend.config import FrontendConfig
from kuntur.frontend.model import Shape, Slot, Snapshot
from kuntur.frontend.planner import plan
from kuntur.frontend.requests import request_for

NOW = 1_000_000.0
HOUR = 3600
AT_SITES = "MY.Sites =?= undefined || stringListMember(TARGET.Site, MY.Sites)"


def entry(name="campus", cpus=8, gb=16, gpus=0, disk_gb=160, health=None, pilots=(), **settings):
    settings = {"max_pilots": 1000, "max_queued": 100, "attrs": {"Site": name}} | settings
    size = Size(cpus, gb * 1024, disk_gb * 1024, gpus)
    return Offer(
        name, size, 18 * HOUR, 24 * HOUR, health=health or Health(), pilots=tuple(pilots), **settings
    )


def have(queued=0, running=0, starting=0, waited=0, group="main", **rest):
    ids = tuple(str(i) for i in range(starting))
    return Pilots(group, queued, running + starting, ids, NOW - waited if queued else None, **rest)


def jobs(count, cpus=1, gb=1, gpus=0, disk_gb=1, since=None, **attrs):
    ad = {"RequestCpus": cpus, "RequestMemory": int(gb * 1024), "RequestDisk": disk_gb * 1024**2}
    return Shape(ad | {"RequestGPUs": gpus, "Requirements": True} | attrs, count, "1.0", since)


def slot(at="campus", cpus=8, gb=16, gpus=0, accepts=HOUR, runs=7 * HOUR, busy=False, group="main"):
    free = Size(cpus, int(gb * 1024), 160 * 1024, gpus)
    return Slot("pilot", at, group, free, NOW + accepts, NOW + runs, busy, {"Site": at})


def situation(offers, shapes, slots=(), unknown=(), now=NOW, **config):
    return Snapshot(now, offers, shapes, slots, unknown=unknown), FrontendConfig(match=AT_SITES, **config)


def planned(*args, **kwargs):
    return plan(*situation(*args, **kwargs))


def wanted(result):
    return {entry.name: entry.wanted for entry in result.entries if entry.wanted}


def pressure(result):
    return {entry.name: entry.pressure for entry in result.entries if entry.pressure}


def kept(result):
    return {decision.entry: decision.keep_queued for decision in result.decisions}


def reason(result, name="campus"):
    return next(entry.reason for entry in result.entries if entry.name == name)


def requests(result, config):
    return [request_for(decision, config) for decision in result.decisions]
