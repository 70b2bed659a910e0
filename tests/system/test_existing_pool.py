"""The frontend attached to a pool that Kuntur did not start."""

import os
import shutil
import signal
import time
from pathlib import Path

import psutil
import pytest
from support.grid import eventually, local_pool
from support.pool import ExistingPool

from kuntur.auth.expiry import claims_of


@pytest.fixture(scope="module")
def pool(tmp_path_factory):
    with ExistingPool(tmp_path_factory.mktemp("theirs")) as pool:
        yield pool


@pytest.fixture
def attach(make_grid, pool):
    def attach(frontend="", entry="", join='pilot_token_file = "join"', **options):
        section = f'[frontend.pool]\ncollector = "127.0.0.1:{pool.port}"\n'
        section += f'token_file = "read"\n{join}'
        grid = make_grid(local_pool(f"{frontend}\n{section}", entry, idle="10s", **options))
        (grid.folder / "read").write_text(pool.token("frontend", "READ"))
        (grid.folder / "join").write_text(pool.token("pilot", "ADVERTISE_STARTD"))
        return grid

    return attach


def submit(pool, grid, schedd, lines=""):
    job = grid.job_file("echo ran", lines)
    pool(
        "condor_submit",
        "-name",
        schedd,
        job,
        "-append",
        f"initialdir = {grid.folder}",
        "-append",
        f"executable = {job.with_suffix('.sh')}",
    )
    return job.with_suffix(".0.out")


def ran(output):
    return output.exists() and output.read_text() == "ran\n"


def tokens_held(grid):
    """By its running pilots."""
    family = [child for pilot in grid.pilot_processes() for child in pilot.children()]
    configs = {Path(file) for each in family if (file := each.environ().get("CONDOR_CONFIG"))}
    return {(config.parent / "tokens/pilot").read_text().strip() for config in configs}


def test_jobs_of_several_schedds_run_and_the_pool_is_left_as_it_was(attach, pool):
    def daemons():
        return {each.pid for each in psutil.Process(pool.master.pid).children()}

    before = daemons()
    grid = attach()
    grid("up")
    assert {daemon["name"] for daemon in grid.json("status")["daemons"]} == {
        "master",
        "procd",
        "shared_port",
        "collector",
    }
    outputs = [submit(pool, grid, schedd) for schedd in ("one@", "two@")]
    eventually(lambda: all(map(ran, outputs)))
    assert "one@ and schedd two@" in eventually(lambda: grid.attempt("why", "1.0").stderr)
    assert "completed" in eventually(
        lambda: "completed" in (said := grid("why", "1.0", "--schedd", "two@")) and said
    )
    assert "Kuntur" not in pool("condor_status", "-any", "-af", "MyType")
    assert "KunturOffer" in grid("exec", "--factory", "--", "condor_status", "-any")
    assert "choose a schedd" in grid("run", grid.job_file(), status=2)
    grid("down")
    assert daemons() == before
    eventually(lambda: pool("condor_status", "-af", "Name") == "")


def test_a_schedd_that_hangs_delays_no_other_and_causes_no_removal(attach, pool, slurm):
    waiting = '[factory.entries.closed]\nkind = "slurm"\npartition = "closed"\ncpus = 4'
    grid = attach('query_timeout = "3s"', rest=waiting)
    grid.env |= slurm.env
    grid("up")
    submit(pool, grid, "two@", "request_cpus = 4")
    queued = eventually(slurm.jobs)
    (second,) = [each for each in psutil.Process(pool.master.pid).children() if "SECOND" in each.cmdline()]
    os.kill(second.pid, signal.SIGSTOP)
    try:
        eventually(lambda: "schedd two@: condor_q did not answer" in grid("logs", "frontend"))
        output = submit(pool, grid, "one@", 'requirements = GLIDEIN_Site == "here"')
        # The pool's own negotiator waits for the schedd that hangs, so the job itself starts only later.
        eventually(lambda: grid.pilots("here") == (0, 1))
        assert slurm.jobs() == queued
    finally:
        os.kill(second.pid, signal.SIGCONT)
        pool("condor_rm", "-name", "two@", "-all")
    eventually(lambda: ran(output) and not slurm.jobs())


def test_a_group_joins_with_its_own_token(attach, pool):
    groups = '[frontend.groups.guests]\nmin_pilots = 1\npilot_token_file = "guest"\n'
    grid = attach(groups + "[frontend.groups.own]\nmin_pilots = 1")
    (grid.folder / "guest").write_text(pool.token("guest", "ADVERTISE_STARTD"))
    grid("up")
    slots = eventually(lambda: len(ads := grid.ads("condor_status")) == 2 and ads)
    identities = {slot["GLIDECLIENT_Group"]: slot["AuthenticatedIdentity"] for slot in slots}
    assert identities == {"guests": "guest@theirs", "own": "pilot@theirs"}
    (grid.folder / "join").write_text(new := pool.token("pilot", "ADVERTISE_STARTD").strip())
    eventually(lambda: tokens_held(grid) == {new, (grid.folder / "guest").read_text().strip()})


def test_with_a_signing_key_tokens_are_renewed_come_what_may_until_they_are_revoked(attach, pool):
    def is_renewed():
        since = time.time()
        return eventually(lambda: claims_of(*tokens_held(grid))["iat"] > since)

    settings = "token_lifetime = 8\nquery_timeout = 2\n[frontend.groups.old]\nmin_pilots = 1"
    grid = attach(settings, join='signing_key_file = "POOL"')
    shutil.copy(pool.folder / "key", grid.folder / "POOL")
    grid("up")
    (slot,) = eventually(lambda: grid.ads("condor_status"))
    assert slot["AuthenticatedIdentity"] == "here@pilots.theirs"
    grid.configure((grid.folder / "kuntur.toml").read_text().replace("old]\nmin_pilots = 1", "new]"))
    grid("up")
    assert is_renewed(), "its group is gone"
    daemons = psutil.Process(pool.master.pid).children()
    (collector,) = [each for each in daemons if any(word.endswith("_collector") for word in each.cmdline())]
    collector.suspend()
    try:
        assert is_renewed(), "the pool does not answer"
    finally:
        collector.resume()
    assert 'EXPR = (sub == "here@pilots.theirs" && iat <= ' in grid("entry", "revoke", "here")
    assert "tokens were revoked" in eventually(grid.ended_pilots)[0]["reason"]


def test_run_submits_there_with_a_token_that_may_write(attach, pool):
    grid = attach()
    (grid.folder / "read").write_text(pool.token(pool.account.name, "WRITE"))
    job = grid.job_file("echo ran")
    grid("run", "--schedd", "one@", job)
    assert ran(job.with_suffix(".0.out"))


def test_tokens_that_cannot_work_are_named(attach, pool):
    grid = attach("min_pilots = 1")
    good = {name: (grid.folder / name).read_text() for name in ("read", "join")}
    (grid.folder / "join").write_text(pool.token("pilot"))
    assert "grants every right" in grid("up", status=2)
    (grid.folder / "join").write_text(good["join"].strip()[:-8] + "AAAAAAAA")
    (grid.folder / "read").write_text(good["read"].strip()[:-8] + "AAAAAAAA")
    assert "cannot read the pool" in grid("up", status=1)
    (grid.folder / "read").write_text(good["read"])
    grid("up")
    assert "refused its token" in eventually(grid.ended_pilots)[0]["reason"]
