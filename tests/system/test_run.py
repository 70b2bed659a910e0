"""`kuntur run`, against one instance that the tests share."""

import json
import os
import re
import shutil
import signal

import pytest
from support.grid import CHECKOUT, Grid, eventually, local_pool

MATCH = r"""match = '''
    (MY.DESIRED_Sites =?= undefined || stringListMember(TARGET.GLIDEIN_Site, MY.DESIRED_Sites))
    && regexp("^\w+\$?$", TARGET.GLIDEIN_Site)
'''"""
ENTRY = """cpus = 2
walltime = "1d"
attrs = { GLIDEIN_Site = "Home", Log = "not a setting", Motto = 'costs $(LOG) "now" # really \\' }
"""


@pytest.fixture(scope="module")
def grid(tmp_path_factory):
    grid = Grid(tmp_path_factory.mktemp("run") / "a folder", local_pool(MATCH, ENTRY, idle="60s"))
    grid("up")
    yield grid
    grid.close()


@pytest.fixture(autouse=True)
def _empty_queue(grid):
    yield
    grid.attempt("exec", "--", "condor_rm", "-all")


def test_the_example_grows_a_pool_from_nothing_and_shrinks_it_again(make_grid, tmp_path):
    shutil.copytree(
        CHECKOUT / "examples/pool", tmp_path / "the pool", ignore=shutil.ignore_patterns("results")
    )
    example = make_grid(folder=tmp_path / "the pool")
    example("up")
    assert example.ads("condor_status") == []
    output = example("run", "collatz.sub")
    assert "9 of 9 jobs succeeded" in output
    assert (example.folder / "results/0.txt").read_text() == "1 to 100000: 77031 takes 350 steps\n"
    assert len(list((example.folder / "results").iterdir())) == 9
    eventually(lambda: example.pilots() == (0, 0))
    assert example.ads("condor_status") == []
    pilots = example.ended_pilots()
    assert len(pilots) == 3
    assert {(pilot["outcome"], pilot["reason"]) for pilot in pilots} == {("done", "it was idle for 5 s")}
    assert sum(pilot["jobs"] for pilot in pilots) == 9
    assert sum(pilot["core_seconds"] for pilot in pilots) > 1
    assert "leaving after" in example("logs", pilots[0]["id"])


def test_files_go_in_and_out_and_the_job_is_never_root(grid):
    (grid.folder / "in.txt").write_text("payload\n")
    job = grid.job_file(
        "cat in.txt > made.$1; id -u; grep CapEff /proc/self/status", "transfer_input_files = in.txt", 3
    )
    assert grid.json("run", job)["done"] == 3
    assert [(grid.folder / f"made.{n}").read_text() for n in range(3)] == ["payload\n"] * 3
    uid, _, capabilities = job.with_suffix(".0.out").read_text().split()
    assert int(uid) != 0
    assert int(uid) == os.getuid() or os.getuid() == 0
    assert int(capabilities, 16) == 0


def test_attributes_reach_the_slot_as_text(grid):
    job = grid.job_file("cat $_CONDOR_MACHINE_AD", '+DESIRED_Sites = "Away,Home"')
    grid("run", job)
    (slot,) = grid.ads("condor_status", "-constraint", "PartitionableSlot")[:1]
    assert (
        grid("exec", "--", "condor_status", "-af", "Motto").splitlines()[0]
        == 'costs $(LOG) "now" # really \\'
    )
    assert (slot["Log"], slot["GLIDEIN_Site"], slot["TotalSlotCpus"], slot["TotalSlotMemory"]) == (
        "not a setting",
        "Home",
        2,
        1024,
    )


def test_a_url_is_fetched_on_the_pilot(grid, open_folder):
    (open_folder / "remote.txt").write_text("from afar")
    job = grid.job_file("cat remote.txt", f"transfer_input_files = file://{open_folder}/remote.txt")
    grid("run", job)
    assert job.with_suffix(".0.out").read_text() == "from afar"


def test_a_failing_job_fails_the_run_but_not_the_others(grid):
    output = grid(
        "run", grid.job_file('[ "$1" = 1 ] && exit 3; [ "$1" = 2 ] && kill -9 $$; exit 0', count=4), status=1
    )
    assert re.search(r"Job \d+\.1 exited with status 3", output)
    assert re.search(r"Job \d+\.2 was killed by signal 9", output)
    assert "2 of 4 jobs succeeded" in output


def test_a_job_that_succeeds_on_a_retry_has_succeeded(grid):
    grid("run", grid.job_file("grep -q '^NumJobCompletions = 1' $_CONDOR_JOB_AD", "max_retries = 2"))


def test_a_held_job_is_explained(grid):
    output = grid("run", grid.job_file(lines="transfer_output_files = never-made"), status=1)
    job = re.search(r"Job (\d+\.0) is held: .*never-made", output)[1]
    assert f"condor_release {job}" in grid("why", job)


