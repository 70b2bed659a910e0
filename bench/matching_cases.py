"""Seeded queues and grids for the matching benchmark, with each rule written for both sides."""

import random
from collections.abc import Callable
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from kuntur.condor.ads import Expr

Job = dict[str, Any]
Attributes = dict[str, Any]

SITES = [f"Site_{number:03}" for number in range(125)]
PROJECTS = [f"Project{number}" for number in range(300)]
DISK_PER_CORE = 20 * 1024
WALLTIMES = (6 * 3600, 12 * 3600, 24 * 3600, 48 * 3600)


def ordinary_requirements(cpus: int, transfer: str) -> Expr:
    """What condor_submit writes for a submit file that has no requirements of its own."""
    cores = " && (TARGET.Cpus >= RequestCpus)" if cpus > 1 else ""
    return Expr(
        '(TARGET.Arch == "X86_64") && (TARGET.OpSys == "LINUX") && (TARGET.Disk >= RequestDisk)'
        f" && (TARGET.Memory >= RequestMemory){cores} && {transfer}"
    )


_TRANSFERS = (
    "(TARGET.HasFileTransfer)",
    "((TARGET.FileSystemDomain == MY.FileSystemDomain) || (TARGET.HasFileTransfer))",
    '(TARGET.HasFileTransfer && stringListIMember("https",TARGET.HasFileTransferPluginMethods))',
)
_REQUIREMENTS = {
    (cpus, transfer): ordinary_requirements(cpus, transfer)
    for cpus in (1, 2, 4, 8)
    for transfer in _TRANSFERS
}


@dataclass(frozen=True)
class Rule:
    classad: str
    python: str  # Kuntur also checks cores, memory and run time, so these do too
    reads: tuple[str, ...]  # the job attributes that glideinWMS is told to cluster by
    workflow: Callable[[random.Random], Job]  # what ten shapes have in common
    entry: Callable[[random.Random], Attributes] = lambda _: {}


def _some(rng: random.Random, names: list[str], most: int) -> str:
    return ",".join(rng.sample(names, rng.randint(1, most)))


def _ospool_workflow(rng: random.Random) -> Job:
    chances = {"DESIRED_Sites": 0.6, "XENON_DESIRED_Sites": 0.1, "UNDESIRED_Sites": 0.3}
    job = {name: _some(rng, SITES, 40) for name, chance in chances.items() if rng.random() < chance}
    return job | ({"SingularityImage": f"/cvmfs/images/{rng.randrange(50)}"} if rng.random() < 0.5 else {})


def _listed(name: str, test: str = "in") -> str:
    return (
        f'(job.get("{name}", "nosite") == "nosite"'
        f' or glidein["attrs"]["GLIDEIN_Site"] {test} job.get("{name}", "nosite").split(","))'
    )


_CORES = 'glidein["attrs"]["GLIDEIN_CPUS"] >= job["RequestCpus"]'
_MEMORY = 'job["RequestMemory"] <= glidein["attrs"]["GLIDEIN_MaxMemMBs"]'
_SITE = 'glidein["attrs"]["GLIDEIN_Site"] in job["DESIRED_Sites"].split(",")'

