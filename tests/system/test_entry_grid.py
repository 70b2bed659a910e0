"""Pilots through HTCondor's grid universe to a Kuntur gateway, at both of its doors."""

import time
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support.gateway import GUEST, Site, site
from support.grid import PATIENCE, eventually
from support.grid_entries import QUICK, Factory, batch, end_of, job_of, table

from kuntur.app.config import load_config
from kuntur.app.grid_knobs import grid_daemons
from kuntur.app.processes import find_processes
from kuntur.batch.backend import Cancel, State, backend_class
from kuntur.batch.grid_options import ArcOptions, HTCondorCEOptions
from kuntur.core.commands import CommandError
from kuntur.core.messages import Size
from kuntur.core.ports import free_port

DOORS = ("arc", "htcondor-ce")
WAYS = [(kind, credential) for kind in DOORS for credential in ("token", "proxy")]
EACH = f"""
executable = /usr/bin/id
output = $(entry).out
requirements = GLIDEIN_Entry_Name == "$(entry)"
queue entry in {", ".join(map("-".join, WAYS))}
"""


class World:
    def __init__(self, folder):
        self.site = Site(
            folder / "a site", site(queue='max_cpus = 64\nmax_walltime = "2h"', doors='["arc", "condor"]')
        )
        self.factory = Factory(folder / "a factory")

    def up(self):
        variables = self.site.up().variables
        gatekeepers = dict(zip(DOORS, (self.site.url, variables["KUNTUR_GATEWAY_SCHEDD"]), strict=True))
        self.keys = {
            kind: {"gatekeeper": gatekeepers[kind], "ca_dir": variables["X509_CERT_DIR"]} for kind in DOORS
        }
        files = {"token": variables["BEARER_TOKEN_FILE"], "proxy": variables["X509_USER_PROXY"]}
        tables = [
            table(f"frontend.credentials.{kind}", kind=kind, file=file, entries=[f"*-{kind}"])
            for kind, file in files.items()
        ]
        tables += [
            table(
                f"factory.entries.{kind}-{credential}",
                kind=kind,
                max_pilots=1,
                walltime="1h",
                **self.keys[kind],
            )
            for kind, credential in WAYS
        ]
        self.factory.configure('[frontend]\nidle_timeout = "5m"\n' + "".join(tables) + QUICK)
        self.factory.up()
        self.credentials = {
            kind: self.factory.credential(kind, Path(files[kind]).read_text()) for kind in files
        }
        # It waits for its gridmanagers while the first tests wait for theirs.
        (self.factory.folder / "each.sub").write_text(EACH)
        self.run = self.factory.start("run", "each.sub")

    def send(self, kind, credential="token", script="true", keys={}, file=None, **more):  # noqa: B006
        backend = self.factory.backend(kind, f"vo-{credential}", **self.keys[kind] | keys)
        backend.submit(pilots := batch(script, **{credential: file or self.credentials[credential]}, **more))
        return backend, pilots.ids

    def live_jobs(self):
        return self.site.json("gateway", "list")


@pytest.fixture(scope="module")
def world(module_folder):
    world = World(module_folder)
    try:
        world.up()
        yield world
    finally:
        world.factory.close()
        world.site.close()


def test_an_arc_doors_queues_start_a_new_file(make_grid, world):
    gateway = world.site
    grid = make_grid(env={"BEARER_TOKEN_FILE": gateway.variables["BEARER_TOKEN_FILE"]})
    words = ["entry", "add", "arc", f"gatekeeper={gateway.url}", "--name=ce"]
    assert "certificate" in grid(*words, status=1)
    grid(*words, f"ca_dir={gateway.variables['X509_CERT_DIR']}")
    tables = tomllib.loads((grid.folder / "kuntur.toml").read_text())
    entry = tables["factory"]["entries"]["ce-main"]
    assert (tables["frontend"], entry["queue"], entry["cpus"], entry["walltime"]) == ({}, "main", 8, "2h")


