"""The built-in pool with several users and schedds."""

import os
import subprocess

import pytest
from support.grid import Grid, eventually, local_pool
from support.needs import needs_root

from kuntur.core.accounts import Account, provided_account

POOL = '[pool]\nusers = ["kuntur-test-member*", "kuntur-pilot"]\nschedds = 2\n'
POOL += "[condor.settings]\nDAGMAN_USE_STRICT = 0\nDAGMAN_USER_LOG_SCAN_INTERVAL = 1\n"


@pytest.fixture(scope="module")
def pool(module_folder):
    needs_root("to run jobs for other accounts")
    grid = Grid(module_folder / "shared pool", local_pool(rest=POOL))
    try:
        grid("up")
        yield grid
    finally:
        grid.close()


class User:
    def __init__(self, pool, name):
        self.account = provided_account(name, "test")
        self.env = pool.json("env")
        self.home = pool.folder.parent / name
        self.home.mkdir(exist_ok=True)
        os.chown(self.home, self.account.uid, self.account.gid)
        (self.home / "job.sub").write_text("executable = /usr/bin/id\noutput = out$(n)\nqueue\n")

    def __call__(self, *words):
        argv = [*self.account.prefix(), *map(str, words)]
        return subprocess.run(argv, env=self.env, cwd=self.home, capture_output=True, text=True, timeout=60)


def test_members_jobs_run_on_pilots_from_either_schedd(pool):
    member = User(pool, "kuntur-test-member")
    assert member("condor_submit", "n=1", "job.sub").returncode == 0
    assert member("condor_submit", "n=2", "-name", "schedd2@127.0.0.1", "job.sub").returncode == 0
    for out in (member.home / "out1", member.home / "out2"):
        eventually(lambda out=out: out.exists() and "kuntur-pilot" in out.read_text())
        assert out.stat().st_uid == member.account.uid
    frontend = pool.pid("frontend")
    assert os.stat(f"/proc/{frontend}/task").st_uid == Account.named("kuntur").uid


def test_a_dag_and_a_local_job_talk_to_the_schedd_that_runs_them(pool):
    member, second = User(pool, "kuntur-test-member"), ("-name", "schedd2@127.0.0.1")
    files = {
        "look.sh": "#!/bin/sh\ncondor_q -allusers -af GlobalJobId > $1.new; mv $1.new $1\n",
        "look.sub": "universe = local\nexecutable = look.sh\narguments = local\ngetenv = true\nqueue\n",
        "held.sub": "executable = /bin/true\nhold = true\nqueue\n",
        "plan.dag": "JOB node held.sub\nSCRIPT PRE node look.sh script\n",
    }
    for name, text in files.items():
        (member.home / name).write_text(text)
        (member.home / name).chmod(0o755)
    assert member("condor_submit_dag", "-no_submit", "plan.dag").returncode == 0
    for file in ("plan.dag.condor.sub", "look.sub"):
        assert member("condor_submit", *second, file).returncode == 0
    for seen in (member.home / "local", member.home / "script"):
        eventually(seen.exists)
        assert seen.read_text().startswith(f"{second[1]}#")
    eventually(lambda: member("condor_q", *second, "-constraint", "DAGManJobId > 0", "-af", "Cmd").stdout)

    (pool.folder / "fewer.toml").write_text(local_pool(rest=POOL.replace("schedds = 2", "")))
    assert f"{second[1]} still has jobs" in pool("-c", "fewer.toml", "up", status=2)
    assert member("condor_rm", *second, "-all").returncode == 0


def test_a_member_has_no_power_over_others_jobs_or_the_pool(pool):
    member, other = User(pool, "kuntur-test-member"), User(pool, "kuntur-test-member2")
    job = other("condor_submit", "-terse", "hold=true", "job.sub").stdout.split()[0]
    (member.home / "ad").write_text('MyType = "KunturRequest"\nName = "forged"\n')
    for words in (
        ("condor_rm", job),
        ("condor_release", job),
        ("condor_advertise", "UPDATE_AD_GENERIC", "ad"),
        ("condor_advertise", "UPDATE_STARTD_AD", "ad"),
        ("condor_token_create", "-identity", "root"),
        ("cat", pool.state / "secrets/keys/POOL"),
    ):
        assert member(*words).returncode != 0, words
    assert "DENIED" in member("condor_off", "-all").stderr
    assert member("condor_q", "-allusers", job, "-af", "JobStatus").stdout == "5\n"
    assert other("condor_rm", job).returncode == 0


@pytest.mark.parametrize("name", ["kuntur-test-stranger", "kuntur-pilot"])
def test_others_and_the_accounts_that_run_outsiders_code_are_shut_out(pool, name):
    outsider = User(pool, name)
    assert outsider("condor_submit", "job.sub").returncode != 0
    assert outsider("condor_status", "-schedd").returncode != 0


def test_root_runs_no_job_there_and_the_folder_stays_a_shared_pools(pool):
    assert "not permitted" in pool("exec", "--", "condor_submit", pool.job_file(), status=1)
    assert "its users submit" in pool("run", pool.job_file(), status=2)
    (pool.folder / "personal.toml").write_text(local_pool())
    assert "use another --dir" in pool("-c", "personal.toml", "up", status=2)
    assert pool.json("status")["running"]
