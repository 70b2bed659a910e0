"""A worker on the pool's own host: its slot, its limits, and its jobs across a restart."""

import os
from pathlib import Path

import psutil
import pytest
from support.grid import Gate, eventually, local_pool
from support.needs import needs_root
from support.workers import HELD, NO_WEB, RUNNING, Pool, hog

from kuntur.app.processes import find_processes
from kuntur.core.accounts import provided_account
from kuntur.policy.worker.cgroups import PREFIX, cgroup_of, children, usable_version

WORKER = """
[worker]
cpus = 8
memory = "400MB"
disk = "1GB"
gpus = 0
attrs = { Rack = 'a\\b "$(LOG)"', Log = 7 }
benchmark = { hepscore23 = 14.5, hepspec = 11 }
"""
ACCOUNTING = """
[accounting]
site = "EXAMPLE"
benchmark = { type = "hepscore23", per_core = 1 }
outgoing = "outgoing"
publish_from = 2020-01-01
"""
SMALL = "request_memory = 64"


def needs_version_1():
    needs_root("to make cgroups")
    if usable_version() != 1:
        pytest.skip("needs cgroups v1")


@pytest.fixture(scope="module")
def pool(module_folder):
    pool = Pool(module_folder / "a pool", WORKER)
    try:
        pool("up")
        yield pool
    finally:
        pool.close()


def test_a_file_with_only_a_worker_runs_jobs_and_records_its_benchmark(pool):
    (slot,) = pool.ads("condor_status")
    facts = [slot[name] for name in ("Cpus", "Memory", "Disk", "PartitionableSlot", "Rack", "Log")]
    assert facts == [8, 400, 1024**2, True, 'a\\b "$(LOG)"', 7]
    assert "1 of 1 job succeeded" in pool("run", pool.job_file("id -un; sleep 1", SMALL))
    job = pool.finished(1)
    assert pool.output(job).strip() == pool.record["pilots_account"]["name"]
    # As HTCondor-CE's scripts scale a job's times.
    scaled = pool.tool("condor_history", 1, "-af", "MachineAttrApelSpecs0.'HEPSPEC' / 5.5")
    assert float(scaled) == 2
    (pool.folder / "books.toml").write_text(ACCOUNTING)
    books = ("-c", "books.toml", "--dir", "books", "accounting")
    pool(*books, "ingest", pool.tool("condor_config_val", "HISTORY").strip())
    total = pool.json(*books, "report")["totals"]["allocations"]
    assert (
        total["normalised_hours"] == pytest.approx(14.5 * total["core_hours"], rel=0.15)
        and total["core_hours"]
    )


def test_a_job_over_its_memory_is_held_and_told_but_the_page_cache_is_not_counted(pool, gate):
    greedy = pool.submit(hog(150, gate.wait), SMALL)
    writer = pool.submit("head -c 150M /dev/zero >big; cat big >/dev/null; sleep 1; rm big", SMALL)
    job = pool.job(greedy, HELD)
    used, rest = job["HoldReason"].partition("The job used ")[2].split(" ", 1)
    assert rest == "MB of memory, but asked for 64 MB. Raise its request_memory"
    assert 64 < int(used) <= (80 if os.getuid() == 0 and usable_version() else 170)
    assert pool.finished(writer)["ExitCode"] == 0
    pool.tool("condor_qedit", greedy, "RequestMemory", 200)
    pool.tool("condor_release", greedy)
    gate.open()
    assert pool.finished(greedy)["NumHolds"] == 1


def test_under_hard_limits_a_job_has_only_its_cores_and_leaves_no_cgroup(pool):
    needs_version_1()
    spin = "timeout 1.5 sh -c 'while :; do :; done'"
    mine = "/sys/fs/cgroup/cpu$(sed -n 's/^[0-9]*:cpu[,a-z]*://p' /proc/self/cgroup | grep kuntur)"
    script = f"setsid sleep 600 & {spin} & {spin}; echo {mine}; cat {mine}/cpu.cfs_quota_us {mine}/cpu.stat"
    folder, quota, *words = pool.output(pool.finished(pool.submit(script, SMALL))).split()
    assert Path(folder).parent == cgroup_of(os.getpid(), "cpu")
    assert quota == "100000" and int(words[words.index("nr_periods") + 1]) > 0
    eventually(lambda: not Path(folder).exists())
    assert not (cgroup_of(os.getpid(), "memory") / Path(folder).name).exists()


