"""Probes through the installed command: by hand with no instance, and as cron jobs in a real schedd."""

import contextlib
import json
import os
import sys
import time
from types import SimpleNamespace

import psutil
import pytest
from support.gateway import site
from support.grid import Grid, eventually
from support.needs import needs_programs, needs_root
from support.webhook import Webhook

from kuntur.app.instance import Instance
from kuntur.app.layout import Layout
from kuntur.condor.tools import Tools
from kuntur.tasks.probes.history import History
from kuntur.tasks.probes.store import connect

PLUGINS = "/usr/lib/nagios/plugins"
ACCOUNT = "kuntur-probe" if os.getuid() == 0 else psutil.Process().username()


def shell_probe(name, script, more=""):
    return f"[probes.{name}]\ncommand = {json.dumps(['sh', '-c', script])}\n{more}\n"


def by_name(results):
    return {each["name"]: (each["status"], each["summary"]) for each in results}


def test_plugins_and_rsv_probes_run_with_no_instance(tmp_path, open_folder):
    needs_programs(f"{PLUGINS}/check_disk")
    open_folder.chmod(0o777)
    rsv = tmp_path / "rsv-probe"  # in a folder that is closed to other accounts
    rsv.write_text("#!/bin/sh\nprintf 'RSV BRIEF RESULTS:\\nCRITICAL\\n%s is down\\n' \"$2\"\n")
    rsv.chmod(0o755)
    config = f"""
        [probes.scratch]
        command = ["{PLUGINS}/check_disk", "-w", "100%", "/"]
        schedule = "7,27,47 * * * *"
        timeout = "60s"
        [probes.dummy]
        command = "{PLUGINS}/check_dummy 0 '<b>$(id)</b>'"
        [probes.rsv]
        command = ["./rsv-probe", "-u", "ce.example.org"]
        [probes.gone]
        command = ["/no/such/plugin"]
        [probes.flood]
        command = ["yes"]
    """
    loose = f"(setsid sleep 600 & echo $! >> {open_folder}/loose)"
    config += shell_probe("hangs", f"{loose}; sleep 600", "timeout = 2") + shell_probe(
        "leaves", f"{loose}; id -un"
    )
    grid = Grid(tmp_path, config)
    results = grid.json("probe", "run")
    assert {*results[0]} == {"name", "status", "summary"}
    found = by_name(results)
    assert found.pop("scratch")[0] == "WARNING"
    assert found == {
        "dummy": ("OK", "OK: <b>$(id)</b>"),
        "rsv": ("CRITICAL", "ce.example.org is down"),
        "gone": ("UNKNOWN", "cannot run /no/such/plugin: there is no such program"),
        "flood": ("UNKNOWN", "it wrote more than the limit of 64 MB"),
        "hangs": ("CRITICAL", "timed out after 2 s"),
        "leaves": ("OK", ACCOUNT),
    }
    assert [psutil.pid_exists(int(pid)) for pid in (open_folder / "loose").read_text().split()] == [False] * 2
    assert grid.json("probe", "history", "scratch")[0]["performance"][0]["label"] == "/"
    assert 'did you mean "scratch"' in grid("probe", "run", "scrach", status=2)


def test_roots_private_folder_and_python_serve_a_probe_but_its_secrets_stay_closed(tmp_path):
    needs_root("to run probes as another account")
    code = "import os, psutil, sqlite3; print(psutil.Process().username())"
    files = {
        "plain.py": (code, 0o644),
        "own.py": (f"#!{sys.executable}\n{code}", 0o700),
        "plain.sh": ("echo fine", 0o644),
        "secret": ("hidden", 0o600),
    }
    for name, (text, mode) in files.items():
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(mode)
    commands = {
        "named": [sys.executable, str(tmp_path / "plain.py")],
        "shebang": ["./own.py"],
        "relative": ["sh", "plain.sh"],
        "reads": ["cat", "secret"],
        "writes": ["sh", "-c", "echo > mark"],
        "looks": ["sh", "-c", "test -e secret"],
    }
    config = "".join(f"[probes.{name}]\ncommand = {json.dumps(words)}\n" for name, words in commands.items())
    done = Grid(tmp_path, config).attempt("probe", "run", "--json")
    found = by_name(json.loads(done.stdout))
    assert [found[name] for name in ("named", "shebang", "relative")] == [("OK", ACCOUNT)] * 2 + [
        ("OK", "fine")
    ]
    assert f"{tmp_path}/secret: Permission denied" in found["reads"][1]
    assert "is closed; keep the files" in found["writes"][1] and not (tmp_path / "mark").exists()
    assert done.stderr.startswith(f"note: if looks lacks a file, it runs as {ACCOUNT}")


