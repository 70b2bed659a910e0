"""Tickets in jobs: a shared pool with two schedds and a worker, ordinary accounts, and a real KDC."""

import os
import shlex
import signal
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest
import tomlkit
from support.grid import Grid, eventually
from support.kdc import PROGRAMS, REALM, Kdc
from support.needs import needs_programs, needs_root

from kuntur.core.accounts import provided_account
from kuntur.core.errors import KunturError
from kuntur.policy.kerberos.config import KerberosConfig
from kuntur.policy.kerberos.desk import ask
from kuntur.policy.kerberos.gss import Credential

LIFE, RENEWABLE = 12, 15


class User:
    def __init__(self, role, kdc, folder, variables):
        self.account = provided_account(f"kuntur-test-{role}", "test")
        self.name, self.kdc, self.home = self.account.name, kdc, folder / role
        self.principal = f"{self.name}@{REALM}"
        self.env = kdc.env | variables | {"KRB5CCNAME": f"FILE:{self.home}/none"}
        self.home.mkdir()
        os.chown(self.home, self.account.uid, self.account.gid)

    def login(self):
        self.env["KRB5CCNAME"] = self.kdc.login(self.name, account=self.account)["KRB5CCNAME"]

    def attempt(self, *argv, stdin=b""):
        argv = [*self.account.prefix(), *map(str, argv)]
        return subprocess.run(argv, env=self.env, cwd=self.home, input=stdin, capture_output=True, timeout=90)

    def __call__(self, *argv, stdin=b""):
        result = self.attempt(*argv, stdin=stdin)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout.decode()

    def job(self, name, script, lines=""):
        (self.home / f"{name}.sh").write_text(f"#!/bin/sh\n{script}\n")
        (self.home / f"{name}.sh").chmod(0o755)
        text = (
            f"executable = {name}.sh\nshould_transfer_files = yes\nrequest_memory = 10\nrequest_disk = 1000\n"
        )
        (self.home / f"{name}.sub").write_text(f"{text}{lines}\nqueue\n")
        return f"{name}.sub"

    def visiting(self, name, *options):
        """Starts a job that visits the service each time it is asked. Returns its id, and the way to ask."""
        asked, told = self.home / f"{name}.asked", self.home / f"{name}.told"
        script = f"""cp "${{KRB5CCNAME#FILE:}}" '{self.home}/{name}.first'
            while [ ! -e '{self.home}/{name}.end' ]; do
              if [ -e '{asked}' ]; then
                rm '{asked}'; {self.kdc.visit} > '{told}.new'; mv '{told}.new' '{told}'
              fi
              sleep 0.2
            done; echo result > result"""
        job = self.job(name, script, 'transfer_output_remaps = "result=renamed"')

        def visit():
            told.unlink(missing_ok=True)
            asked.touch()
            eventually(told.exists)
            return told.read_text().strip('"\n') or None

        return self("condor_submit", "-terse", *options, job).split()[0], visit


@pytest.fixture(scope="module")
def kdc(module_folder):
    needs_programs(*PROGRAMS)
    with Kdc(module_folder / "kdc") as kdc:
        yield kdc


@pytest.fixture(scope="module")
def site(kdc, module_folder):
    needs_root("to run jobs as their owners")
    tokens = module_folder / "tokens"
    tokens.mkdir()
    tokens.chmod(0o1777)
    section = kdc.section(
        worker_keytab=str(kdc.add_key("host/127.0.0.1")),
        ticket_life=LIFE,
        linger=4,
        exempt=["*-robot"],
        hook=["sh", "-c", f"klist > {tokens}/$(id -un).new && mv {tokens}/$(id -un).new {tokens}/$(id -un)"],
        end_hook=["sh", "-c", f"rm -f {tokens}/$(id -un)"],
    )
    config = {"pool": {"users": ["*"], "schedds": 2}, "worker": {"cpus": 4}, "kerberos": section}
    config["condor"] = {"settings": {"DAGMAN_USE_STRICT": 0, "DAGMAN_USER_LOG_SCAN_INTERVAL": 1}}
    grid = Grid(module_folder / "a site", tomlkit.dumps(config))
    try:
        grid("up")
        words = shlex.split(grid.attempt("env").stdout.replace(";", " "))
        variables = dict(word.split("=", 1) for word in words if "=" in word)
        grid.users = [User(role, kdc, module_folder, variables) for role in ("analyst", "stranger")]
        grid.student = User("student", kdc, module_folder, variables)
        for user in (*grid.users, grid.student):
            kdc.add_user(user.name, LIFE, RENEWABLE)
        grid.tokens, grid.kdc, grid.section = tokens, kdc, section
        grid.variables = variables
        yield grid
    finally:
        grid.close()