def test_why_speaks_of_workers(pool, gate):
    assert "cannot run: it asks for 9 cores" in pool("run", pool.job_file(lines="request_cpus = 9"), status=1)
    picky = pool.submit(lines=f'{SMALL}\nrequirements = Rack == "b"')
    answer = pool.json("why", picky)
    assert answer["hopeless"] and 'meets its Requirements: Rack == "b"' in answer["reason"]
    pool.job(pool.submit(gate.wait, f"{SMALL}\nrequest_cpus = 8"), RUNNING)
    eventually(lambda: pool.ads("condor_status", "-constraint", "PartitionableSlot && Cpus == 0"))
    answer = pool.json("why", pool.submit(lines=SMALL))
    assert (answer["reason"], answer["hopeless"]) == ("1 worker could run it, but none has room now", False)
    pool.tool("condor_rm", "-all")


def test_a_restart_spares_jobs_unless_the_worker_changes_and_soft_limits_lend_spare_memory(pool, open_folder):
    for name in ("first", "second"):
        (open_folder / name).mkdir(0o755)
    first, second = Gate(open_folder / "first"), Gate(open_folder / "second")
    borrower = pool.submit(f"{first.wait}; {hog(250, second.wait)}", SMALL)
    eventually(lambda: first.arrivals)
    assert "back to the queue" not in pool("restart")
    assert pool.job(borrower, RUNNING) and first.arrivals == 1

    pool.configure(f'{NO_WEB}{WORKER}limits = "soft"')
    assert "sends 1 running job back to the queue" in pool("up")
    eventually(lambda: first.arrivals == 2)
    first.open()
    eventually(lambda: second.arrivals)  # it now has four times its request
    assert pool.finished(pool.submit(hog(30, "sleep 1"), SMALL))["ExitCode"] == 0
    assert pool.job(borrower, RUNNING)

    honest = pool.submit(hog(260, second.wait), "request_memory = 300")
    assert "but asked for 64 MB, and the node had none to spare" in pool.job(borrower, HELD)["HoldReason"]
    eventually(lambda: second.arrivals == 2)
    assert pool.job(honest, RUNNING)["NumShadowStarts"] == 1
    starters = children(find_processes(pool.instance.layout)["worker-startd"][0].pid)
    pool("down")
    assert starters and not any(map(psutil.pid_exists, starters))
    assert not [pid for pid in starters for _ in Path("/sys/fs/cgroup").glob(f"*/**/{PREFIX}{pid}")]


def test_pilots_are_sent_only_for_what_the_worker_has_no_room_for(open_folder, gate):
    entry = local_pool(entry="max_pilots = 5", rest='[worker]\ncpus = 3\nlimits = "none"')
    pool = Pool(open_folder / "mixed", NO_WEB + entry)
    try:
        pool("up")
        (negotiator,) = find_processes(pool.instance.layout)["negotiator"]
        negotiator.suspend()  # so that the frontend sees all four jobs wait
        cluster = pool.submit(gate.wait, SMALL, count=4)
        eventually(lambda: pool.ads("condor_status", "-constraint", "KunturPilot isnt undefined"))
        assert "has room for it" in pool("why", cluster)
        negotiator.resume()
        eventually(lambda: gate.arrivals == 4)
        assert pool.pilots() == (0, 1)
    finally:
        gate.open()
        pool.close()


def test_in_a_shared_pool_jobs_run_as_their_owners_but_never_as_a_service(open_folder):
    needs_root("to run jobs as other accounts")
    pool = Pool(open_folder / "shared", NO_WEB + '[pool]\nusers = ["*"]\n[worker]\nlimits = "none"\n')
    analyst = provided_account("kuntur-test-analyst", "")
    try:
        pool("up")
        pool.folder.chmod(0o777)
        instance, job = pool.instance, pool.job_file("id -un")
        for account in (instance.services_account, analyst):
            instance.tools.run(
                "condor_submit", str(job), prefix=["env", "-C", str(pool.folder), *account.prefix()]
            )
            for output in pool.folder.glob("*.out"):
                output.chmod(0o666)
        assert pool.output(pool.finished(2)).strip() == analyst.name
        assert pool.states(1) == [1] and "the START of" in pool("why", 1)
    finally:
        pool.close()
