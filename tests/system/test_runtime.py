"""Where HTCondor comes from, and Kuntur as an ordinary user installs it."""

import functools
import hashlib
import http.server
import os
import subprocess
import sys
import tarfile
import threading
from pathlib import Path

import pytest
from support.grid import CHECKOUT, local_pool
from support.needs import lacking
from support.slurm import find

from kuntur.condor.config import CondorConfig
from kuntur.condor.debian import is_debian
from kuntur.condor.runtime import find_runtime
from kuntur.condor.tarball import makers_url


@pytest.fixture(scope="module")
def runtime():
    return find_runtime(CondorConfig(), lambda *_: None).root


@pytest.fixture(scope="module")
def tarball(runtime, module_folder):
    """The makers' site cannot be reached from a test, so this has their layout around the HTCondor at hand."""
    if not (runtime / "real").exists():
        pytest.skip("needs the HTCondor that Kuntur fetches, not an installed one")
    with tarfile.open(module_folder / "condor.tar.gz", "w:gz", compresslevel=1) as archive:
        archive.add(runtime, "condor-0.0-x86_64_AlmaLinux9-stripped/usr")
        for name in ("bin", "sbin", "lib", "libexec", "real"):
            link = tarfile.TarInfo(f"condor-0.0-x86_64_AlmaLinux9-stripped/{name}")
            link.type, link.linkname = tarfile.SYMTYPE, f"usr/{name}"
            archive.addfile(link)
    return module_folder / "condor.tar.gz"


@pytest.fixture
def tarball_url(tarball):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tarball.parent)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/{tarball.name}"
        server.shutdown()


def test_a_tarball_is_verified_before_it_is_used(make_grid, tarball, tarball_url, tmp_path):
    grid = make_grid(env={"XDG_CACHE_HOME": str(tmp_path / "cache")})

    def up(keys, status):
        grid.configure(local_pool(rest=f"[condor]\n{keys}"))
        return grid("up", status=status)

    assert "add its sha256" in up(f'tarball = "{tarball_url}"', 2)
    assert "404" in up(f'tarball = "{tarball_url}.absent"\nsha256 = "{"0" * 64}"', 1)
    assert "has the SHA-256" in up(f'tarball = "{tarball_url}"\nsha256 = "{"0" * 64}"', 1)
    assert "does not look like a tar archive" in up('tarball = "kuntur.toml"', 1)
    assert [path for path in (tmp_path / "cache/kuntur").iterdir() if path.is_dir()] == []
    digest = hashlib.sha256(tarball.read_bytes()).hexdigest()
    assert "Downloading HTCondor" in up(f'tarball = "{tarball_url}"\nsha256 = "{digest}"', 0)
    grid("run", grid.job_file())
    assert grid.record["runtime"]["root"].startswith(str(tmp_path / "cache"))
    assert "Unpacking HTCondor" in up(f'tarball = "{tarball}"', 0)


def test_an_installed_or_named_htcondor_is_used_and_nothing_is_fetched(runtime, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert find_runtime(CondorConfig(path=runtime), pytest.fail).root == runtime
    monkeypatch.setenv("PATH", f"{runtime}/sbin:{os.environ['PATH']}")
    assert find_runtime(CondorConfig(), pytest.fail).root == runtime
    assert list(tmp_path.iterdir()) == []


def test_the_makers_build_is_chosen_by_the_systems_family():
    rocky = {"ID": "rocky", "ID_LIKE": "rhel centos fedora", "VERSION_ID": "9.4"}
    assert makers_url(rocky).endswith("_AlmaLinux9-stripped.tar.gz")
    assert makers_url({"ID": "ubuntu", "VERSION_ID": "24.04"}).endswith("_Ubuntu24-stripped.tar.gz")


def test_an_ordinary_user_runs_two_instances_from_a_wheel_and_an_empty_cache(open_folder, make_grid):
    if not is_debian() or not Path("/usr/bin/python3").exists():
        lacking("needs Debian and its python3")
    home = open_folder / "a home"
    pip = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
    subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", home, CHECKOUT], check=True)
    subprocess.run(["/usr/bin/python3", "-m", "venv", "--without-pip", home / "env"], check=True)
    install = ["install", "--no-compile", "--constraint", CHECKOUT / "constraints.txt", *home.glob("*.whl")]
    subprocess.run([*pip, "--python", home / "env/bin/python", *install], check=True)
    become = ["setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups"] if os.getuid() == 0 else []
    env = {"HOME": str(home), "XDG_CACHE_HOME": str(home / "cache"), "PATH": "/usr/bin:/bin"}
    env["PYTHONDONTWRITEBYTECODE"] = ""  # or else each start would compile everything again
    grids = [
        make_grid(None, home / name, command=[*become, home / "env/bin/kuntur"], env=env) for name in "ab"
    ]
    jobs = [grid.job_file("id -u") for grid in grids]
    if become:
        subprocess.run(["chown", "-R", "nobody", home], check=True)
    runs = [grid.start("run", job) for grid, job in zip(grids, jobs, strict=True)]
    outputs = [run.communicate(timeout=200)[0] for run in runs]
    assert [run.returncode for run in runs] == [0, 0], outputs
    assert sum("Downloading HTCondor" in output for output in outputs) == (0 if find("condor_master") else 1)
    assert {int(job.with_suffix(".0.out").read_text()) for job in jobs} == {home.stat().st_uid}
    if become:
        # For root, from a folder that the instance's accounts cannot enter.
        for grid in grids:
            grid("down")
        subprocess.run(["chown", "-R", "root", home], check=True)
        home.chmod(0o700)
        for grid in grids:
            grid.command = grid.command[-1:]
        as_root = make_grid(None, home / "c", command=grids[0].command, env=env)
        as_root("run", as_root.job_file())
