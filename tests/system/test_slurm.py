"""Pilots in a real Slurm."""

import os
import re
import shutil
import signal

from support import hosts
from support.grid import CHECKOUT, COMMAND, eventually, local_pool
from support.needs import needs_programs, needs_root
from support.slurm import PROGRAMS, Slurm

from kuntur.batch.backend import Batch, Cancel, Place
from kuntur.batch.slurm import Slurm as Backend
from kuntur.batch.slurm import SlurmOptions
from kuntur.core.accounts import AccountsConfig, accounts_for
from kuntur.core.messages import Size


def in_slurm(entry="", frontend="", **options):
    return local_pool(frontend, f'kind = "slurm"\n{entry}', **options)


def example_in_slurm(folder, rest=""):
    shutil.copytree(CHECKOUT / "examples/pool", folder, ignore=shutil.ignore_patterns("results"))
    return (folder / "kuntur.toml").read_text().replace('\nkind = "local"', '\nkind = "slurm"') + rest


def test_the_example_runs_in_slurm_by_changing_only_its_entry(make_grid, slurm, tmp_path):
    grid = make_grid(example_in_slurm(tmp_path / "example"), tmp_path / "example", env=slurm.env)
    before = set(slurm.jobs("COMPLETED"))
    assert "9 of 9 jobs succeeded" in grid("run", "--down", "collatz.sub")
    assert len(list((grid.folder / "results").iterdir())) == 9
    assert len(set(slurm.jobs("COMPLETED")) - before) == 3
    assert sum(pilot["jobs"] for pilot in grid.ended_pilots()) == 9


def test_the_example_runs_on_another_host_that_accepts_no_connection(make_grid, open_folder, tmp_path):
    needs_root("for network namespaces")
    needs_programs(*PROGRAMS, "ip", "nft")
    with (
        hosts.two_hosts() as (on_hub, on_worker),
        Slurm(open_folder / "slurm", (hosts.HUB, on_hub), (hosts.WORKER, on_worker)) as cluster,
    ):
        hosts.refuse_inbound(on_worker, re.search(r"SlurmdPort=(\d+)", cluster.conf.read_text())[1])
        config = example_in_slurm(tmp_path / "example")
        grid = make_grid(config, tmp_path / "example", env=cluster.env, command=[*on_hub, COMMAND])
        try:
            for command in ("check", "up"):
                refusal = grid(command, status=2)
                assert f"other hosts, such as {hosts.WORKER}" in refusal
                assert "[network]\nhost = " in refusal
            grid.configure(f'{config}\n[network]\nhost = "{hosts.HUB}"\n')
            assert "9 of 9 jobs succeeded" in grid("run", "collatz.sub")
            assert len(list((grid.folder / "results").iterdir())) == 9
            address = grid.ads("condor_status")[0]["MyAddress"]
            assert address.startswith(f"<{hosts.WORKER}:")
            assert f"CCBID={hosts.HUB}" in address
        finally:
            grid("down")
            grid.command = [COMMAND]
        assert cluster.jobs() == []


def test_pressure_is_constant_limits_hold_and_surplus_is_cancelled(make_grid, slurm):
    entry = 'partition = "closed"\nmax_pilots = 50\nmax_queued = 3\ncpus = 2\nwalltime = "90m"'
    grid = make_grid(in_slurm(entry), env=slurm.env)
    grid("up")
    cluster = grid.submit(count=40)
    first = eventually(lambda: len(slurm.jobs()) == 3 and slurm.jobs())
    assert slurm("squeue", "-h", "-j", first[0], "-o", "%c %m %l").split() == ["2", "1G", "1:30:00"]
    assert "PartitionDown" in eventually(lambda: "PartitionDown" in (said := grid("why", cluster)) and said)
    slurm("scancel", first[0])
    eventually(lambda: len(slurm.jobs()) == 3 and first[0] not in slurm.jobs())
    os.kill(grid.pid("factory"), signal.SIGKILL)
    grid("restart")
    assert grid.pilots() == (3, 0)
    assert set(first[1:]) < set(slurm.jobs())
    assert len(slurm.jobs()) == 3
    grid("exec", "--", "condor_rm", cluster)
    eventually(lambda: not slurm.jobs() and grid.pilots() == (0, 0))


def test_a_request_that_is_not_refreshed_expires(make_grid, slurm):
    grid = make_grid(in_slurm('partition = "closed"', 'request_lifetime = "2s"'), env=slurm.env)
    grid("up")
    grid.submit(count=2)
    queued = eventually(lambda: len(slurm.jobs()) == 2 and slurm.jobs())
    frontend = grid.pid("frontend")
    os.kill(frontend, signal.SIGSTOP)
    try:
        fresh = 'MyType == "KunturRequest" && time() <= LastHeardFrom + 3'
        eventually(lambda: not grid.ads("condor_status", "-any", "-constraint", fresh))
        slurm("scancel", queued[0])
        eventually(grid.ended_pilots)
        # The factory tells of the loss in the same cycle in which it would replace it.
        one_queued = 'MyType == "KunturOffer" && KunturPilots[0].queued == 1'
        eventually(lambda: grid.ads("condor_status", "-any", "-constraint", one_queued))
        assert slurm.jobs() == queued[1:]
    finally:
        os.kill(frontend, signal.SIGCONT)
    eventually(lambda: len(slurm.jobs()) == 2)


