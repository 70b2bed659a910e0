"""A gateway before a real Slurm and a real HTCondor describes itself, and a factory takes it from the catalog."""

import base64
import os
import re
import signal
import subprocess
import time

import psutil
import pytest
from support.batch_pool import BatchPool
from support.catalog import Central, bdii
from support.gateway import GUEST, Site
from support.grid import command_lines, eventually
from support.grid_entries import QUICK, table
from support.needs import needs_programs

from kuntur.core.accounts import Account
from kuntur.gateway.hotline import ask_at, ask_service

NAME = ': Nörth "site" <b>&'
GATEWAY = """
[gateway]
name = '{name}'
doors = ["arc"]
min_free_disk = "10MB"
[gateway.describe]
refresh = "2s"
vos = ["astro", "bio"]
os = "AlmaLinux 9"
benchmark = {{ type = "HEPscore23", per_core = 14.5 }}
[gateway.queues.here]
kind = "local"
max_walltime = "2h"
describe = {{ nodes = [{{ cpus = 1, memory = "2GB" }}], vos = [] }}
[gateway.queues.grid]
kind = "slurm"
[gateway.queues.quick]
kind = "slurm"
partition = "short"
constraint = "grid&cvmfs"
max_cpus = 4
[gateway.queues.pool]
kind = "htcondor"
requirements = "TARGET.XBatch =!= true"
{pool}
[gateway.queues.private]
kind = "local"
describe.listed = false
"""


class World:
    def described(self, form):
        return ask_at(self.site.home / "published/describe.sock", form)

    def problems(self):
        return ask_service(self.site.home / "state")["problems"]

    def resources(self):
        site = self.central.sites().get("north")
        return {each.name: each for each in site.resources} if site else {}


@pytest.fixture(scope="module")
def world(module_folder, slurm):
    world, folder = World(), module_folder / "a site"
    world.central = Central(module_folder / "a factory", "[catalog]\n")
    with BatchPool(module_folder / "pool") as pool:
        try:
            link = world.central.up().link("north", folder)
            with Site(folder, link + GATEWAY.format(name=NAME, pool=pool.toml), env=slurm.env) as world.site:
                eventually(lambda: sum(each.cpus > 0 for each in world.resources().values()) == 4)
                yield world
        finally:
            world.central.close()


def test_the_catalog_lists_what_the_batch_systems_have(world):
    found = {
        each["name"]: [each[key] for key in ("cpus", "memory", "gpus", "walltime", "vos")]
        for each in world.site.json("catalog")
    }
    assert found == {
        "here": [1, 2048, 0, 7200, []],
        "grid": [16, 64000, 2, 0, ["astro", "bio"]],
        "quick": [4, 64000, 2, 600, ["astro", "bio"]],
        "pool": [8, 32000, 2, 0, ["astro", "bio"]],
    }
    site = world.central.sites()["north"]
    assert (site.group, site.doors, site.state) == (NAME, (f"arc {world.site.url}",), "up")
    described = world.site.json("catalog", "describe")
    assert described["cpus"] == 1 + 16 + 8  # Slurm's one node is in two queues
    assert described["shares"][-1]["nodes"][0]["cpus"] == len(os.sched_getaffinity(0))
    # HTCondor-CE's reader asks for these, and evaluates the last.
    five = ["OSG_Resource", "OSG_ResourceGroup", "OSG_BatchSystems", "OSG_ResourceCatalog", "grid_resource"]
    (ad,) = world.central.ads("condor_status", "-pool", world.central.address, "-schedd")
    assert ad.keys() >= set(five) and ad["grid_resource"].startswith("/Expr(")


def test_arcinfo_reads_it(world):
    needs_programs("arcinfo")
    said = world.site.arc("arcinfo", "-l", world.site.url)
    assert "Total logical CPUs: 25" in said
    job = '&(executable="/bin/true")(queue="grid")(memory=4000)'  # more than the first queue's node has
    assert "Job description to be sent" in world.site.arc(
        "arcsub", "-x", "-C", world.site.url, "-T", "arcrest", "-e", job
    )
    assert re.search(r"Name: quick\n(.+\n)*?\s*Max wall-time: 10 minutes", said)


