"""Schedd assignment in an instance, as its users and its admin meet it."""

import os
import signal
import sys

import pytest
from support.grid import Grid, eventually
from support.needs import needs_root
from support.schedd_users import HELD, User

from kuntur.app.instance import Instance
from kuntur.app.layout import Layout
from kuntur.core.commands import CommandError
from kuntur.core.files import private_folder, write_atomically
from kuntur.policy.schedds.ask import ask
from kuntur.policy.schedds.client import Client

CONFIG = """
[pool]
{users}
schedds = {schedds}
[schedds]
interval = 1
timeout = {timeout}
exempt = ["kuntur-test-monitor"]
[condor.settings]
SCHEDD_INTERVAL = 2
DAGMAN_USER_LOG_SCAN_INTERVAL = 1
DAGMAN_USE_STRICT = 0  # or it refuses to work in /tmp
"""


def service(grid):
    """For arranging things: a question costs far less than the command."""
    client = Client(grid.state / "condor/policy")
    eventually(lambda: "answer" in ask(str(client.settings.state), 10, {"verb": "users"}))
    return client


@pytest.fixture(scope="module")
def grid(module_folder):
    needs_root("to have several users")
    grid = Grid(module_folder / "shared pool", CONFIG.format(users='users = ["*"]', schedds=3, timeout=6))
    try:
        grid("up")
        eventually(lambda: len(service(grid).ask("list")["schedds"]) == 3)
        yield grid
    finally:
        grid.close()


@pytest.fixture(scope="module")
def user(grid, module_folder):
    variables = grid.json("env")
    return lambda role: User(role, variables, module_folder)


def schedd(number):
    return f"schedd{number}@127.0.0.1"


def test_users_are_spread_and_plain_tools_find_their_schedd(grid, user):
    users = [user(role) for role in ("analyst", "student", "visitor")]
    for each in users:
        each.hold(each.name)
    assert sorted(each.schedd for each in users) == [schedd(1), schedd(2), schedd(3)]
    for each in users:
        assert each.labels() == each.labels("-name", each.schedd) == [each.name]
    assert [each["users"] for each in grid.json("schedd", "list")] == [1, 1, 1]

    student = users[1]
    assert student.schedd != schedd(1)  # which is what the tools find without any help
    assert student.run("condor_config_val", "CREDD_HOST").stdout.strip() == "127.0.0.1"
    student.run("condor_rm", "-all")
    eventually(lambda: student.run("condor_history", "-af", "JobBatchName").stdout.split() == [student.name])
    assert users[0].labels() == [users[0].name]


def test_daemons_root_and_exempt_accounts_are_left_alone(grid, user):
    assert "Not defined" in grid("exec", "--", "condor_config_val", "SCHEDD_HOST", status=1)
    assert "Not defined" in user("monitor").run("condor_config_val", "SCHEDD_HOST", status=1).stderr
    user("analyst").run("condor_config_val", "-subsystem", "CREDD", "CREDD_HOST", status=1)


def test_jobs_stay_visible_after_two_moves_until_they_are_gone(grid, user):
    mover = user("mover")
    service(grid).ask("move", user=mover.name, schedd="schedd1")
    mover.hold("first")
    assert schedd(2) in mover.kuntur("move", "--to", "schedd2")
    mover.hold("second")
    assert grid.json("schedd", "move", mover.name, "--to", "schedd3")["old"] == [schedd(2), schedd(1)]
    mover.hold("third", "-append", "arguments = -name")

    plain = mover.run("condor_q")
    assert "third" in plain.stdout and "first" in plain.stderr and "second" in plain.stderr
    for_scripts = mover.run("condor_q", "-af", "JobBatchName")
    assert for_scripts.stdout == "third\n" and f"-name {schedd(1)}" in for_scripts.stderr
    named = mover.run("condor_q", "-name", schedd(1), "-af", "JobBatchName")
    assert (named.stdout, named.stderr) == ("first\n", "")
    mover.hold("named", "-name", schedd(2))
    assert mover.labels("-name", schedd(2)) == ["second", "named"]

    mover.run("condor_rm", "-name", schedd(1), "-all")
    eventually(lambda: schedd(1) not in service(grid).ask("show", user=mover.name)["old"])
    assert schedd(1) not in mover.run("condor_q").stderr
    assert grid.json("schedd", "show", mover.name)["old"] == [schedd(2)]


