"""Clusters reached through a real sshd."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.batch_pool import BatchPool
from support.grid import command_lines, eventually
from support.grid_entries import batch, end_of, job_of, table
from support.needs import needs_programs
from support.sshd import Sshd

from kuntur.batch.backend import Cancel, Place, State, backend_class
from kuntur.batch.discovery import DISCOVERERS
from kuntur.batch.sizing import Shape
from kuntur.batch.ssh import Login, SshOptions, close_all
from kuntur.core.accounts import Account
from kuntur.core.commands import CommandError, CommandTimeoutError
from kuntur.core.ports import free_port


@pytest.fixture(scope="module")
def host(module_folder, slurm):
    needs_programs("sshd", "ssh")
    with Sshd(module_folder / "login", slurm.env) as host:
        yield host
        close_all()


@pytest.fixture
def place(tmp_path):
    yield Place(f"i{os.urandom(3).hex()}", tmp_path / ("long " * 30), Account.current())
    close_all()


def backend(kind, place, **options):
    return backend_class(kind)(backend_class(kind).options_model(**options), place)


def test_someone_with_only_a_login_and_an_ssh_config_runs_jobs(make_grid, host, slurm, tmp_path):
    (tmp_path / ".ssh").mkdir()
    shutil.copy(host.key, tmp_path / ".ssh/id_ed25519")
    shutil.copy(host.known_hosts, tmp_path / ".ssh/known_hosts")
    (tmp_path / ".ssh/config").write_text(
        f"Host campus\nHostName 127.0.0.1\nPort {host.port}\nUser {host.user.name}\nRequestTTY force\n"
    )
    entry = table("factory.entries.campus", kind="slurm", ssh="campus", ssh_modules=["batch"], max_pilots=2)
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    env = {"HOME": str(tmp_path), "XDG_CACHE_HOME": cache, "SLURM_CONF": "/not/that/hosts"}
    grid = make_grid(f"[frontend]\nidle_timeout = 2\n{entry}", env=env)
    assert "warning" not in grid("check")
    assert "2 of 2 jobs succeeded" in grid("run", "--down", grid.job_file("id -un", count=2))
    assert (grid.folder / "job0.0.out").read_text().strip() == host.user.name
    eventually(lambda: not slurm.jobs())
    assert not [words for _, words in command_lines() if words and str(tmp_path) in " ".join(words)]


def test_words_and_input_arrive_as_they_were_on_one_connection(host, place):
    login, before = Login(SshOptions(**host.options), place), host.logins
    words = ["", ".", " a  b ", "$(id) `id` ; ' \" * !", "\\n\\c\\0101 %s", "two\nlines\n\n", "=é", "+x"]
    assert login.output_of(["printf", "%s|", *words], env={}).split("|")[:-1] == words
    text = "".join(words) * 2000
    assert login.output_of(["cat"], env={}, stdin=text) == text
    assert Login(SshOptions(**host.options), place).output_of(["true"], env={}) == ""
    assert host.logins == before + 1
    with pytest.raises(CommandError, match=r"^sh failed at \S+: only this$"):
        login.output_of(["sh", "-c", "echo only this >&2; exit 3"], env={})


def test_a_cut_or_silent_connection_is_unknown_and_the_next_call_works(host, place):
    login = Login(SshOptions(**host.options), place)
    secret = f"secret-{os.urandom(4).hex()}"
    with ThreadPoolExecutor() as threads:
        script = ["sh", "-c", "echo half an answer; exec sleep 61.5"]
        call = threads.submit(login.output_of, script, env={}, stdin=secret * 9000)
        eventually(lambda: ["sleep", "61.5"] in [words for _, words in command_lines()])
        assert not [words for _, words in command_lines() if secret in " ".join(words)]
        host.cut()
        with pytest.raises(CommandTimeoutError, match="was cut"):
            call.result()
    assert login.output_of(["echo", "back"], env={}) == "back\n"
    with pytest.raises(CommandTimeoutError, match="did not answer within 1 s"):
        Login(SshOptions(**host.options, timeout=1), place).output_of(["sleep", "5"], env={})


def test_each_way_to_fail_names_its_cause(host, place, tmp_path):
    (tmp_path / "none").touch()
    cases = {
        "set ssh_known_hosts": {"ssh_known_hosts": tmp_path / "none"},
        "set ssh_key": {"ssh_key": host.folder / "host_key"},
        "Connection refused": {"ssh_port": free_port("127.0.0.1", set())},
        "no module other": {"ssh_modules": ["other"]},
    }
    for cause, change in cases.items():
        with pytest.raises(CommandError, match=cause) as failure:
            backend("slurm", place, **host.options | change).submit(batch())
        assert not isinstance(failure.value, CommandTimeoutError)
    with pytest.raises(CommandError, match="has no qsub after a login"):
        Login(SshOptions(**host.options), place).output_of(["qsub"], env={})
    for bad in (
        {"ssh": "-oProxyCommand=x"},
        {"ssh": "a b"},
        {"ssh_port": 22},
        {"ssh": "a", "ssh_jump": "b;c"},
    ):
        with pytest.raises(ValueError, match=r"must look like|needs ssh"):
            SshOptions(**bad)


def test_slurm_through_a_jump_host(host, place):
    before = host.logins
    slurm = backend("slurm", place, **host.options, ssh_jump=f"{host.options['ssh']}:{host.port}")
    slurm.submit(pair := batch('[ "$KUNTUR_INDEX" = 1 ] && exec sleep 300; exit 7', count=2))
    assert end_of(slurm, pair.ids[0]).exit_status == 7
    slurm.cancel([job_of(slurm, pair.ids[1], lambda job: job.state == State.RUNNING).handle], Cancel.BY_FORCE)
    assert end_of(slurm, pair.ids[1]).note == "cancelled"
    assert host.logins == before + 2


def test_an_htcondor_pool_is_discovered_and_used(place, open_folder):
    needs_programs("sshd", "ssh")
    with BatchPool(open_folder / "pool") as pool, Sshd(open_folder / "login", pool.tools.variables()) as host:
        htcondor = backend("htcondor", place, **host.options, requirements="TARGET.XBatch =!= true")
        (queue,) = DISCOVERERS["htcondor"](htcondor)
        assert queue.nodes == {Shape(8, 32000, 2): 1}
        assert htcondor.hosts() == ["127.0.0.1"]
        htcondor.submit(pair := batch('[ "$KUNTUR_INDEX" = 1 ] && exec sleep 300; exit 7', count=2))
        assert end_of(htcondor, pair.ids[0]).exit_status == 7
        running = job_of(htcondor, pair.ids[1], lambda job: job.state == State.RUNNING)
        assert pool("condor_q", "-allusers", running.handle, "-af", "Owner").strip() == host.user.name
        htcondor.cancel([running.handle], Cancel.BY_FORCE)
        assert end_of(htcondor, pair.ids[1]).exit_status != 0
        htcondor.forget([job.handle for job in htcondor.poll()])
        eventually(lambda: not pool("condor_q", "-allusers", "-af", "ClusterId"))
