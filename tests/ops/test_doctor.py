"""The doctor's checks, each with the thing broken for real."""

import socket
import subprocess
import threading
import time

import pytest
from support.credentials import Ca, Issuer, save
from support.gateway import script
from support.grid import CHECKOUT, COMMAND
from support.needs import needs_root

from kuntur.app.config import load_config
from kuntur.app.layout import Layout
from kuntur.core.accounts import provided_account
from kuntur.core.files import write_atomically
from kuntur.core.ports import free_port
from kuntur.ops.doctor.examine import examine
from kuntur.ops.doctor.findings import Level, ok, run_all
from kuntur.ops.doctor.patient import Patient


@pytest.fixture
def faults(open_folder):
    def of(text=None, timeout=20, file=open_folder / "kuntur.toml"):
        if text:
            file.write_text(text)
        found = examine(Patient(load_config(file), file, Layout(open_folder / "state"), None, False, timeout))
        bad = {name: findings for name, findings in found.items() if findings[0].level != Level.OK}
        assert all(each.fix for findings in bad.values() for each in findings)
        return {name: "\n".join(f"{e.level}: {e.text} {e.fix}" for e in same) for name, same in bad.items()}

    return of


def entry(name, kind, keys=""):
    return f'[factory.entries.{name}]\nkind = "{kind}"\n{keys}\n'


@pytest.mark.parametrize("file", sorted(CHECKOUT.glob("examples/*/kuntur.toml")), ids=lambda f: f.parent.name)
def test_the_examples_are_clean(faults, file):
    assert faults(file=file) == {}


def test_htcondor_that_is_missing_or_does_not_run(faults, open_folder):
    assert "has no condor_master" in faults('[condor]\npath = "condor"')["htcondor"]
    for name in ("master", "collector", "schedd", "version"):
        script(open_folder / f"condor/sbin/condor_{name}", "echo no libssl >&2; exit 127")
    assert "no libssl" in faults()["htcondor"]


def test_names_and_ports(faults):
    assert "not an address of this machine" in faults('[network]\nhost = "192.0.2.1"')["network"]
    with socket.create_server(("127.0.0.1", 0)) as other:
        config = f'[network]\nhost = "127.0.0.1"\nport = {other.getsockname()[1]}'
        assert "is in use" in faults(config)["network"]
    assert faults() == {}


def test_folders_and_secrets(faults, open_folder):
    (open_folder / "state").mkdir()
    (open_folder / "state").chmod(0o777)
    write_atomically(open_folder / "key", "secret", 0o644)
    found = faults('[frontend.credentials.site]\nkind = "token"\nfile = "key"\n' + entry("here", "local"))
    assert "anyone may write" in found["disk"] and f"chmod 600 {open_folder}/key" in found["secrets"]


def test_the_admins_limit_on_disk_counts(faults):
    assert faults('[gateway]\n[probes.disk]\nwarning = "100%"\ncritical = "100%"')["disk"].startswith(
        "broken"
    )


def test_no_inodes_and_few_open_files(open_folder):
    if subprocess.run(["unshare", "-rm", "true"], capture_output=True).returncode:
        pytest.skip("needs a mount namespace")
    steps = 'mount -t tmpfs -o nr_inodes=3,mode=700 none "$1"; : >"$1/a" >"$1/b"; ulimit -n 200; "$0" --dir "$1" doctor'
    result = subprocess.run(
        ["unshare", "-rm", "sh", "-c", steps, COMMAND, open_folder], capture_output=True, text=True
    )
    assert "room for 0 more files" in result.stdout and "may open 200 files" in result.stdout
    assert result.returncode == 1


def test_accounts_that_cannot_reach_their_folders(faults, open_folder):
    needs_root("to be other accounts")
    provided_account("kuntur-guest", "accounts.guest")
    (open_folder / "closed/sessions").mkdir(parents=True)
    (open_folder / "closed").chmod(0o700)
    assert (
        f"chmod o+x {open_folder}/closed" in faults('[gateway]\nsession_dir = "closed/sessions"')["accounts"]
    )


def test_a_worker_without_cgroups(open_folder):
    if subprocess.run(["unshare", "-rm", "true"], capture_output=True).returncode:
        pytest.skip("needs a mount namespace")
    (open_folder / "kuntur.toml").write_text("[worker]\n")
    steps = 'mount -t tmpfs none /sys/fs/cgroup; "$0" --dir state doctor'
    result = subprocess.run(
        ["unshare", "-rm", "sh", "-c", steps, COMMAND], cwd=open_folder, capture_output=True, text=True
    )
    assert "no memory cgroup" in result.stdout and "Delegate=yes" in result.stdout