def test_a_dag_and_a_local_job_keep_their_schedd_after_a_move(grid, user, gate):
    planner = user("planner")
    service(grid).ask("move", user=planner.name, schedd="schedd2")
    where = "condor_q -allusers -af GlobalJobId"
    files = {
        "wait.sh": f"#!/bin/sh\n{gate.wait}\n{where} > $1.seen\n",
        "wait.sub": "universe = local\nexecutable = wait.sh\narguments = local\ngetenv = true\nqueue\n",
        "held.sub": HELD.format("node"),
        "plan.dag": "JOB node held.sub\nSCRIPT PRE node wait.sh script\n",
    }
    for name, text in files.items():
        (planner.folder / name).write_text(text)
        (planner.folder / name).chmod(0o755)
    planner.run("condor_submit_dag", "plan.dag")
    planner.run("condor_submit", "wait.sub")
    eventually(lambda: gate.arrivals == 2)
    service(grid).ask("move", user=planner.name, schedd="schedd3")
    gate.open()

    eventually(lambda: planner.labels("-name", schedd(2), "-constraint", "DAGManJobId > 0"))
    assert planner.labels() == []
    for seen in (planner.folder / "local.seen", planner.folder / "script.seen"):
        assert eventually(lambda seen=seen: seen.exists() and seen.read_text()).startswith(f"{schedd(2)}#")
    planner.run("condor_rm", "-name", schedd(2), "-all")


def test_the_python_bindings_find_it_too(grid, user):
    coder = user("coder")
    service(grid).ask("move", user=coder.name, schedd="schedd3")
    # These bindings cannot prove who they are by a file to daemons as old as 23.
    token = Instance.load(Layout(grid.state)).issuer.token(f"{coder.name}@kuntur-{grid.record['id']}")
    write_atomically(
        private_folder(coder.folder / "tokens", coder.account.uid) / "own",
        token + "\n",
        owner=coder.account.uid,
    )
    coder.env["_CONDOR_SEC_TOKEN_DIRECTORY"] = str(coder.folder / "tokens")
    job = "htcondor2.Submit(executable='/bin/true', hold='true', batch_name='bound')"
    program = f"import htcondor2; htcondor2.Schedd().submit({job}); print(htcondor2.param['CREDD_HOST'])"
    result = coder.run(sys.executable, "-c", program, reads_all=True)
    assert (result.stdout, result.stderr) == ("127.0.0.1\n", "")
    assert coder.labels("-name", schedd(3)) == ["bound"]


def test_a_user_has_no_say_over_others(grid, user):
    analyst, student = user("analyst"), user("student")
    before = analyst.schedd
    assert "may move another user" in student.kuntur("move", analyst.name, status=1)
    state = grid.state / "condor/policy/schedds"
    for path in (state, state / "users", state / "users" / analyst.name, state / "assignments.json"):
        assert path.exists()
        student.run("test", "-w", path.resolve(), status=1)
    assert analyst.schedd == before


def test_with_the_service_hung_known_users_go_on_and_a_new_one_is_told(grid, user):
    analyst, latecomer = user("analyst"), user("latecomer")
    before, pid = analyst.schedd, grid.pid("schedds")
    os.kill(pid, signal.SIGSTOP)
    try:
        assert analyst.schedd == before
        refusal = latecomer.run("condor_submit", "-", text=HELD.format("lost"), status=1).stderr
        assert "You have no schedd yet" in refusal and "does not answer" in refusal
    finally:
        os.kill(pid, signal.SIGCONT)
    latecomer.hold("found")
    assert latecomer.labels("-global") == ["found"]

    (grid.state / "condor/policy/schedds/users" / analyst.name).write_text("$(oops) = \\\n")
    assert analyst.schedd == before


def test_emptying_a_schedd(grid, user):
    service(grid).ask("move", user=user("analyst").name, schedd="schedd1")
    assert "closed to new users; moved" in grid("schedd", "empty", "schedd1")
    listed = grid("schedd", "list").splitlines()
    assert listed[1].split()[:3] == [schedd(1), "closed", "0"]
    assert schedd(1) not in (user("analyst").schedd, user("newcomer").schedd)
    assert 'did you mean "schedd1@' in grid("schedd", "open", "shedd1@127.0.0.1", status=2)
    assert "is open" in grid("schedd", "open", "schedd1")


def test_in_a_personal_instance_the_owner_moves_and_kunturs_own_calls_do_not(open_folder, make_grid):
    local = '[frontend]\n[factory.entries.here]\nkind = "local"\ncpus = 1\nmemory = "1GB"\n'
    grid = make_grid(CONFIG.format(users="", schedds=2, timeout=20) + local, open_folder / "personal")
    grid("up")
    eventually(lambda: len(service(grid).ask("list")["schedds"]) == 2)
    grid("schedd", "move", "--to", "schedd2")
    grid("run", grid.job_file())
    (job,) = eventually(lambda: grid.history(1))
    assert job["GlobalJobId"].startswith(f"{schedd(2)}#") and job["ExitCode"] == 0
    with pytest.raises(CommandError, match="Not defined"):
        Instance.load(Layout(grid.state)).tools.run("condor_config_val", "SCHEDD_HOST")
