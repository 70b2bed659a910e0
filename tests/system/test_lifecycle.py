"""Starting, stopping and breaking an instance while it has work."""

import os
import signal
import socket
from pathlib import Path

import psutil
import pytest
from support.grid import eventually, local_pool

from kuntur.app.processes import is_alive


def running_job(grid, gate):
    cluster = grid.submit(f"{gate.wait}; echo finished")
    eventually(lambda: gate.arrivals)
    return cluster


def assert_undisturbed(grid, gate, cluster, pilots):
    assert grid.pilot_processes() == pilots
    assert grid.pilots() == (0, 1)
    gate.open()
    (job,) = eventually(lambda: grid.history(cluster))
    assert (job["ExitCode"], gate.arrivals) == (0, 1)
    assert (grid.folder / job["Out"]).read_text() == "finished\n"


def test_restarts_and_deaths_cost_no_pilot_and_no_job(make_grid, gate):
    grid = make_grid(local_pool(idle="6s"))
    grid("up")
    cluster, pilots, port = running_job(grid, gate), grid.pilot_processes(), grid.record["port"]
    for name in ("factory", "frontend", "collector", "schedd"):
        pid = grid.pid(name)
        os.kill(pid, signal.SIGKILL)
        eventually(lambda name=name, pid=pid: grid.pid(name) not in (None, pid))
    grid("restart")
    daemons = grid.processes() - {process for pilot in pilots for process in (pilot, *pilot.children(True))}
    os.kill(grid.pid("master"), signal.SIGKILL)
    grid("up")
    assert not any(map(is_alive, daemons))
    master = psutil.Process(grid.pid("master"))
    master.terminate()
    eventually(lambda: not is_alive(master))
    grid("up")
    assert grid.record["port"] == port
    assert_undisturbed(grid, gate, cluster, pilots)


def test_sigterm_in_the_foreground_leaves_the_work_and_up_adopts_it(make_grid, gate):
    grid = make_grid(local_pool(idle="6s"))
    service = grid.start("up", "--foreground")
    assert "Kuntur is up" in service.stdout.readline()
    cluster, pilots = running_job(grid, gate), grid.pilot_processes()
    service.terminate()
    assert service.wait(60) == 0
    assert not grid.json("status")["running"]
    grid("up")
    assert_undisturbed(grid, gate, cluster, pilots)


def test_a_service_that_stops_beating_is_replaced(make_grid):
    settings = "[condor.settings]\nKUNTUR_HEARTBEAT_TIMEOUT = 5"
    grid = make_grid(local_pool(rest=settings))
    grid("up")
    hung, healthy = grid.pid("frontend"), grid.pid("factory")
    os.kill(hung, signal.SIGSTOP)
    eventually(lambda: grid.pid("frontend") not in (None, hung), 150)  # the master looks once a minute
    assert grid.pid("factory") == healthy


@pytest.mark.parametrize("crashed", [False, True])
def test_down_leaves_nothing_behind_and_the_job_runs_after_the_next_up(make_grid, gate, crashed):
    grid = make_grid(local_pool())
    grid("up")
    cluster = grid.submit(f"setsid sleep 600 & {gate.wait}")
    eventually(lambda: any(process.name() == "sleep" for process in grid.processes() if is_alive(process)))
    (slot,) = grid.ads("condor_status", "-constraint", "PartitionableSlot")
    work_folder, processes = (
        Path(grid.pilot_processes()[0].children()[-1].cmdline()[0]).parents[4],
        grid.processes(),
    )
    if crashed:
        os.kill(grid.pid("master"), signal.SIGKILL)
    grid("down")
    assert [process for process in processes if is_alive(process)] == []
    assert work_folder.name.startswith("kuntur-pilot-")
    assert not work_folder.exists()
    assert [(pilot["id"], pilot["outcome"]) for pilot in grid.ended_pilots()] == [
        (slot["KunturPilot"], "cancelled")
    ]
    gate.open()
    grid("up")
    assert eventually(lambda: grid.history(cluster))[0]["ExitCode"] == 0


def test_ctrl_c_stops_an_instance_that_the_run_started(make_grid, gate):
    grid = make_grid(local_pool())
    run = grid.start("run", grid.job_file(gate.wait))
    eventually(lambda: "1 running, 0 waiting" in run.stdout.readline())
    processes = grid.processes()
    run.send_signal(signal.SIGINT)
    assert run.wait(60) == 130
    assert not any(map(is_alive, processes))
    grid("up")
    assert grid.states(1) == []


def test_two_instances_work_side_by_side_and_need_no_configuration(make_grid):
    grids = [make_grid(), make_grid(local_pool())]
    runs = [grid.start("run", grid.job_file()) for grid in grids]
    assert [run.wait(120) for run in runs] == [0, 0]
    grids[0]("down")
    assert [job["ClusterId"] for job in grids[1].ads("condor_history")] == [1]
    grids[1]("run", "--down", grids[1].job_file())
    assert not grids[1].json("status")["running"]


def test_a_changed_file_is_applied_and_a_bad_one_stops_nothing(make_grid):
    grid = make_grid(local_pool())
    grid("up")
    master = grid.pid("master")
    grid("up")
    grid.configure(local_pool(entry="memroy = 1"))
    assert 'did you mean "memory"' in grid("restart", status=2)
    assert grid.pid("master") == master
    grid.configure(local_pool(entry='memory = "3GB"'))
    assert "configuration has changed" in grid("run", grid.job_file(lines="request_memory = 2GB"))


def test_ctrl_c_during_a_restart_leaves_the_instance_up(make_grid):
    grid = make_grid(local_pool())
    grid("up")
    master = psutil.Process(grid.pid("master"))
    grid.configure(local_pool(entry="priority = 1"))
    run = grid.start("run", grid.job_file())
    eventually(lambda: not is_alive(master))
    run.send_signal(signal.SIGINT)
    assert run.wait(60) == 130
    assert grid.json("status")["running"]


@pytest.mark.parametrize("mishap", ["moved", "removed", "damaged"])
def test_down_stops_an_instance_whose_folder_has_suffered(make_grid, mishap):
    grid = make_grid(local_pool())
    grid("up")
    processes = grid.processes()
    if mishap == "damaged":
        (grid.state / "instance.json").write_text("{")
        assert "cannot read" in grid("down", status=1)
        (grid.state / "instance.json").unlink()
    else:
        grid.state.rename(grid.folder / "elsewhere")
        grid("--dir", grid.folder / "elsewhere" if mishap == "moved" else grid.state, "down")
    assert not any(map(is_alive, processes))


def test_a_port_taken_while_down_is_replaced_on_loopback_but_not_when_published(make_grid):
    grid = make_grid(local_pool())
    grid("up")
    grid("down")
    with socket.create_server(("127.0.0.1", taken := grid.record["port"])):
        grid.configure(local_pool(rest='[network]\nhost = "127.0.0.1"'))
        assert f"port {taken} on 127.0.0.1 is in use" in grid("up", status=1)
        grid.configure(local_pool())
        grid("up")
    assert grid.record["port"] != taken


def test_a_daemon_that_cannot_start_is_reported_and_nothing_is_left(make_grid):
    grid = make_grid(local_pool(rest='[condor.settings]\nSCHEDD = "/bin/false"'))
    assert "did not start" in grid("up", status=1)
    assert not grid.processes()


def test_commands_say_when_there_is_no_instance(make_grid):
    grid = make_grid()
    assert grid.json("status")["running"] is False
    assert "kuntur up" in grid("exec", "--", "condor_q", status=1)
    assert "not running" in grid("down")
    assert not grid.state.exists()