def stored(site, user, side="condor"):
    return sorted(
        path.suffix for path in (site.state / side / "policy/kerberos-credentials").glob(f"{user.name}.*")
    )


def log(site):
    return (site.state / "condor/log/kerberos.log").read_text()


def store(user, blob):
    user("condor_store_cred", "add-krb", "-i", "-", stdin=blob)


@pytest.fixture(scope="module")
def long_jobs(site):
    """They grow old while the other tests run."""
    analyst, stranger = site.users
    analyst.login()
    began = time.time()
    stolen = analyst.attempt(analyst("condor_config_val", "SEC_CREDENTIAL_PRODUCER").strip()).stdout
    _, ask_analyst = analyst.visiting("long", "-name", f"schedd2@{site.record['host']}")
    stranger.login()
    job, ask_stranger = stranger.visiting("long")
    return SimpleNamespace(began=began, stolen=stolen, strangers=job, asks=(ask_analyst, ask_stranger))


def test_nobody_gets_the_ticket_of_another(site, long_jobs, kdc, monkeypatch):
    (analyst, stranger), (ask_analyst, ask_stranger) = site.users, long_jobs.asks
    assert (ask_analyst(), ask_stranger()) == (analyst.principal, stranger.principal)
    assert (site.tokens / analyst.name).owner() == analyst.name
    assert analyst.principal in (site.tokens / analyst.name).read_text()

    store(stranger, long_jobs.stolen)
    eventually(lambda: f"is for '{analyst.principal}', not {stranger.principal}" in log(site))
    as_another = ("condor_store_cred", "delete-krb", "-u", f"{analyst.name}@x")
    assert stranger.attempt(*as_another).returncode != 0
    for attribute in ("Owner", "User"):
        assert (
            stranger.attempt("condor_qedit", long_jobs.strangers, attribute, f'"{analyst.name}"').returncode
            != 0
        )
    copies = list(site.state.glob(f"worker/execute/*/{analyst.name}.cc"))
    copies += site.state.glob(f"*/policy/kerberos-credentials/{analyst.name}.*")
    assert len(copies) == 6
    assert not any(stranger.attempt("cat", copy).stdout for copy in copies)

    # Another worker, a user, and the right worker that asks for someone with no job there.
    config = KerberosConfig(**site.section)
    callers = {
        "running on elsewhere": (kdc.add_key("host/elsewhere"), analyst.name),
        "only a worker's host principal": (kdc.add_key("service/127.0.0.1"), analyst.name),
        "no job from here": (config.worker_keytab, "../kerberos-credentials/" + analyst.name),
    }
    monkeypatch.setenv("KRB5_CONFIG", str(kdc.conf))
    for refusal, (keytab, user) in callers.items():
        caller = Credential.of_client(client_keytab=str(keytab), ccache=f"MEMORY:{refusal}")
        with pytest.raises(KunturError, match=refusal):
            ask(config, "127.0.0.1", caller, user)


def test_without_a_ticket_the_user_is_told_what_to_do(site):
    student = site.student
    result = student.attempt("condor_submit", student.job("refused", "true"))
    assert result.returncode == 1
    assert f"Run `kinit -f {student.principal}`" in result.stderr.decode()
    assert not student("condor_q", "-af", "ClusterId")


