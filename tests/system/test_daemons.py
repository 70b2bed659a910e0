"""Daemons under a real condor_master: the example's XRootD cache and its origin, and a script that notes signals."""

import json
import os
import shutil
import signal
import subprocess
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from support.grid import CHECKOUT, Grid, eventually
from support.needs import needs_programs, needs_root
from support.webhook import Webhook

from kuntur.app.daemons_role import reports
from kuntur.app.instance import Instance
from kuntur.app.layout import Layout
from kuntur.app.processes import find_processes, is_alive
from kuntur.core.ports import free_port
from kuntur.tasks.probes.history import History

SCRIPT = """\
#!/bin/sh
note() { echo "$1" >> "$SHARED/notes"; }
trap 'note "reload $(cat settings)"' HUP
trap 'note graceful; [ -e "$SHARED/stubborn" ] || exit 0' TERM
trap 'note fast; exit 0' USR1
setsid sleep 600 &
echo $! > "$SHARED/loose"
note "start VERSION"
echo "hello from $(id -un)"
while :; do sleep 0.1; done
"""
MORE = """
[daemons.note-taker]
command = ["./noter"]
health = ["sh", "-c", 'echo "a \\ \\"quote\\" | queue=7"; [ -e "$SHARED/notes" ]']
health_interval = 1
reload = "SIGHUP"
fast_signal = "usr1"
files = ["settings"]
environment = {{ SHARED = "{shared}" }}
collector = "127.0.0.1:{central}"
token_file = "central.token"

[alerts]
webhook = "{webhook}"
calm = 1

[web]
enabled = false
"""
CENTRAL = """
[daemons.broken]
command = "sh -c 'echo no licence; exit 3'"
"""
# Its master is then root.
SEVERAL_USERS = """
[pool]
users = ["*"]
[probes]
disk.enabled = false
schedd.enabled = false
[frontend]
[factory.entries.far]
kind = "htcondor-ce"
gatekeeper = "127.0.0.1:1"
"""


@pytest.fixture(scope="module")
def host(module_folder):
    needs_programs("xrootd", "xrdcp", "xrdfs")
    folder, shared = module_folder / "a host", module_folder / "shared"
    shutil.copytree(CHECKOUT / "examples/cache", folder)
    shared.mkdir()
    shared.chmod(0o777)
    (folder / "noter").write_text(SCRIPT.replace("VERSION", "1"))
    (folder / "noter").chmod(0o755)
    (folder / "settings").write_text("first")
    cache = free_port("127.0.0.1", set())
    origin = free_port("127.0.0.1", {cache})
    example = (folder / "kuntur.toml").read_text().replace("11094", str(cache)).replace("11095", str(origin))
    example = example.replace("/usr/share", str(shared))
    example = example.replace(
        "[daemons.cache]", "[daemons.cache]\nhealth_interval = 1\nhealth_timeout = 3\nhang_timeout = 2"
    )
    # Its collector is the central one. Its daemon cannot start, which is not to keep it down.
    central = Grid(module_folder / "central", CENTRAL + SEVERAL_USERS * (os.getuid() == 0))
    grid = Grid(folder)
    with Webhook() as webhook:
        try:
            warnings = central("up")
            central("daemon", "off", "broken")
            owner = central.record["services_account"]["name"]
            shutil.copy(central.state / "secrets/tokens" / owner / "token", folder / "central.token")
            grid.configure(
                example + MORE.format(shared=shared, central=central.record["port"], webhook=webhook.url)
            )
            grid("up")
            instance = Instance.load(Layout(grid.state))
            yield SimpleNamespace(**locals())
        finally:
            left = grid.processes() if (grid.state / "instance.json").exists() else ()
            grid.close()
            central.close()
    eventually(lambda: not any(map(is_alive, left)), 10)


def healthy(host, name, after=None):
    def check():
        report = reports(host.instance)[name]
        return report.state == "healthy" and report.pid != (after and after.pid) and report

    return eventually(check)


def ad_of(grid, name):
    tools = Instance.load(Layout(grid.state)).tools
    return [*tools.ads("condor_status", "-subsystem", "KunturDaemon", constraint=f'Daemon == "{name}"'), {}][
        0
    ]


