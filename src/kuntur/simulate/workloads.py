"""Seeded workloads, each with a grid to run on."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from random import Random

from kuntur.condor.ads import Ad, Expr
from kuntur.core.messages import Offer, Size
from kuntur.factory.obey import lifetime
from kuntur.frontend.config import FrontendConfig
from kuntur.simulate.scenario import Job, Outage, Scenario, Site

HOUR = 3600
Parts = tuple[list[Ad], list[Job], list[Site]]

# Cores and GB of a pilot, each as often as it is listed.
_PILOTS = [(8, 16)] * 4 + [(8, 20), (8, 32), (16, 32), (16, 64), (4, 8), (1, 4), (32, 64), (8, 64)]
_MATCH = (
    "(MY.DESIRED_Sites =?= undefined || stringListMember(TARGET.GLIDEIN_Site, MY.DESIRED_Sites))"
    " && (MY.RequestGPUs > 0 || TARGET.GpuSite =!= true)"
)


def burst(random: Random) -> Parts:
    """Three submissions of 5,000 one-core jobs, hours apart."""
    jobs = [job for hour in (0, 5, 10) for job in _cluster(random, hour * HOUR, 0, 5000, HOUR)]
    return [_ad(1, 2)], jobs, _grid(random, 30, 12_000)


def steady(random: Random) -> Parts:
    """A stream of one-core jobs that keeps 2,000 cores busy for longer than pilots live."""
    return [_ad(1, 2)], _stream(random, [1], 85, 20, 20), _grid(random, 30, 12_000)


def trickle(random: Random) -> Parts:
    """A small group's day: a few jobs now and then."""
    return [_ad(1, 2), _ad(4, 8)], _stream(random, [3, 1], 2, 12, 16), _grid(random, 30, 12_000)


def mixed(random: Random) -> Parts:
    """Jobs of 1 to 8 cores and 2 to 24 GB, half of them held to a few sites."""
    sites = _grid(random, 30, 12_000)
    ads = []
    for cpus, gigabytes in (1, 2), (1, 5.5), (1, 12), (4, 8), (8, 16), (2, 24):
        able = [
            s.offer.name
            for s in sites
            if s.offer.size.cpus >= cpus and s.offer.size.memory >= gigabytes * 1024
        ]
        ads += [
            _ad(cpus, gigabytes),
            {**_ad(cpus, gigabytes), "DESIRED_Sites": ",".join(random.sample(able, 6))},
        ]
    return ads, _stream(random, [4, 4, 3, 3, 1, 1, 2, 2, 1, 1, 0.5, 0.5], 8, 80, 10), sites


def gpus(random: Random) -> Parts:
    """GPU jobs for six small GPU sites, beside one-core jobs for the rest."""
    sites = _grid(random, 20, 6000)
    for index, count in enumerate([1, 1, 2, 2, 4, 4]):
        site = _site(random, f"gpu-{index + 1}", Size(8 * count, 32768 * count, 200_000, count), 60 // count)
        sites.append(replace(site, offer=replace(site.offer, attrs={**site.offer.attrs, "GpuSite": True})))
    ads = [_ad(1, 2), _ad(4, 16, 1), _ad(8, 32, 1), _ad(16, 64, 2)]
    return ads, _stream(random, [4, 3, 2, 1], 8, 20, 10), sites


def failing(random: Random) -> Parts:
    """Half of the sites break, crash, go down, fail pilots or pre-empt them."""
    sites = _grid(random, 30, 12_000)
    for turn, index in enumerate(random.sample(range(len(sites)), 15)):
        start = random.uniform(0, 6) * HOUR
        end = start + random.uniform(2, 6) * HOUR
        sites[index] = [
            replace(sites[index], outages=(Outage("broken", 0, end),)),
            replace(sites[index], outages=(Outage("crash", start, end),)),
            replace(sites[index], outages=(Outage("downtime", start, end),)),
            replace(sites[index], failing=0.5),
            replace(sites[index], preemptions=0.3),
        ][turn % 5]
    return [_ad(1, 2), _ad(4, 8)], _stream(random, [4, 1], 6, 200, 10), sites


def large(random: Random) -> Parts:
    """A campaign of 16-core jobs that fills 500,000 cores at 100 sites."""
    sites = _grid(random, 100, 700_000, [(32, 64), (64, 128), (64, 256), (128, 256)])
    jobs = [job for wave in range(4) for job in _cluster(random, wave * 1200, 0, 10_000, 2 * HOUR)]
    return [_ad(16, 32)], jobs, sites


WORKLOADS: dict[str, Callable[[Random], Parts]] = {
    make.__name__: make for make in (burst, steady, trickle, mixed, gpus, failing, large)
}


def generate(name: str, seed: int) -> Scenario:
    ads, jobs, sites = WORKLOADS[name](Random(f"{name} {seed}"))
    return Scenario(name, ads, jobs, sites, FrontendConfig(match=_MATCH, idle_timeout=600), seed=seed)


def _ad(cpus: int, gigabytes: float, gpus: int = 0) -> Ad:
    return {
        "RequestCpus": cpus,
        "RequestMemory": int(gigabytes * 1024),
        "RequestDisk": 1024**2,
        "RequestGPUs": gpus,
        "Requirements": Expr("TARGET.Cpus >= RequestCpus && TARGET.Memory >= RequestMemory"),
    }


def _cluster(random: Random, at: float, shape: int, jobs: int, typical: float) -> list[Job]:
    return [Job(at, shape, min(typical * random.lognormvariate(0, 0.4), 5 * HOUR)) for _ in range(jobs)]


def _stream(random: Random, weights: Sequence[float], per_hour: float, jobs: int, hours: float) -> list[Job]:
    """Submissions at random times, of `jobs` on average. The jobs of one submission run for about as long."""
    stream: list[Job] = []
    at = 0.0
    while at < hours * HOUR:
        (shape,) = random.choices(range(len(weights)), weights)
        count = math.ceil(random.expovariate(1 / jobs))
        stream += _cluster(random, at, shape, count, HOUR * random.lognormvariate(0, 0.5))
        at += random.expovariate(per_hour / HOUR)
    return stream


def _grid(random: Random, count: int, cores: int, pilots: Sequence[tuple[int, int]] = _PILOTS) -> list[Site]:
    shares = [random.lognormvariate(0, 0.8) for _ in range(count)]
    sites = []
    for index, share in enumerate(shares):
        cpus, gigabytes = pilots[index % len(pilots)]
        capacity = math.ceil(cores * share / sum(shares) / cpus)
        sites.append(_site(random, f"site-{index + 1}", Size(cpus, gigabytes * 1024, cpus * 20480), capacity))
    return sites


def _site(random: Random, name: str, size: Size, capacity: int) -> Site:
    """Its limit is twice what it really gives, as an operator seldom knows a site's share."""
    accepts_for, runs_for = lifetime(random.choice([12, 24, 24, 48]) * HOUR)
    offer = Offer(name, size, accepts_for, runs_for, 2 * capacity, 100, attrs={"GLIDEIN_Site": name})
    return Site(
        offer, capacity, queue_wait=300 * random.lognormvariate(0, 1.2), startup=random.uniform(60, 180)
    )