def test_a_ticket_is_not_sent_to_an_output_destination(site):
    student = site.student
    job = student.job("away", "true", "+SendCredential = true\noutput_destination = file:///nonexistent")
    result = student.attempt("env", "_CONDOR_SEC_CREDENTIAL_PRODUCER=", "condor_submit", job)
    assert b"name your files in transfer_output_files" in result.stderr


def test_a_job_with_no_stored_credential_is_held_until_there_is_one(site):
    student = site.student
    job = student.job("held", site.kdc.visit, "output = held.out\n+SendCredential = true")
    student("env", "_CONDOR_SEC_CREDENTIAL_PRODUCER=", "condor_submit", job)
    assert "No Kerberos ticket" in eventually(lambda: student("condor_q", "-held", "-af", "HoldReason"))
    student.login()
    student("sh", "-c", '"$(condor_config_val SEC_CREDENTIAL_PRODUCER)" | condor_store_cred add-krb -i -')
    eventually(lambda: not student("condor_q", "-af", "ClusterId"))
    assert student.principal in (student.home / "held.out").read_text()


_FROM_PYTHON = """
import pwd, sys, htcondor2
from kuntur.core.privilege import become, keep_imports_in_reach
keep_imports_in_reach()
become(pwd.getpwnam(sys.argv[1]))
htcondor2.reload_config()
job = htcondor2.Submit(open(sys.argv[2]).read())
job.issue_credentials()
htcondor2.Schedd().submit(job)
"""


def test_dagman_and_python_bring_tickets_and_root_needs_none(site):
    student = site.student
    jobs = {name: student.job(name, site.kdc.visit, f"output = {name}.out") for name in ("node", "python")}
    (student.home / "one.dag").write_text(f"JOB only {jobs['node']}\n")
    student.login()
    student("condor_submit_dag", "one.dag")

    # These bindings cannot prove who they are to HTCondor 23 by a file.
    identity = f"{student.name}@kuntur-{site.record['id']}"
    token = site.attempt("exec", "--", "condor_token_create", "-identity", identity).stdout
    student("sh", "-c", "umask 77; mkdir tokens; cat > tokens/own", stdin=token.encode())
    env = student.env | {"_CONDOR_SEC_TOKEN_DIRECTORY": str(student.home / "tokens")}
    argv = [sys.executable, "-c", _FROM_PYTHON, student.name, jobs["python"]]
    subprocess.run(argv, env=env, cwd=student.home, check=True, timeout=60)

    for name in jobs:
        output = student.home / f"{name}.out"
        eventually(lambda output=output: output.exists() and student.principal in output.read_text())
    assert not site.attempt("exec", "--", "condor_config_val", "SEC_CREDENTIAL_PRODUCER").stdout.strip()


def test_an_exempt_account_submits_without_a_ticket(site, module_folder):
    robot = User("robot", site.kdc, module_folder, site.variables)
    robot("condor_submit", robot.job("plain", "true", "hold = true"))
    assert robot("condor_q", robot.name, "-af", "SendCredential") == "undefined\n"


def test_jobs_outlive_both_limits_and_credentials_go_with_the_last_job(site, long_jobs, kdc):
    (analyst, stranger), (ask_analyst, ask_stranger) = site.users, long_jobs.asks
    os.kill(site.pid("kerberos"), signal.SIGKILL)
    eventually(lambda: log(site).count("INFO working") == 2)

    eventually(lambda: time.time() > long_jobs.began + RENEWABLE + 2)
    assert analyst.attempt("kinit", "-R").returncode != 0
    assert kdc.visitor(analyst.home / "long.first") is None
    assert (ask_analyst(), ask_stranger()) == (analyst.principal, stranger.principal)

    (stranger.home / "long.end").touch()
    eventually(lambda: not stored(site, stranger) and not stored(site, stranger, "worker"))
    eventually(lambda: not (site.tokens / stranger.name).exists())
    assert ask_analyst() == analyst.principal  # its job is on the other schedd
    (analyst.home / "long.end").touch()
    eventually(lambda: not stored(site, analyst) and not stored(site, analyst, "worker"))
    assert not list(analyst.home.glob("*.cc"))
    assert (analyst.home / "renamed").read_text() == "result\n"