def test_a_bdii_loads_what_the_provider_prints(world, open_folder):
    provider = open_folder / "provider"
    provider.write_text(world.site("catalog", "provider"))
    provider.chmod(0o755)
    argv = [*Account.named(GUEST).prefix(), provider]
    ldif = subprocess.run(argv, capture_output=True, text=True, check=True).stdout
    with bdii(open_folder / "bdii", ldif) as search:
        share = search("(GLUE2EntityName=quick_astro)")
        assert "GLUE2ComputingShareMaxWallTime: 600\n" in share and "MaxSlotsPerJob: 4\n" in share
        nodes = re.search(r"GLUE2ShareResourceForeignKey: (.*)", share)[1]
        assert "MainMemorySize: 64000\n" in search(f"(GLUE2ResourceID={nodes})")
        assert "Value: 14.5\n" in search(f"(GLUE2BenchmarkExecutionEnvironmentForeignKey={nodes})")
        assert search("(&(objectClass=GLUE2MappingPolicy)(GLUE2PolicyRule=vo:bio))", "dn").count("dn:") == 3
        assert base64.b64encode(NAME.encode()).decode() in search("(objectClass=GLUE2ComputingService)")
        assert not search("(GLUE2EntityName=private)")


def test_a_refresh_follows_the_batch_system_keeps_the_last_answer_and_writes_nothing(world, slurm):
    def written():
        """Blocks that the service has dirtied, with those of the tools that it has run."""
        return gateway.io_counters().write_bytes

    gateway = psutil.Process(world.site.pid("gateway"))
    try:
        before = written()
        slurm("scontrol", "update", "PartitionName=short", "MaxTime=20", "State=DOWN")
        eventually(lambda: (quick := world.resources()["quick"]).walltime == 1200 and quick.closed)
        assert written() == before

        slurm("scontrol", "update", "NodeName=node", "ActiveFeatures=grid", "AvailableFeatures=grid")
        eventually(lambda: any("quick is described as it last was" in each for each in world.problems()))
        heard = world.central.sites()["north"].heard
        eventually(lambda: world.central.sites()["north"].heard > heard)
        assert (world.resources()["quick"].cpus, world.resources()["quick"].walltime) == (4, 1200)
    finally:
        slurm("scontrol", "update", "PartitionName=short", "MaxTime=10", "State=UP")
        slurm(
            "scontrol", "update", "NodeName=node", "AvailableFeatures=grid,cvmfs", "ActiveFeatures=grid,cvmfs"
        )
    eventually(lambda: not world.problems())


def test_a_catalog_that_hangs_does_not_hold_up_the_gateway(world):
    gateway, catalog = psutil.Process(world.site.pid("gateway")), world.central.pid("catalog")

    def stuck():
        tellers = (each for each, words in command_lines() if "UPDATE_SCHEDD_AD" in words)
        return set(tellers) & set(gateway.children())

    os.kill(catalog, signal.SIGSTOP)
    try:
        waiting = eventually(lambda: (first := stuck()) and (time.sleep(0.3) or first & stuck()))
        assert world.described("json") and stuck() == waiting
        world.site.client().run('&(executable="/bin/true")(queue="here")')
    finally:
        os.kill(catalog, signal.SIGCONT)


def test_an_approved_entry_runs_a_job_and_a_later_change_is_only_reported(world):
    factory, variables = world.central, world.site.variables
    token = table("frontend.credentials.pilot", kind="token", file=variables["BEARER_TOKEN_FILE"])
    factory.configure(f'[catalog]\n[frontend]\nvo = "astro"\n{token}{QUICK}')
    factory("catalog", "approve", "north/here", f"ca_dir={variables['X509_CERT_DIR']}")
    job = factory.job_file("id -un")
    factory("run", job)
    assert job.with_suffix(".0.out").read_text().strip() == GUEST
    approved = factory.record["config"]["factory"]

    file = world.site.folder / "kuntur.toml"
    file.write_text(file.read_text().replace('"2h"', '"1h"'))
    world.site("up")
    eventually(lambda: (here := world.resources().get("here")) and here.walltime == 3600)
    (problem,) = factory.json("status")["problems"]
    assert "north-here has drifted" in problem and "ask for 2 h, and the site offers 1 h" in problem
    factory("up")
    assert factory.record["config"]["factory"] == approved
    factory("down")  # while the gateway can still cancel its pilot
