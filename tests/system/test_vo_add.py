"""`kuntur vo add`, through the installed command."""

import contextlib
import getpass
import json
import os
import pwd
import secrets
import subprocess

import pytest
from support.batch_pool import BatchPool
from support.credentials import Ca, Issuer, Voms
from support.gateway import GUEST, Site, script, shell_job, site
from support.needs import needs_programs, needs_root
from support.slurm_accounting import PROGRAMS, AccountedSlurm

from kuntur.core.accounts import account_exists
from kuntur.core.files import write_atomically

IS_ROOT = os.getuid() == 0
QUIET = "[web]\nenabled = false\n"


@pytest.fixture
def vo():
    """A name that no account of this machine has. Ask for it first, so that its accounts go last."""
    yield (name := f"vo{secrets.token_hex(3)}x")
    for account in [each.pw_name for each in pwd.getpwall() if name in each.pw_name]:
        subprocess.run(["/usr/sbin/userdel", account], capture_output=True)


@pytest.fixture
def issuer(open_folder):
    with Issuer(open_folder / "issuer") as issuer:
        issuer.options = ["--issuer", issuer.url, "--issuer-ca", issuer.ca_file]
        yield issuer


class WholeSlurm(AccountedSlurm):
    """slurmdbd needs MariaDB's own tables for its stored procedures. Without those, a new user crashes slurmctld."""

    def _start(self, prefix, program, *arguments):
        if program == "mariadbd":
            own = [each for each in arguments if each.startswith(("--no-defaults", "--datadir", "--innodb"))]
            subprocess.run(["mariadb-install-db", *own, "--skip-test-db"], check=True, capture_output=True)
        super()._start(prefix, program, *arguments)


def added(grid, *words, status=0):
    result = grid.attempt("vo", "add", *words, "--yes", "--json", "--timeout", "80s", timeout=180)
    assert result.returncode == status, result.stderr
    return json.loads(result.stdout)


def test_a_vo_is_taken_on_beside_the_trial_and_proved_with_its_credentials(
    vo, make_site, issuer, open_folder
):
    gateway = make_site("# ours\n" + site(rest=QUIET, doors='["arc", "condor"]'))
    file, ca = gateway.folder / "kuntur.toml", Ca(open_folder / "cas")
    voms = Voms(ca, open_folder / "from the vo", vo)
    write_atomically(token := open_folder / "token", issuer.token("pilot", audience=gateway.url))
    write_atomically(proxy := open_folder / "proxy", voms.proxy(ca.issue("pilot")).pem)
    words = [vo, *issuer.options, "--voms", voms.lsc, "--ca-dir", ca.ca_dir, "--share", "10%"]
    words += ["--pool", "2"] * IS_ROOT
    before = file.read_text()

    refused = gateway("vo", "add", *words, status=1)  # nobody answers its question
    assert "+max_jobs = 5" in refused and "nothing was changed" in refused
    assert file.read_text() == before and not account_exists(f"{vo}001")

    report = added(gateway, *words, "--token-file", token, "--proxy", proxy)
    seen, account = "\n".join(report["test"]), f"{vo}00" if IS_ROOT else getpass.getuser()
    assert report["proved"] and seen.count(f"said that it runs as {account}") == 2
    assert f"route {vo}, queue main" in seen and "through the condor door" in seen
    assert f"knew it as {issuer.url},pilot of {vo}" in seen and "knew it as /O=Example/CN=pilot" in seen
    assert file.read_text().startswith("# ours\n")
    assert not list((gateway.home / "state").glob("leases/*kuntur%2dvo%2dadd"))

    trial = gateway.client()
    assert trial.read(trial.run(shell_job("id -un"))) == f"{GUEST}\n"
    claimant = gateway.client(gateway.token("stranger", "--group", f"/{vo}"))
    assert claimant.read(claimant.run(shell_job("id -un"))) == f"{GUEST}\n"

    service = gateway.pid("gateway")
    again = added(gateway, *words, "--no-test")
    assert again["diff"] == again["commands"] == [] and gateway.pid("gateway") == service