@pytest.fixture(scope="module")
def host(module_folder):
    shared = module_folder / "shared"
    shared.mkdir()
    shared.chmod(0o777)
    (shared / "status").write_text("0")
    rare = f'schedule = "0 0 1 {(time.localtime().tm_mon + 5) % 12 + 1} *"'
    alone = f"mkdir {shared}/busy || exit 2; sleep 1; rmdir {shared}/busy"
    with Webhook() as webhook:
        config = site(doors='["arc", "condor"]') + "[pool]\n[web]\nenabled = false\n"
        config += f'[alerts]\nwebhook = "{webhook.url}"\nrecheck = 1\n'
        config += shell_probe("minutely", "id -un; grep CapPrm /proc/self/status", 'schedule = "* * * * *"')
        config += shell_probe("service", f"exit $(cat {shared}/status)", rare)
        config += shell_probe("alone", alone, rare) + shell_probe("missed", "true", rare)
        config += '[probes.disk]\nwarning = "1MB"\ncritical = "0%"\n'
        grid = Grid(module_folder / "a host", config)
        try:
            grid("up")
            history = History(grid.state / "probes")
            eventually(lambda: all(state.last for state in history.latest()))
            yield SimpleNamespace(**locals())
        finally:
            grid.close()


def rewrite(host, statement):
    with contextlib.closing(connect(host.grid.state / "probes")) as db, db:
        db.execute(statement)


def test_the_built_in_probes_that_fit_run_by_themselves(host):
    found = by_name(host.grid.json("probe", "list"))
    for name in ("gateway", "certificates", "disk", "collector", "schedd"):
        assert found.pop(name)[0] == "OK", host.history.runs(name)
    assert found.keys() == {"minutely", "service", "alone", "missed"}
    assert [*host.history.series("gateway")] == ["arc time", "condor time"]
    run = host.history.runs("minutely")[0]
    assert (run.summary, run.details) == (ACCOUNT, "CapPrm:\t0000000000000000")


def test_a_gateway_that_refuses_the_job_is_critical_at_each_door(host, tmp_path):
    (tmp_path / "token").write_text("not.a.token")
    (tmp_path / "kuntur.toml").write_text('[gateway]\n[probes.gateway]\ntoken_file = "token"\n')
    said = host.grid("-c", tmp_path / "kuntur.toml", "probe", "run", "gateway", "--strict", status=1)
    assert "it answered 401" in said and "CRITICAL: the schedd at" in said


def test_runs_by_hand_never_overlap(host):
    for process in [host.grid.start("probe", "run", "alone", "--strict") for _ in range(3)]:
        assert process.wait(60) == 0, process.stdout.read()
    assert len(host.history.runs("alone")) == 4


def test_an_alert_and_a_missed_run_survive_a_restart_and_come_once(host):
    host.webhook.status = 503
    (host.shared / "status").write_text("2")
    host.grid("probe", "run", "service")
    eventually(lambda: host.webhook.refused)  # a recheck has confirmed it
    status = host.grid("status")
    assert "the probe service is CRITICAL" in status and "127.0.0.1 answered 503" in status
    assert "secret-part" not in status + host.grid("logs", "probes")
    host.grid("down")
    rewrite(host, f"UPDATE probes SET due = {time.time() // 60 * 60 - 3 * 366 * 86400} WHERE name = 'missed'")
    host.webhook.status = 200
    (host.shared / "status").write_text("0")
    host.grid("up")
    eventually(lambda: host.webhook.told("service") == [("change", "CRITICAL"), ("change", "OK")])
    assert host.webhook.taken[0]["id"] == host.webhook.refused[0]["id"]
    eventually(lambda: len(host.history.runs("missed")) == 2)
    assert len(host.history.runs("alone")) == 4


def test_a_probe_that_has_stopped_running_is_told_of(host):
    rewrite(host, "UPDATE probes SET deadline = 1 WHERE name = 'alone'")
    eventually(lambda: host.webhook.told("alone") == [("change", "UNKNOWN")])
    assert "the probe alone has stopped running" in host.grid("status")


def test_the_private_schedd_starts_a_cron_job_on_the_minute(host):
    runtime = Instance.load(Layout(host.grid.state)).runtime
    tools = Tools(runtime, host.grid.state / "probes/schedd/condor_config")
    jobs = tools.ads("condor_q", "-allusers", constraint="CronMinute isnt undefined")
    assert sorted(job["KunturProbe"] for job in jobs) == [state.name for state in host.history.latest()]
    log = host.grid.state / "condor/log/probes.log"
    # More than the service has asked for.
    eventually(lambda: len(host.history.runs("minutely")) > log.read_text().count("minutely"), 150)
    assert any(run.started % 60 < 20 for run in host.history.runs("minutely"))
    assert not host.grid.ads("condor_q", "-allusers")
    assert len(host.history.runs("missed")) == 2
