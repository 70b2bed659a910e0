"""A gateway with outside CAs, issuers and storage, and what it does unasked."""

import os
import shutil
import sqlite3
import ssl
import subprocess
from pathlib import Path

import httpx
import pytest
from support import gateway
from support.credentials import Ca, Issuer, Voms, proxy_of, save
from support.gateway import GUEST, Client, Site, shell_job
from support.grid import command_lines, eventually, local_pool
from support.needs import lacking, needs_root
from support.storage import XRootD

from kuntur.core.accounts import account_exists

ME = "kuntur-test-one" if os.getuid() == 0 else GUEST


class Outside:
    """All that a real site is given by others."""

    def __init__(self, folder, issuer, storage):
        self.folder, self.issuer, self.storage = folder, issuer, storage
        self.ca = Ca(folder / "certificates")
        self.voms = Voms(self.ca, folder / "vomsdir", "astro")
        self.renew_host()
        (folder / "bans").write_text("# none yet\n")
        (folder / "grid-mapfile").write_text(f'"/O=Example/CN=analyst" {ME}\n"/O=Example/CN=admin" root\n')
        (folder / "voms-mapfile").write_text('"/astro/Role=pilot*" .kuntur-test-pool\n')
        rest = f"""
[network]
host = "localhost"
certificate = "host.pem"
key = "host.key"
[gateway.identity]
ca_dir = "certificates"
voms_dir = "vomsdir"
grid_mapfile = "grid-mapfile"
voms_mapfile = "voms-mapfile"
ban_files = ["bans"]
map = [{{ issuer = "astro", group = "/astro/analysis", account = "{ME}" }}]
[gateway.identity.issuers.astro]
url = "{issuer.url}"
ca_file = "{issuer.ca_file}"
[gateway.staging]
allow = ["localhost"]
tries = 1
"""
        self.site = Site(folder, gateway.site(rest=rest))

    def renew_host(self):
        host = self.ca.issue("localhost", hosts=["localhost"])
        save(host, self.folder / "host")
        return host.der[0]

    def holder(self, credential):
        file = self.folder / "proxy.pem"
        file.write_text(credential.pem)
        return Client(self.site.url, self.ca.ca_dir, proxy=file)

    def bearer(self, subject="analyst", groups=("/astro/analysis",)):
        token = self.issuer.token(subject, audience=self.site.url, groups=groups)
        return Client(self.site.url, self.ca.ca_dir, token)


@pytest.fixture(scope="module")
def outside(module_folder):
    if os.getuid() == 0:
        for name in (ME, "kuntur-test-pool001", "kuntur-test-pool002"):
            gateway.job_account(name)
    with Issuer(module_folder / "issuer") as issuer, XRootD(module_folder / "storage") as storage:
        made = Outside(module_folder / "site", issuer, storage)
        with made.site:
            yield made


def test_tokens_and_proxies_map_to_accounts_and_nothing_else_gets_in(outside):
    for client in (outside.bearer(), outside.holder(proxy_of(outside.ca.issue("analyst")))):
        assert client.read(client.run(shell_job("id -un"))) == f"{ME}\n"
    for client in (outside.bearer(groups=["/astro"]), outside.holder(proxy_of(outside.ca.issue("stranger")))):
        assert "is not mapped" in client.http.get("/jobs").json()["error"]["message"]
    assert "root" in outside.holder(outside.ca.issue("admin")).refusal(shell_job("true"))
    assert "BEARER_TOKEN_FILE" not in outside.site.variables
    assert "does not trust its own issuer" in outside.site("gateway", "token", "x", status=2)


def test_pool_accounts_keep_clients_apart_across_a_restart(outside):
    needs_root("to run jobs as other accounts")
    one, two = (
        outside.holder(outside.voms.proxy(outside.ca.issue(name), "/astro/Role=pilot")) for name in "ab"
    )
    first = one.run(shell_job("id -un"))
    second = two.submit(shell_job(f"id -un; cat '{outside.site.show(first)['session_dir']}/out'"))
    two.reach(second, "FAILED")
    assert "Permission denied" in two.read(second, "err")
    assert {one.read(first), two.read(second)} == {"kuntur-test-pool001\n", "kuntur-test-pool002\n"}
    outside.site("restart")
    assert two.read(two.run(shell_job("id -un"))) == two.read(second)


def test_crls_bans_issuer_keys_and_the_host_certificate_reload(outside):
    service = outside.site.pid("gateway")
    analyst = outside.ca.issue("analyst")
    holder, bearer = outside.holder(proxy_of(analyst)), outside.bearer("soon-banned")
    assert [client.http.get("/jobs").status_code for client in (holder, bearer)] == [200, 200]
    outside.ca.revoke(analyst)
    assert "revoked" in holder.http.get("/jobs").text
    (outside.folder / "bans").write_text(f'"{outside.issuer.url},soon-banned"\n')
    assert "banned" in bearer.http.get("/jobs").text
    outside.issuer.rotate(keep_old=False)
    eventually(lambda: outside.bearer().http.get("/jobs").status_code == 200)
    renewed, address = outside.renew_host(), ("localhost", httpx.URL(outside.site.url).port)
    eventually(lambda: ssl.PEM_cert_to_DER_cert(ssl.get_server_certificate(address)) == renewed)
    assert outside.site.pid("gateway") == service