def test_a_failure_leaves_nothing_behind(vo, make_site, issuer, open_folder):
    callout = script(open_folder / "refuse", f'! grep -q "localvo={vo}" "$1/job.$2.local"')
    rest = f'{QUIET}[[gateway.callouts]]\nstate = "SUBMIT"\ncommand = "{callout} %C %I"\n'
    gateway = make_site(site(rest=rest))
    before = (gateway.folder / "kuntur.toml").read_bytes()
    issuer.down = True
    assert issuer.url in added(gateway, vo, *issuer.options, status=1)["error"]
    issuer.down = False
    error = added(gateway, vo, *issuer.options, status=1)["error"]
    assert "the test job is FAILED" in error and "Nothing is changed" in error
    assert (gateway.folder / "kuntur.toml").read_bytes() == before
    assert not account_exists(vo) and not (gateway.home / "sessions" / vo).exists()
    reply = gateway.client(issuer.token("pilot", audience=gateway.url)).http.get("/jobs")
    assert "does not trust the issuer" in reply.text
    assert gateway.client().http.get("/jobs").is_success


def test_slurm_gets_an_account_with_its_share(vo, open_folder, issuer):
    needs_root("to make accounts")
    needs_programs(*PROGRAMS)
    with WholeSlurm(open_folder / "slurm") as slurm:
        slurm("sacctmgr", "-i", "add", "account", "local", "fairshare=299")
        config = site(queue='kind = "slurm"', rest=QUIET)
        with contextlib.closing(Site(open_folder / "site", config, env=slurm.env)) as gateway:
            report = added(gateway, vo, *issuer.options, "--share", "25%")
            assert report["proved"]
            assert f"{vo}||100" in slurm(
                "sacctmgr", "-nP", "show", "association", "format=Account,User,Share"
            )
            assert slurm("squeue", "--all", "--states=all", "-h", "-o", "%u %a").split() == [vo, vo]
            assert added(gateway, vo, "--share", "25%", "--dry-run")["commands"] == []


def test_htcondor_charges_the_group(vo, open_folder, issuer):
    with BatchPool(open_folder / "pool") as pool:
        config = site(queue=f'kind = "htcondor"\n{pool.toml}', rest=QUIET)
        with contextlib.closing(Site(open_folder / "site", config)) as gateway:
            assert added(gateway, vo, *issuer.options, "--project", "group_astro")["proved"]
            assert "htcondor answers, with" in gateway("doctor", "--timeout", "30s")
            assert "group_astro" in pool("condor_q", "-allusers", "-af", "AcctGroup") + pool(
                "condor_history", "-af", "AcctGroup"
            )


def test_a_factory_serves_a_new_frontend(vo, make_grid):
    entries = "".join(
        f'[factory.entries.{name}]\nkind = "local"\ncpus = 1\nmax_pilots = 8\n' for name in "ab"
    )
    factory = make_grid(entries + QUIET)
    report = added(factory, vo, "--entry", "b", "--share", "50%")
    assert "+max_pilots = 4" in report["diff"]
    assert any("offered 1 of" in line for line in report["test"])
    assert report["test"][-1].startswith("b: its slot")
    assert f'token_file = "{vo}.token"' in report["invitation"]
    assert (factory.folder / f"{vo}.token").stat().st_mode & 0o777 == 0o600

    before, other = (factory.folder / "kuntur.toml").read_text(), f"{vo}2"
    (factory.folder / f"{other}.token").write_text("another file")
    assert "holds something else" in added(factory, other, "--no-test", status=2)["error"]
    assert (factory.folder / "kuntur.toml").read_text() == before and not account_exists(f"kuntur-vo-{other}")
    assert [each["name"] for each in factory.json("vo", "list")] == [vo]