def test_what_goes_wrong_is_named_and_cancelling_leaves_nothing(world, tmp_path):
    size, absent = Size(4, 6000, 1024), f"127.0.0.1:{free_port('127.0.0.1', set())}"
    sleepers = {way: world.send(*way, "exec sleep 300", size=size, walltime=5400) for way in WAYS}
    pairs = [world.send(kind, script="exit $((KUNTUR_INDEX + 3))", count=2) for kind in DOORS]
    refused = [world.send(kind, keys={"queue": "nowhere"}) for kind in DOORS]
    unreached = [world.send(kind, keys={"gatekeeper": absent}) for kind in DOORS]
    unreached += [world.send(kind, keys={"ca_dir": tmp_path}) for kind in DOORS]
    assert not world.factory.ads("condor_q", "-allusers", "-constraint", "JobUniverse != 5")
    assert len(world.factory.ads("condor_status", "-schedd")) == 1

    for backend, ids in pairs:
        assert [end_of(backend, each).exit_status for each in ids] == [3, 4]
    for backend, (job,) in refused:
        assert "nowhere" in end_of(backend, job).note
    for backend, (job,) in sleepers.values():
        job_of(backend, job, lambda job: job.state == State.RUNNING)
    jobs = [world.site.show(job["id"]) for job in world.live_jobs()]
    jobs = [job for job in jobs if job["resources"]["cpus"] == 4]  # the others are the factory's own
    assert len({(job["door"], job["client"]) for job in jobs}) == 4
    assert {tuple(job["resources"][key] for key in ("cpus", "memory", "walltime")) for job in jobs} == {
        (4, 6000, 5400)
    }

    for backend, (job,) in unreached:
        stuck = job_of(backend, job, lambda job: job.held)
        assert "127.0.0.1 does not answer, or its certificate is not trusted" in stuck.note
    with ThreadPoolExecutor() as threads:
        for backend, (job,) in unreached:
            threads.submit(backend.cancel, [job_of(backend, job, bool).handle], Cancel.IF_QUEUED)
    for backend, (job,) in unreached:
        assert job_of(backend, job, bool).state == State.ENDED
    for backend, (job,) in sleepers.values():
        backend.cancel([job_of(backend, job, bool).handle], Cancel.IF_QUEUED)
        assert job_of(backend, job, bool).state == State.RUNNING
        backend.cancel([job_of(backend, job, bool).handle], Cancel.GENTLY)
    for backend, (job,) in sleepers.values():
        assert end_of(backend, job).note == "removed"
    eventually(lambda: not {job["id"] for job in jobs} & {job["id"] for job in world.live_jobs()})

    for backend, _ in [*sleepers.values(), *pairs, *refused, *unreached]:
        backend.forget([job.handle for job in backend.poll()])
    eventually(lambda: not list(world.factory.queue.folder.pilots.glob("t*")))


def test_an_expired_credential_is_reported_as_that(world):
    old = world.site.token("pilot", "--lifetime", "1s")
    file = world.factory.credential("renewed", world.credentials["token"].read_text())
    absent = f"127.0.0.1:{free_port('127.0.0.1', set())}"
    backend, (job,) = world.send("arc", file=file, keys={"gatekeeper": absent})
    world.factory.credential("renewed", old)
    assert job_of(backend, job, lambda job: job.held).note.startswith("the token expired on 2")
    with pytest.raises(CommandError, match="the token expired on"):
        world.send("arc", file=file)
    backend.cancel([job_of(backend, job, bool).handle], Cancel.BY_FORCE)
    backend.forget([end_of(backend, job).handle])


def test_the_polls_of_500_entries_and_10_accounts_share_their_queries(world):
    backends = [
        world.factory.backend("arc", f"vo{account}", gatekeeper=f"127.0.0.1:{1000 + entry}")
        for entry in range(500)
        for account in range(10)
    ]
    before, began = world.factory.queue.queries, time.monotonic()
    with ThreadPoolExecutor(50) as threads:
        assert not any(threads.map(lambda backend: backend.poll(), backends))
    assert world.factory.queue.queries - before <= 1 + 2 * (time.monotonic() - began) < 100


def test_jobs_run_through_both_doors_and_down_leaves_nothing_at_the_site(world):
    factory = world.factory
    assert "4 of 4 jobs succeeded" in world.run.communicate(timeout=PATIENCE)[0]
    assert all(f"({GUEST})" in (factory.folder / f"{kind}-{how}.out").read_text() for kind, how in WAYS)
    assert len({(job["door"], job["client"]) for job in world.live_jobs()}) == 4

    assert {"schedd", "grid_schedd"} <= find_processes(factory.instance.layout).keys()
    without_entries = factory.instance.model_copy(update={"config": load_config(None)})
    assert grid_daemons(without_entries)[0] == ["GRID_SCHEDD"], "its queue still holds pilots"
    factory("down")
    assert not factory.processes()
    eventually(lambda: not world.live_jobs() and not factory.pilot_processes())
    assert grid_daemons(without_entries) == ([], {})


def test_addresses_and_audiences():
    arc, ce = backend_class("arc"), backend_class("htcondor-ce")
    for gatekeeper in ("ce.example.org", "ce.example.org:443", "https://ce.example.org/arex/"):
        assert arc(ArcOptions(gatekeeper=gatekeeper), None).url == "https://ce.example.org:443/arex/rest/1.0"
        assert arc.audience(ArcOptions(gatekeeper=gatekeeper)) == "https://ce.example.org:443"
    for gatekeeper in ("ce.example.org", " ce.example.org  ce.example.org:9619"):
        options = HTCondorCEOptions(gatekeeper=gatekeeper)
        assert ce(options, None).resource == "condor ce.example.org ce.example.org:9619"
        assert ce.audience(options) == "ce.example.org:9619"
    for bad in (
        {"gatekeeper": "a$(b)"},
        {"submit": {"Executable": "x"}},
        {"submit": {"a": "b\nqueue"}},
        {"arc_resources": "<a>"},
    ):
        with pytest.raises(ValueError, match=r"must look like|set by Kuntur|one line|well-formed"):
            ArcOptions(**{"gatekeeper": "a"} | bad)