def test_files_are_staged_from_and_to_real_storage(outside):
    storage, client = outside.storage, outside.bearer()
    storage.put("one", b"by WebDAV, ")
    storage.put("two", b"by XRootD")
    inputs = f'(inputfiles=("a" "{storage.url("dav", "one")}")("b" "{storage.url("root", "two")}"))'
    outputs = f'(outputfiles=("c" "{storage.url("http", "new/c")}")("d" "{storage.url("root", "d")}"))'
    job = client.run(shell_job("cat a b > c; cp c d", inputs + outputs))
    assert {(storage.data / name).read_text() for name in ("new/c", "d")} == {"by WebDAV, by XRootD"}
    assert client.http.get(f"/jobs/{job}/session").json()["file"] == ["err", "out"]
    missing = client.end(
        client.submit(shell_job("true", f'(inputfiles=("a" "{storage.url("http", "none")}"))'))
    )
    assert (missing["RestartState"], "404" in missing["Error"]) == ("arcrest:PREPARING", True)


def test_sessions_records_delegations_and_waits_expire(make_site):
    site = make_site(gateway.site("keep_sessions = 2\nkeep_records = 2\nupload_timeout = 1"))
    client = site.client()
    client.http.post("/delegations?action=new&type=jwt", headers={"x-token-delegation": "Bearer old"})
    silent = client.submit(shell_job("true", '(inputfiles=("in" ""))'))
    job = client.run(shell_job("mkdir -p d/e; touch d/e/f; chmod 0 d/e d", '(outputfiles=("/" ""))'))
    folder = Path(site.show(job)["session_dir"])
    assert client.end(silent)["Error"] == "its client did not upload in within 1 s"
    eventually(lambda: client.state(job) == "WIPED")
    assert not list(folder.parent.glob(f"{job}*"))
    eventually(lambda: client.http.get("/jobs").json() == {"job": []})
    assert len(client.http.get("/delegations").json()["delegation"]) == 1
    with sqlite3.connect(site.home / "state/gateway.db") as db:  # a day passes
        db.execute("UPDATE delegations SET expires = expires - 86400")
    db.close()
    eventually(lambda: client.http.get("/delegations").json() == {"delegation": []})


def test_a_job_whose_account_is_gone_fails_after_the_wait_timeout(make_site, gate):
    needs_root("to remove an account")
    account = gateway.job_account(f"kuntur-gone{os.getpid()}")
    remove = ["/usr/sbin/userdel", "--force", account]
    try:
        site = make_site(
            gateway.site("wait_timeout = 3", rest=f'[[gateway.identity.map]]\naccount = "{account}"')
        )
        client = site.client()
        job = client.submit(shell_job(gate.wait))
        client.reach(job, "RUNNING")
    finally:
        eventually(lambda: subprocess.run(remove, capture_output=True) and not account_exists(account))
    gate.open()
    assert f'there is no account "{account}"' in client.end(job)["Error"]


@pytest.fixture
def small_disk(open_folder):
    needs_root("to mount a small file system")
    disk = open_folder / "disk"
    disk.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16m,mode=755", "tmpfs", disk]).returncode:
        lacking("needs the right to mount a tmpfs")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


def test_a_full_disk_refuses_new_jobs_and_loses_no_old_one(small_disk, make_site, gate):
    site = make_site(gateway.site('min_free_disk = "2MB"', "max_jobs = 1"), small_disk / "site")
    client = site.client()
    running, waiting, doomed = (client.submit(shell_job(gate.wait)) for _ in range(3))
    eventually(lambda: gate.arrivals and "room in the queue" in client.waits(waiting))
    with (
        pytest.raises(OSError, match="No space"),
        open("/dev/zero", "rb") as zero,
        (small_disk / "filler").open("wb", 0) as filler,
    ):
        shutil.copyfileobj(zero, filler, 4096)
    eventually(lambda: "has 0 MB free, and needs 2 MB" in client.offer(shell_job("true"))[0]["reason"])
    assert client.upload(waiting, "file", "x").status_code == 507
    assert "0 MB free" in site("status")
    site("gateway", "kill", doomed)
    eventually(lambda: client.state(doomed) in ("KILLING", "KILLED"))
    gate.open()
    eventually(
        lambda: "disk" in client.waits(waiting) + client.waits(running) or client.state(waiting) == "FINISHED"
    )
    (small_disk / "filler").unlink()
    assert [client.end(job).get("Error") for job in (running, waiting)] == [None, None]
    eventually(lambda: client.offer(shell_job("true"))[0]["status-code"] == "201")


def test_a_gateway_and_a_pool_share_an_instance_in_a_closed_folder(tmp_path, make_site):
    site = make_site(local_pool(rest=gateway.site()), tmp_path / "both")
    assert [service["name"] for service in site.json("status")["services"]] == [
        "frontend",
        "factory",
        "gateway",
        "web",
    ]
    site.client().run(shell_job("true"))
    site("run", site.job_file())
    site("down")
    assert not site.processes()
    assert not [words for _, words in command_lines() if str(site.home) in " ".join(words)]


def test_check_names_what_the_gateway_could_not_use(make_grid, tmp_path):
    (tmp_path / "closed").mkdir(0o700)
    cases = {
        '[gateway.identity]\ngrid_mapfile = "none"': "gateway.identity.grid_mapfile: there is no",
        '[gateway.identity]\nmap = [{ account = "root" }]': "never run as root",
        '[[gateway.callouts]]\nstate = "INLRMS"\ncommand = "true"': "gateway.callouts.0.state",
        '[gateway.routes.a]\nqueue = "locl"': 'did you mean "local"',
        '[gateway]\n[network]\nhost = "localhost"\ncertificate = "a"\nkey = "b"': "network.certificate",
    }
    if os.getuid() == 0:
        cases[f'[gateway.rte]\nfolders = ["{tmp_path}/closed"]'] = "the account kuntur-gateway cannot use"
    for config, message in cases.items():
        assert message in make_grid(config)("check", status=2)