def test_complaint_8_a_changed_entry_hides_no_pilot_from_the_factory_or_from_down(make_grid, slurm, gate):
    waiting = '[factory.entries.closed]\nkind = "slurm"\npartition = "closed"\ncpus = 4'
    grid = make_grid(in_slurm(rest=waiting, idle="60s"), env=slurm.env)
    grid("up")
    running = grid.submit(gate.wait, 'requirements = GLIDEIN_Site == "here"')
    grid.submit(lines="request_cpus = 4")
    eventually(lambda: grid.states(running) == [2] and len(slurm.jobs("PENDING")) == 1)
    grid.configure(local_pool(rest=waiting))
    grid("restart")
    assert grid.pilots() == (1, 1)
    del grid.env["SLURM_CONF"]
    grid("down")
    assert slurm.jobs() == []


def test_a_job_whose_pilot_slurm_ends_runs_again(make_grid, slurm, gate):
    grid = make_grid(in_slurm("cpus = 8\nmax_pilots = 1"), env=slurm.env)
    grid("up")
    cluster = grid.submit(gate.wait, count=8)
    eventually(lambda: gate.arrivals == 8)
    # As at a pre-emption, every process gets the signal; about half of the jobs get it before their starters.
    slurm("scancel", *slurm.jobs())
    eventually(lambda: gate.arrivals > 8)
    gate.open()
    eventually(lambda: not grid.states(cluster))
    assert [job.get("ExitCode") for job in grid.history(cluster)] == [0] * 8


def test_cancelling_queued_pilots_spares_one_that_has_started(slurm, open_folder):
    _, account = accounts_for(AccountsConfig(), "services", "pilots")
    backend = Backend(SlurmOptions(slurm_conf=slurm.conf), Place("test", open_folder, account))
    backend.submit(Batch("tag", 3, "exec sleep 600", Size(10, 100, 100), 600))  # the node has room for one

    def states():
        return sorted(job.state for job in backend.poll() if job.state != "ended")

    eventually(lambda: states() == ["queued", "queued", "running"])
    handles = [job.handle for job in backend.poll()]
    backend.cancel(handles, Cancel.IF_QUEUED)
    assert states() == ["running"]
    assert len(slurm.jobs("RUNNING")) == 1
    backend.cancel(handles, Cancel.GENTLY)
    eventually(lambda: states() == [])


def test_a_slow_entry_is_hedged_and_its_surplus_cancelled(make_grid, slurm):
    second_choice = '[factory.entries.open]\nkind = "slurm"'
    grid = make_grid(in_slurm('partition = "closed"\npriority = 1', rest=second_choice), env=slurm.env)
    run = grid.start("run", grid.job_file())
    eventually(lambda: grid.pilots("here") == (1, 0))
    assert grid.pilots("open") == (0, 0)
    assert run.wait(250) == 0
    eventually(lambda: grid.pilots() == (0, 0))
    assert sorted((pilot["entry"], pilot["outcome"]) for pilot in grid.ended_pilots()) == [
        ("here", "cancelled"),
        ("open", "done"),
    ]


def test_a_pilot_that_slurm_can_never_start_is_a_failure(make_grid, slurm):
    grid = make_grid(in_slurm('partition = "short"'), env=slurm.env)
    grid("up")
    del grid.env["SLURM_CONF"]
    assert "configuration has changed" not in grid("up")
    grid.submit()
    pilot = eventually(grid.ended_pilots)[-1]
    assert pilot["outcome"] == "failed"
    assert "(PartitionTimeLimit); check its walltime" in pilot["reason"]


def test_a_refusal_by_slurm_reaches_the_user(make_grid, slurm):
    grid = make_grid(in_slurm('partition = "mian"'), env=slurm.env)
    assert "Slurm has no partition mian, only closed, main, short" in grid("check")
    assert "nvalid partition" in grid("run", grid.job_file(), status=1)


def test_a_slurm_that_hangs_delays_no_other_entry_and_doubles_no_pilot(make_grid, slurm):
    local = '[factory.entries.local]\nkind = "local"\ncpus = 1'
    grid = make_grid(
        in_slurm('partition = "closed"\ntimeout = "1s"\nmax_pilots = 1', rest=local), env=slurm.env
    )
    grid("up")
    slurm.controller.send_signal(signal.SIGSTOP)
    try:
        stuck = grid.submit(lines='requirements = GLIDEIN_Site == "here"')
        grid("run", grid.job_file(lines='requirements = GLIDEIN_Site == "local"'))
        eventually(lambda: "did not answer within 1 s" in grid("why", stuck))
        assert grid.pilots("here") == (1, 0)
    finally:
        slurm.controller.send_signal(signal.SIGCONT)
    eventually(lambda: "PartitionDown" in grid("why", stuck))
    assert len(slurm.jobs()) == 1