def notes(host):
    return (host.shared / "notes").read_text().splitlines()


def loose_process(host):
    return psutil.Process(int((host.shared / "loose").read_text()))


def fetch(host, file):
    argv = ["xrdcp", "-s", f"root://127.0.0.1:{host.cache}/{file}", "-"]
    return subprocess.run(argv, capture_output=True, timeout=60, check=True).stdout


def test_a_daemon_that_cannot_start_is_reported_with_its_last_words(host):
    assert "the daemon broken has failed: it exited with status 3: no licence" in host.warnings
    assert "no licence" in host.central("daemon", "on", "broken", status=1)
    host.central("daemon", "off", "broken")


def test_a_master_that_is_root_runs_neither_supervisors_nor_probes_as_root(host):
    needs_root("to run a pool with several users")
    history = History(host.central.state / "probes")
    assert eventually(lambda: history.runs("collector"))[0].status == "OK"
    for name in ("daemon-broken", "probes"):
        assert (host.central.state / f"condor/log/{name}.log").owner() == "kuntur"
    assert (host.central.state / "condor/log/ProbeStarterLog").owner() == "kuntur"
    instance = Instance.load(Layout(host.central.state))
    daemons = instance.tools.run("condor_config_val", "DAEMON_LIST").replace(",", " ").split()
    for program in map(Path, instance.tools.run("condor_config_val", *daemons).splitlines()):
        assert {each.owner() for each in (program, *program.resolve().parents)} == {"root"}, program
    found = find_processes(instance.layout)
    for name in ("grid_schedd", "probe_schedd", "probes", "frontend", "factory", "web"):
        assert {each.username() for each in (found[name][0], *found[name][0].children())} == {"kuntur"}, name


def test_the_cache_serves_the_origins_file_and_keeps_it(host):
    file, content = host.shared / "events", os.urandom(3_000_000)
    file.write_bytes(content)
    assert fetch(host, file) == content
    kept = host.grid.state / "daemons/cache/data" / file.relative_to("/")
    eventually(lambda: kept.exists() and kept.read_bytes() == content)
    file.write_bytes(bytes(len(content)))
    assert fetch(host, file) == content
    process = psutil.Process(healthy(host, "cache").pid)
    assert {each.laddr.ip for each in process.net_connections() if each.status == "LISTEN"} == {"127.0.0.1"}


def test_it_has_no_privilege_and_none_of_the_masters_secrets(host):
    process = psutil.Process(healthy(host, "note-taker").pid)
    account = "kuntur-daemon" if os.getuid() == 0 else psutil.Process().username()
    assert f"| hello from {account}" in host.grid("daemon", "logs", "note-taker")
    with open(f"/proc/{process.pid}/status") as status:
        assert "CapPrm:\t0000000000000000" in status.read()
    assert not [key for key in process.environ() if key.startswith("CONDOR_")]


@pytest.mark.parametrize(
    ("harm", "told"), [(signal.SIGKILL, "died of signal 9"), (signal.SIGSTOP, "timed out")]
)
def test_a_cache_that_dies_or_hangs_is_restarted_and_told_of(host, harm, told):
    before, count = healthy(host, "cache"), len(host.webhook.told("cache"))
    process = psutil.Process(before.pid)
    process.send_signal(harm)
    assert told in healthy(host, "cache", after=before).last_failure
    assert not is_alive(process)
    eventually(lambda: host.webhook.told("cache")[count:] == [("change", "CRITICAL"), ("change", "OK")])


def test_its_ad_is_in_its_own_collector_and_the_central_one(host):
    for grid in (host.grid, host.central):
        eventually(lambda grid=grid: ad_of(grid, "note-taker").get("State") == "healthy")
        ad = ad_of(grid, "note-taker")
        assert (ad["Summary"], ad["Perf_queue"], ad["MasterDaemon"]) == (
            'a %5C "quote"',
            7,
            "SITE_NOTE_TAKER",
        )
    assert not ad_of(host.central, "cache")