@pytest.mark.parametrize(
    ("lines", "reason"),
    [
        ("request_memory = 64GB", "needs 64 GB; the largest entry, here, offers 1 GB"),
        ("request_gpus = 1", "GPU"),
        ('+DESIRED_Sites = "Away"', "DESIRED_Sites"),
        ("+MaxRuntime = 1000000", "11.6 d"),
        ("should_transfer_files = NO", "should_transfer_files"),
        ("requirements = HasUnicorn", "HasUnicorn"),
        ("universe = parallel\nmachine_count = 1", "parallel universe"),
    ],
)
def test_a_job_that_no_entry_can_run_is_explained(grid, lines, reason):
    assert reason in grid("run", grid.job_file(lines=lines), status=1)


def test_a_job_submitted_on_hold_is_explained(grid):
    assert "submitted on hold" in grid("run", grid.job_file(lines="hold = true"), status=1)


def test_jobs_that_can_run_finish_beside_one_that_cannot(grid):
    job = grid.job_file(lines="request_cpus = 1 + 7 * ($(Process) == 0 ? 1 : 0)", count=3)
    output = grid("run", job, status=1)
    assert "2 of 3 jobs succeeded" in output
    assert "8 cores" in output


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("executable = /no/such/program\nqueue", "/no/such/program"),
        ("executable = /bin/true\nrequirements = (a ==\nqueue", "Parse error"),
        ("what is this\nqueue", "on Line 1"),
        ("executable = /bin/true\n", "queue"),
        ("executable = /bin/true\nqueue 0", "queues no job"),
    ],
)
def test_a_broken_submit_file_gets_htcondors_message(grid, text, message):
    (grid.folder / "broken.sub").write_text(text)
    assert message in grid("run", "broken.sub", status=2)


@pytest.mark.parametrize("start", [b"", b"\xef\xbb\xbf"])
def test_a_submit_file_saved_on_windows_runs(grid, start):
    job = grid.job_file("echo $1")
    job.write_bytes(start + job.read_bytes().replace(b"\n", b"\r\n"))
    grid("run", job)
    assert job.with_suffix(".0.out").read_text() == "0\n"


def test_several_queue_statements_and_late_materialisation(grid):
    assert grid.json("run", grid.job_file(lines="queue 2\nrequest_memory = 200", count=1))["done"] == 3
    assert grid.json("run", grid.job_file(lines="max_idle = 1", count=5))["done"] == 5


def test_a_cluster_that_stops_being_materialised_ends_the_run(grid):
    job = grid.job_file(lines="max_materialize = 1\nrequest_memory = $(m)", count="m in (10,20,((,30)")
    assert "never created 2 jobs" in grid("run", job, status=1)


def test_a_run_needs_no_file_and_nobody_to_read_its_progress(grid):
    job = grid.job_file("echo piped")
    script = f'cat {job.name} | "$0" run /dev/stdin 2>&-'
    assert "1 of 1 job succeeded" in Grid(grid.folder, command=["sh", "-c", script, grid.command[0]])()
    assert job.with_suffix(".0.out").read_text() == "piped\n"


def test_a_dag_runs_its_nodes_on_pilots(grid):
    first, second = (
        grid.job_file("echo one > first.txt"),
        grid.job_file("cat first.txt", "transfer_input_files = first.txt"),
    )
    (grid.folder / "dag.conf").write_text(
        "DAGMAN_USE_STRICT = 0\nDAGMAN_USER_LOG_SCAN_INTERVAL = 1\n"
    )  # it warns of /tmp
    (grid.folder / "work.dag").write_text(
        f"CONFIG dag.conf\nJOB a {first.name}\nJOB b {second.name}\nPARENT a CHILD b\n"
    )
    grid("exec", "--", "condor_submit_dag", "-no_submit", "work.dag")
    grid("run", "work.dag.condor.sub")
    assert second.with_suffix(".0.out").read_text() == "one\n"


def test_ctrl_c_removes_only_that_runs_jobs(grid, gate):
    other = grid.submit(gate.wait)
    run = grid.start("run", grid.job_file(gate.wait, count=3))
    eventually(lambda: 2 in grid.states(other + 1))
    run.send_signal(signal.SIGINT)
    assert run.wait(60) == 130
    eventually(lambda: grid.states(other + 1) == [])
    assert grid.states(other) in ([1], [2])
    assert grid.json("status")["running"]


def test_env_aims_htcondors_tools_at_the_instance(grid):
    variables = grid.json("env")
    assert variables["CONDOR_CONFIG"].startswith(str(grid.state))
    script = 'eval "$("$0" env)" && condor_status -schedd -json'
    shell = Grid(grid.folder, command=["sh", "-c", script, grid.command[0]])
    assert len(json.loads(shell())) == 1
    grid("exec", "--", "sh", "-c", "exit 7", status=7)
    assert "cannot run no-such-tool" in grid("exec", "--", "no-such-tool", status=2)


def test_status_names_the_services_after_their_sections(grid):
    status = grid.json("status")
    assert [service["name"] for service in status["services"]] == ["frontend", "factory", "web"]
    assert {daemon["name"] for daemon in status["daemons"]} >= {"master", "collector", "negotiator", "schedd"}
    assert "working" in grid.json("logs", "factory", "-n", "1000")["factory"][0]
    assert 'did you mean "schedd"' in grid("logs", "shedd", status=2)
