"""What other accounts, and the holder of a pilot's token, cannot do."""

import json
import subprocess

import httpx
import psutil
import pytest
from support.grid import Grid, command_lines, eventually, local_pool
from support.needs import needs_root

from kuntur.app.processes import is_alive


@pytest.fixture(scope="module")
def grid(module_folder):
    grid = Grid(module_folder / "grid", local_pool("min_pilots = 1"))
    grid.state.mkdir(mode=0o755)  # as a careless user would
    grid("up")
    job = grid.job_file("cat ../../tokens/pilot")
    grid("run", job)
    grid.pilot_token = job.with_suffix(".0.out").read_text().strip()
    job.with_suffix(".0.out").unlink()
    yield grid
    grid.close()


@pytest.fixture
def outsider(grid, open_folder):
    """Runs HTCondor's tools against the instance, with a token of one's choosing or with every other method."""
    tools = grid.record["runtime"]["root"]
    (address,) = [ad["MyAddress"] for ad in grid.ads("condor_status", "-schedd")]

    def run(tool, *words, token=None, prefix=()):
        (open_folder / "tokens").mkdir(exist_ok=True)
        if token:
            (open_folder / "tokens/token").touch(0o600)
            (open_folder / "tokens/token").write_text(token)
        (open_folder / "config").write_text(
            f"COLLECTOR_HOST = 127.0.0.1:{grid.record['port']}\nSEC_TOKEN_DIRECTORY = {open_folder}/tokens\n"
            "NETWORK_INTERFACE = 127.0.0.1\nSEC_CLIENT_AUTHENTICATION_METHODS = IDTOKENS, FS, CLAIMTOBE, ANONYMOUS\n"
        )
        env = {
            "CONDOR_CONFIG": str(open_folder / "config"),
            "PATH": f"{tools}/bin:{tools}/sbin:/usr/bin:/bin",
        }
        words = [address if word == "SCHEDD" else word for word in words]
        return subprocess.run(
            [*prefix, tool, *words], env=env, cwd=open_folder, capture_output=True, text=True
        )

    return run


def test_everything_listens_on_loopback_only(grid):
    ours = {process.pid for process in grid.processes()}
    sockets = [each for each in psutil.net_connections() if each.pid in ours and not each.raddr]
    assert {grid.record["port"], grid.record["web_port"]} <= {each.laddr.port for each in sockets}
    assert {each.laddr.ip for each in sockets} == {"127.0.0.1"}


def test_without_a_token_nothing_is_allowed(grid, outsider):
    owner = (grid.state / "secrets/tokens" / psutil.Process().username() / "token").read_text()
    for right in ("READ", "WRITE"):
        assert outsider("condor_ping", "-address", "SCHEDD", right).returncode != 0
    assert outsider("condor_status", "-any").returncode != 0
    assert outsider("condor_ping", "-address", "SCHEDD", "WRITE", token=owner).returncode == 0


def test_another_account_can_read_no_file_and_cannot_submit(grid, outsider):
    needs_root("to act as other accounts")
    for account in ("nobody", grid.record["pilots_account"]["name"]):
        become = ["setpriv", f"--reuid={account}", "--regid=65534", "--clear-groups"]
        found = subprocess.run(
            [*become, "find", grid.state, "-type", "f", "-readable"], capture_output=True, text=True
        )
        assert "Permission denied" in found.stderr
        assert found.stdout == ""
    # It may read every file here, to reach root's copy of the tools, but it is still another account.
    reader = [*become, "--inh-caps=+dac_override", "--ambient-caps=+dac_override"]
    refusal = outsider(
        "condor_submit", "-addr", "SCHEDD", "executable=/bin/true", "-queue", "1", prefix=reader
    )
    assert "AUTHENTICATE" in refusal.stderr
    assert grid.ads("condor_q", "-allusers") == []


def test_a_pilots_token_advertises_a_startd_and_nothing_more(grid, outsider, open_folder):
    def allowed(*words):
        return outsider("condor_ping", *words, token=grid.pilot_token).returncode == 0

    assert allowed("-type", "collector", "ADVERTISE_STARTD")
    for right in (
        "READ",
        "WRITE",
        "DAEMON",
        "ADMINISTRATOR",
        "NEGOTIATOR",
        "ADVERTISE_SCHEDD",
        "ADVERTISE_MASTER",
    ):
        assert not allowed("-type", "collector", right), right
        assert not allowed("-address", "SCHEDD", right), right
    assert "KunturRequest" not in outsider("condor_status", "-any", token=grid.pilot_token).stdout
    for command, my_type in ("UPDATE_AD_GENERIC", "KunturRequest"), ("UPDATE_STARTD_AD", "Machine"):
        (open_folder / "ad").write_text(f'MyType = "{my_type}"\nName = "mine"\nMyAddress = "<127.0.0.1:1>"\n')
        outsider("condor_advertise", command, "ad", token=grid.pilot_token)
    mine = eventually(lambda: grid.ads("condor_status", "-any", "-constraint", 'Name == "mine"'))
    assert [ad["MyType"] for ad in mine] == ["Machine"]


def test_secrets_are_in_no_ad_log_argument_or_served_file(grid):
    files = [file for file in (grid.state / "secrets").rglob("*") if file.is_file()]
    files += [grid.state / "factory/seal.key", grid.state / "factory/report.key"]
    assert {file.stat().st_mode & 0o777 for file in files} == {0o600}
    secrets = [file.read_text().strip()[-40:] for file in files if file.name != "seal.key"] + [
        grid.pilot_token[-40:]
    ]
    public = [
        json.dumps(grid.ads("condor_status", "-any")),
        json.dumps([words for _, words in command_lines()]),
    ]
    for folder in ("condor/log", "factory/files"):
        public += [file.read_text(errors="replace") for file in (grid.state / folder).iterdir()]
    assert "KunturRequest" in public[0]
    assert not [secret for secret in secrets for text in public if secret in text]


def test_the_web_server_serves_only_its_files_and_takes_only_signed_reports(grid):
    (pilot,) = {
        ad["KunturPilot"] for ad in grid.ads("condor_status", "-constraint", "KunturPilot isnt undefined")
    }
    with httpx.Client(base_url=f"http://127.0.0.1:{grid.record['web_port']}", trust_env=False) as web:
        assert [
            web.get(path).status_code for path in ("/files/..%2fseal.key", "/files/" + "0" * 64, "/")
        ] == [404] * 3
        assert web.post("/reports", json={"pilot": pilot, "sequence": 99, "ended": "lies"}).status_code == 403
        assert [
            web.post("/reports", content=junk).status_code for junk in (b"\xff", b"[]", b"[" * 99999)
        ] == [400] * 3
        assert web.post("/reports", content=b" " * 200_000).status_code == 413
        (server,) = [each for each in grid.processes() if "kuntur.factory.web" in each.cmdline()]
        assert server.num_threads() == 1
        assert "CapEff:\t0000000000000000" in open(f"/proc/{server.pid}/status").read()  # noqa: SIM115
    server.kill()
    eventually(lambda: not is_alive(server))
    assert httpx.get(f"{web.base_url}/", timeout=60, trust_env=False).status_code == 404