def test_a_reload_gives_it_its_files_and_its_signal(host):
    before = healthy(host, "note-taker")
    host.grid("daemon", "reload", "note-taker")
    eventually(lambda: notes(host)[-1] == "reload first")
    (host.folder / "settings").write_text("second")
    eventually(lambda: notes(host)[-1] == "reload second")
    assert healthy(host, "note-taker").pid == before.pid


def test_an_upgrade_restarts_it_gracefully(host):
    before, loose = healthy(host, "note-taker"), loose_process(host)
    (host.folder / "new").write_text(SCRIPT.replace("VERSION", "2"))
    (host.folder / "new").chmod(0o755)
    (host.folder / "new").replace(host.folder / "noter")
    eventually(lambda: notes(host)[-2:] == ["graceful", "start 2"])
    assert healthy(host, "note-taker", after=before).failures == before.failures
    assert not is_alive(loose)
    eventually(lambda: host.webhook.told("note-taker") == [("notice", "OK")])


def test_condor_off_stops_it_gracefully_or_fast_and_condor_on_starts_it(host):
    before, loose = healthy(host, "note-taker"), loose_process(host)
    (host.shared / "stubborn").touch()
    host.grid("exec", "--", "condor_off", "-daemon", "SITE_NOTE_TAKER")
    eventually(lambda: notes(host)[-1] == "graceful")
    assert psutil.pid_exists(before.pid)
    host.grid("daemon", "off", "--fast", "note-taker")
    (host.shared / "stubborn").unlink()
    assert notes(host)[-1] == "fast"
    assert not psutil.pid_exists(before.pid) and not is_alive(loose)
    eventually(lambda: ad_of(host.central, "note-taker")["State"] == "stopped")
    assert "note-taker is turned off" in host.grid("status")
    host.grid("exec", "--", "condor_on", "-daemon", "SITE_NOTE_TAKER")
    assert healthy(host, "note-taker").failures == before.failures


def test_an_operator_elsewhere_needs_only_the_central_ad_and_a_token(host, tmp_path):
    healthy(host, "note-taker")
    ad, tokens = ad_of(host.central, "note-taker"), tmp_path / "tokens"
    tokens.mkdir(mode=0o700)
    config = (
        host.module_folder / "operator.config"
    )  # for root, the tools insist on a file that is open to others
    config.write_text(f"SEC_TOKEN_DIRECTORY = {tokens}\nCONDOR_IDS = 65534.65534\n")
    settings = {"CONDOR_CONFIG": str(config)}

    def command(tool):
        argv = [
            host.instance.runtime.program(tool),
            "-addr",
            ad["MasterAddress"],
            "-daemon",
            ad["MasterDaemon"],
        ]
        return subprocess.run(argv, env=settings, capture_output=True, text=True, timeout=60)

    assert "AUTHENTICATE" in command("condor_off").stderr
    (tokens / "token").touch(mode=0o600)
    (tokens / "token").write_text(host.grid("daemon", "token"))
    assert "Sent" in (done := command("condor_off")).stdout, done.stderr
    eventually(lambda: reports(host.instance)["note-taker"].state == "stopped")
    command("condor_on")
    healthy(host, "note-taker")


def test_it_does_not_outlive_a_supervisor_that_is_killed(host):
    before = healthy(host, "origin")
    process = psutil.Process(before.pid)
    process.parent().kill()
    assert "supervisor was killed" in healthy(host, "origin", after=before).last_failure
    assert not is_alive(process)
    listed = {each["name"]: each["state"] for each in json.loads(host.grid("daemon", "list", "--json"))}
    assert listed["origin"] == "healthy"


def test_one_that_was_turned_off_stays_off_when_the_instance_starts_again(host):
    def states():
        return {name: report.state for name, report in reports(host.instance).items()}

    host.grid("daemon", "off", "cache")
    host.grid("exec", "--", "condor_off", "-daemon", "SITE_NOTE_TAKER")
    eventually(lambda: states()["note-taker"] == "stopped")
    before = notes(host)
    assert "cache is turned off" in host.grid("restart")
    assert states() == {"origin": "healthy", "cache": "stopped", "note-taker": "stopped"}
    assert notes(host) == before
    assert "is healthy" in host.grid("daemon", "on", "cache")
    assert [file.parent.name for file in host.grid.state.glob("daemons/*/off")] == ["note-taker"]