def test_what_expires_and_whom_the_gateway_trusts(faults, open_folder):
    ca = Ca(open_folder / "cas")
    save(ca.issue("host", hosts=["ce.example.org"], lifetime=3600), open_folder / "host")
    ca.publish_crl(lifetime=-60)
    (open_folder / "bans").write_bytes(b"\xff\xfe\xfd")
    with Issuer(open_folder / "issuer") as issuer:
        issuer.down = True
        write_atomically(open_folder / "token", issuer.token("pilot", audience="x", lifetime=-60))
        found = faults(
            '[network]\nhost = "localhost"\ncertificate = "host.pem"\nkey = "host.key"\n'
            '[gateway.identity]\nca_dir = "cas"\nban_files = "bans"\n'
            f'issuers.astro = {{ url = "{issuer.url}", ca_file = "{issuer.ca_file}" }}\n'
            '[probes.certificates]\nwarning = "1d"\n'
            '[frontend.credentials.site]\nkind = "token"\nfile = "token"\n'
        )
    assert found["certificates"].startswith("warning") and "is for ce.example.org" in found["hostname"]
    assert "expired" in found["crls"] and "fetch-crl" in found["crls"] and "expired" in found["tokens"]
    assert issuer.url in found["trust"] and "clients are refused" in found["trust"]


def test_partitions(faults, slurm):
    keys = {
        "good": "cpus = 16",
        "missing": 'partition = "gone"',
        "wide": "cpus = 17",
        "fat": 'memory = "100GB"',
        "gpus": "gpus = 3",
        "long": 'partition = "short"',
        "closed": 'partition = "closed"',
        "features": 'constraint = "arm"',
        "resting": 'partition = "gone"\ndowntimes = [{}]',
    }
    conf = f'slurm_conf = "{slurm.conf}"\n'
    config = "".join(entry(name, "slurm", conf + more) for name, more in keys.items())
    found = faults(f'{config}[gateway.queues.grid]\nkind = "slurm"\npartition = "gone"\n{conf}')
    assert set(found) - {"gateway"} == {
        "queue grid",
        *(f"entry {name}" for name in keys.keys() - {"good", "resting"}),
    }
    assert "no partition gone" in found["entry missing"] and "no partition gone" in found["queue grid"]
    assert all("fits no node" in found[f"entry {name}"] for name in ("wide", "fat", "gpus"))
    assert 'walltime = "10m"' in found["entry long"] and found["entry closed"].startswith("warning")


def test_500_entries_of_which_some_hang(faults, slurm, open_folder):
    for tool in ("condor_status", "condor_q"):
        script(open_folder / "stuck" / tool, "exec sleep 60")
    with (
        socket.create_server(("127.0.0.1", 0), backlog=512) as silent,
        Issuer(open_folder / "issuer") as issuer,
    ):
        write_atomically(open_folder / "token", issuer.token("pilot", audience="x"))
        config = '[frontend.credentials.site]\nkind = "token"\nfile = "token"\n'
        config += entry("stuck", "htcondor", 'condor_bin = "stuck"')
        config += entry("shut", "arc", f'gatekeeper = "127.0.0.1:{free_port("127.0.0.1", set())}"')
        for n in range(100):
            config += entry(f"silent{n}", "arc", f'gatekeeper = "127.0.0.1:{silent.getsockname()[1]}"')
        for n in range(398):
            config += entry(f"fine{n}", "slurm", f'slurm_conf = "{slurm.conf}"\naccount = "a{n}"')
        began = time.monotonic()
        found = faults(config, timeout=5)
    assert time.monotonic() - began < 25  # one after another, they would take over 500 s
    assert {name for name in found if name.startswith("entry")} == {
        "entry stuck",
        "entry shut",
        *(f"entry silent{n}" for n in range(100)),
    }
    assert "did not answer" in found["entry stuck"] and "cannot reach" in found["entry shut"]
    assert "timed out" in found["entry silent99"]


def test_a_check_that_never_ends_or_crashes_costs_no_other():
    over = threading.Event()
    found = run_all(
        {"hangs": lambda: over.wait() and [], "crashes": lambda: 1 / 0, "fine": lambda: [ok("yes")]}, 0.5
    )
    over.set()
    assert [each[0].level for each in found.values()] == [Level.BROKEN, Level.BROKEN, Level.OK]
