import json
import os
import subprocess
import tomllib

import pytest
from click.testing import CliRunner
from support.grid import CHECKOUT, COMMAND
from support.needs import needs_programs, needs_root

from kuntur.cli.main import main
from kuntur.core.errors import KunturError
from kuntur.core.files import write_atomically
from kuntur.ops.deployment import Deployment
from kuntur.ops.site import Site

EXAMPLE = (CHECKOUT / "deploy/site.toml").read_text()


def deploy(*words, status=0, answer=None):
    result = CliRunner().invoke(main, ["deploy", *map(str, words)], input=answer, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


@pytest.fixture
def site(tmp_path):
    (tmp_path / "site.toml").write_text(EXAMPLE)
    return tmp_path / "site.toml"


def config_at(root):
    return tomllib.loads((root / "etc/kuntur/kuntur.toml").read_text())


def test_each_host_gets_the_sites_layer_then_its_roles_then_its_own(site, tmp_path):
    out = tmp_path / "out"
    deploy("render", site, out, "--yes")
    assert [host.name.partition(".")[0] for host in sorted(out.iterdir())] == [
        "batch",
        "ce",
        "wn01",
        "wn02",
        "wn03",
    ]
    assert config_at(out / "batch.example.org")["network"] == {"host": "batch.example.org", "port": 9618}
    plain, big = (config_at(out / f"{name}.example.org")["worker"] for name in ("wn01", "wn03"))
    assert big == plain | {"memory": "500GB"}
    assert [timer.parts[-5] for timer in sorted(out.rglob("*.timer"))] == [
        "batch.example.org",
        "ce.example.org",
    ]
    assert "up to date" in deploy("render", site, out)


def test_a_hosts_own_table_counts_above_a_range_that_follows_it(site, tmp_path):
    site.write_text(EXAMPLE + '[hosts."wn[02-03].example.org"]\nworker.memory = "8GB"\n')
    deploy("apply", site, "--host", "wn03", "--root", tmp_path, "--yes")
    assert config_at(tmp_path)["worker"]["memory"] == "500GB"


def test_a_unit_that_does_not_start_gives_way_to_the_old_one_which_runs_again(site, tmp_path, monkeypatch):
    """This systemctl only notes what it is told, and with which unit file."""
    deploy("apply", site, "--host", "ce", "--root", tmp_path, "--yes")
    unit, told = tmp_path / "etc/systemd/system/kuntur.service", tmp_path / "told"
    script = f"#!/bin/sh\necho $1 $(grep -c NEW=1 '{unit}') >>'{told}'\n[ $1 != restart ]\n"
    write_atomically(tmp_path / "systemctl", script, 0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    site.write_text(EXAMPLE.replace("[site.service]", '[site.service]\nenvironment.NEW = "1"'))
    assert "--root" in deploy("apply", site, "--host", "ce", "--root", tmp_path, "--start", status=2)
    with pytest.raises(KunturError, match="runs as before"):
        Deployment(Site(site), "ce.example.org", tmp_path).apply(start=True)
    assert told.read_text().splitlines()[-4:] == ["restart 1", "stop 1", "daemon-reload 0", "start 0"]


def test_it_shows_the_diff_and_asks_first_and_removes_what_is_gone(site, tmp_path):
    here = ("--host", "CE", "--root", root := tmp_path / "root")
    assert '+kind = "slurm"' in deploy("apply", site, *here, answer="n\n", status=1)
    deploy("diff", site, *here, "--exit-code", status=1)
    assert not root.exists()
    deploy("apply", site, *here, answer="y\n")
    deploy("diff", site, *here, "--exit-code")
    site.write_text(EXAMPLE.replace('backups = "/var/backups/kuntur"', "").replace("slurm", "local"))
    changes = json.loads(deploy("diff", site, *here, "--json"))["changes"]
    assert [each["action"] for each in changes] == ["change", "remove", "remove"]
    deploy("apply", site, *here, "--yes")
    assert [unit.name for unit in (root / "etc/systemd/system").iterdir()] == ["kuntur.service"]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('["worker"]', '["wroker"]', 'did you mean "worker"'),
        ("worker.memory", "worker.memroy", 'wn03.example.org: worker: unknown key "memroy"'),
        ("[01-03]", "[03-01]", "runs backwards"),
        ("[01-03]", "[1-999][1-999]", "limit of 100,000"),
        ("[01-03]", "/../..", "is not a host"),
        ('"/var/backups/kuntur"', '"backups"', "must be a full path"),
        ('"/var/backups/kuntur"', '"/b\\nExecStart=/bin/evil"', "must be one line"),
        ("[site.service]", '[site]\nroles = ["public"]\n[site.service]', "only a table under [hosts]"),
        ("[roles.public", "[role.public", 'did you mean "roles"'),
    ],
)
def test_a_bad_description_is_named_and_nothing_is_written(site, tmp_path, old, new, cause):
    site.write_text(EXAMPLE.replace(old, new))
    assert cause in deploy("render", site, tmp_path / "out", "--yes", status=2)
    assert not (tmp_path / "out").exists()