RULES = {
    # A site list, memory, cores and wall time.
    "sites": Rule(
        'stringListMember(TARGET.GLIDEIN_Site, MY.DESIRED_Sites, ",")'
        " && MY.RequestMemory <= TARGET.GLIDEIN_MaxMemMBs && MY.RequestCpus <= TARGET.GLIDEIN_CPUS"
        " && MY.MaxRuntime < TARGET.GLIDEIN_Max_Walltime",
        f"{_SITE} and {_MEMORY} and {_CORES}"
        ' and job["MaxRuntime"] < glidein["attrs"]["GLIDEIN_Max_Walltime"]',
        ("DESIRED_Sites", "MaxRuntime"),
        lambda rng: {"DESIRED_Sites": _some(rng, SITES, 40), "MaxRuntime": rng.randrange(1, 48) * 3600 - 900},
    ),
    # The five terms of the OSPool frontend's match_expr.
    "ospool": Rule(
        '(DESIRED_Sites =?= undefined || stringListMember(GLIDEIN_Site, DESIRED_Sites, ","))'
        ' && (XENON_DESIRED_Sites =?= undefined || stringListMember(GLIDEIN_Site, XENON_DESIRED_Sites, ","))'
        ' && (UNDESIRED_Sites =?= undefined || !stringListMember(GLIDEIN_Site, UNDESIRED_Sites, ","))'
        " && (int(GLIDEIN_MaxMemMBs ?: 0) == 0 || (RequestMemory ?: 1024) <= int(GLIDEIN_MaxMemMBs ?: 0))"
        ' && ((SingularityImage ?: "") == "" || (GLIDEIN_SINGULARITY_REQUIRE ?: "OPTIONAL") != "NEVER")',
        f"{_listed('DESIRED_Sites')} and {_listed('XENON_DESIRED_Sites')}"
        f" and {_listed('UNDESIRED_Sites', 'not in')} and {_MEMORY}"
        ' and (job.get("SingularityImage", "") == ""'
        f' or glidein["attrs"].get("GLIDEIN_SINGULARITY_REQUIRE", "OPTIONAL") != "NEVER") and {_CORES}',
        ("DESIRED_Sites", "XENON_DESIRED_Sites", "UNDESIRED_Sites", "SingularityImage"),
        _ospool_workflow,
        lambda rng: {"GLIDEIN_SINGULARITY_REQUIRE": "NEVER"} if rng.random() < 0.1 else {},
    ),
    # In the manner of CMS: an operating system that either side may leave open, and arithmetic on both.
    "cms": Rule(
        'stringListMember(TARGET.GLIDEIN_Site, MY.DESIRED_Sites) && (MY.REQUIRED_OS == "any"'
        ' || TARGET.GLIDEIN_REQUIRED_OS == "any" || MY.REQUIRED_OS == TARGET.GLIDEIN_REQUIRED_OS)'
        " && MY.MaxWallTimeMins + 10"
        " < (TARGET.GLIDEIN_Max_Walltime - TARGET.GLIDEIN_Retire_Time_Spread) / 60",
        f'{_SITE} and (job["REQUIRED_OS"] == "any" or glidein["attrs"]["GLIDEIN_REQUIRED_OS"] == "any"'
        ' or job["REQUIRED_OS"] == glidein["attrs"]["GLIDEIN_REQUIRED_OS"]) and job["MaxWallTimeMins"] + 10'
        ' < (glidein["attrs"]["GLIDEIN_Max_Walltime"] - glidein["attrs"]["GLIDEIN_Retire_Time_Spread"]) / 60'
        f" and {_MEMORY} and {_CORES}",
        ("DESIRED_Sites", "REQUIRED_OS", "MaxWallTimeMins"),
        lambda rng: {
            "DESIRED_Sites": _some(rng, SITES, 40),
            "REQUIRED_OS": rng.choice(["any", "rhel8", "rhel9"]),
            "MaxWallTimeMins": rng.randrange(30, 2000),
        },
        lambda rng: {
            "GLIDEIN_REQUIRED_OS": rng.choice(["any", "rhel8", "rhel9"]),
            "GLIDEIN_Retire_Time_Spread": rng.randrange(60) * 60,
        },
    ),
    # The entry holds the list, and one term mixes both sides so that no shortcut applies to it.
    "projects": Rule(
        'stringListMember(MY.ProjectName, TARGET.AllowedProjects, ",")'
        " && MY.RequestMemory * TARGET.GLIDEIN_CPUS <= 2 * MY.RequestCpus * TARGET.GLIDEIN_MaxMemMBs",
        'job["ProjectName"] in glidein["attrs"]["AllowedProjects"].split(",")'
        ' and job["RequestMemory"] * glidein["attrs"]["GLIDEIN_CPUS"]'
        f' <= 2 * job["RequestCpus"] * glidein["attrs"]["GLIDEIN_MaxMemMBs"] and {_MEMORY} and {_CORES}',
        ("ProjectName",),
        lambda rng: {"ProjectName": rng.choice(PROJECTS)},
        lambda rng: {"AllowedProjects": _some(rng, PROJECTS, 80)},
    ),
}


def make_entries(rule: Rule, count: int) -> dict[str, Attributes]:
    rng = random.Random(1)
    entries = {}
    for number in range(count):
        cpus = rng.choice([1, 4, 8, 8, 8, 16, 32])
        entries[f"entry{number}"] = rule.entry(rng) | {
            "GLIDEIN_Site": SITES[number % len(SITES)],
            "GLIDEIN_CPUS": cpus,
            "GLIDEIN_MaxMemMBs": cpus * rng.choice([2000, 2500, 4000]),
            "GLIDEIN_Max_Walltime": rng.choice(WALLTIMES),
        }
    return entries


def make_jobs(rule: Rule, count: int, shape_count: int) -> dict[tuple[int, int], Job]:
    """By job id. Shapes are of Zipf-distributed popularity, and their jobs are in random order."""
    rng = random.Random(2)
    shapes: dict[object, Job] = {}
    while len(shapes) < shape_count:
        workflow = rule.workflow(rng)
        transfer = rng.choice(_TRANSFERS)
        for _ in range(min(10, shape_count - len(shapes))):
            cpus = rng.choice([1, 1, 1, 2, 4, 8])
            memory = rng.randrange(5, 60) * 100 * cpus
            shapes[(*workflow.items(), cpus, memory)] = workflow | {
                "JobStatus": 1,
                "JobUniverse": 5,
                "Requirements": _REQUIREMENTS[cpus, transfer],
                "RequestCpus": cpus,
                "RequestMemory": memory,
                "RequestDisk": rng.randint(1, 16) * 1024**2,
                "FileSystemDomain": "submit.example.org",
            }
    queue = list(shapes.values())
    popularity = list(accumulate(1 / rank for rank in range(1, shape_count + 1)))
    queue += rng.choices(queue, cum_weights=popularity, k=count - shape_count)
    rng.shuffle(queue)
    procs = list(range(1000))
    ids = ((cluster, proc) for cluster in range(1, count) for proc in procs)
    return {
        id_: shape | {"ClusterId": id_[0], "ProcId": id_[1]} for shape, id_ in zip(queue, ids, strict=False)
    }