def test_systemd_accepts_the_units_and_odd_paths_stay_whole(site, tmp_path):
    needs_programs("systemd-analyze")
    (program := tmp_path / "100% of bin").symlink_to(COMMAND)
    odd = f'program = "{program}"\nstate = "/srv/$HOME \\"x\\""\nenvironment.SLURM_CONF = "/a b"'
    site.write_text(EXAMPLE.replace("[site.service]", f"[site.service]\n{odd}"))
    deploy("apply", site, "--host", "ce", "--root", tmp_path, "--yes")
    units = sorted((tmp_path / "etc/systemd/system").iterdir())
    result = subprocess.run(["systemd-analyze", "verify", "--man=no", *units], capture_output=True, text=True)
    assert (result.returncode, [line for line in result.stderr.splitlines() if "kuntur" in line]) == (0, [])
    assert r'--dir "/srv/$$HOME \"x\"" up' in units[-1].read_text()


def _ansible(site, root, dry):
    variables = {"kuntur_site": site, "kuntur_program": COMMAND, "kuntur_root": root, "kuntur_start": False}
    variables["ansible_python_interpreter"] = "/usr/bin/python3"
    play = [
        {"hosts": "all", "connection": "local", "gather_facts": False, "vars": variables, "roles": ["kuntur"]}
    ]
    (book := site.with_name("play.json")).write_text(json.dumps(play, default=str))
    env = {"ANSIBLE_ROLES_PATH": CHECKOUT / "deploy/ansible/roles", "ANSIBLE_REMOTE_TMP": site.parent / "tmp"}
    argv = ["ansible-playbook", "-i", "ce.example.org,", book, *["--check"] * dry]
    return argv, env, "changed=1"


def _puppet(site, root, dry):
    values = {"source": site, "program": COMMAND, "root": root, "host": "ce", "copy": site.with_name("copy")}
    manifest = (
        "class { 'kuntur': start => false, " + "".join(f"{k} => '{v}', " for k, v in values.items()) + "}"
    )
    folders = [
        f"--{name}={site.parent / name}" for name in ("confdir", "vardir", "codedir", "logdir", "rundir")
    ]
    needs_root("to keep Puppet's facts from looking for a cloud's metadata")
    options = ["--facts_terminus=memory", "--certname=test", f"--modulepath={CHECKOUT / 'deploy/puppet'}"]
    return (
        ["unshare", "--net", "puppet", "apply", *folders, *options, "-e", manifest, *["--noop"] * dry],
        {},
        "Exec[kuntur deploy]",
    )


@pytest.mark.parametrize(("program", "call"), [("ansible-playbook", _ansible), ("puppet", _puppet)])
def test_ansible_and_puppet_deploy_a_host_once(site, tmp_path, program, call):
    needs_programs(program)

    def reports_a_change(dry=False):
        argv, env, sign = call(site, tmp_path / "root", dry)
        env = os.environ | {"HOME": tmp_path, "LC_ALL": "C.UTF-8"} | env
        result = subprocess.run(argv, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
        assert "Error" not in result.stderr
        return sign in result.stdout

    assert reports_a_change(dry=True)
    assert not (tmp_path / "root").exists()
    assert reports_a_change()
    assert config_at(tmp_path / "root")["network"]["host"] == "ce.example.org"
    assert not reports_a_change()
