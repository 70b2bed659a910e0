"""Frontends and factories that different people run."""

import contextlib
import getpass
import os
import signal
import subprocess
import tomllib

import pytest
from support.gateway import script
from support.grid import Grid, eventually

FACTORY = """
[factory]
rotate_key_after = 4
[factory.defaults]
kind = "local"
cpus = 1
memory = "1GB"
[factory.entries.shared]
max_pilots = 3
[factory.entries.private]
max_pilots = 1
[factory.entries.stuck]
kind = "slurm"
partition = "closed"
attrs = { Stuck = true }
[factory.frontends.astro]
[factory.frontends.chem]
[factory.frontends.bio]
entries = ["sh*"]
max_pilots = 1
"""
# Only jobs that ask for it go to the entry whose pilots never start.
FRONTEND = (
    "idle_timeout = 2\nrequest_lifetime = 4\nmatch = '(MY.Stuck =?= true) == (TARGET.Stuck =?= true)'\n"
)


def invited(factory, vo, folder, label):
    """The lines that `vo invite` prints for the frontend's file, less its first table."""
    folder.mkdir(exist_ok=True)
    said = factory.attempt("vo", "invite", vo, "--output", folder / f"{label}.token").stdout
    (link,) = tomllib.loads(said)["frontend"]["factories"].values()
    return f'[frontend.factories.{label}]\ncollector = "{link["collector"]}"\ntoken_file = "{link["token_file"]}"\n'


@contextlib.contextmanager
def running(grid):
    try:
        grid("up")
        yield grid
    finally:
        grid.close()


@pytest.fixture(scope="module")
def factory(module_folder, slurm):
    with running(Grid(module_folder / "factory", FACTORY, env=slurm.env)) as grid:
        yield grid


def frontend(factory, folder, vo, more=""):
    return Grid(folder, f'[frontend]\nvo = "{vo}"\n{FRONTEND}{more}\n{invited(factory, vo, folder, "main")}')


@pytest.fixture(scope="module")
def astro(factory, module_folder):
    script(
        module_folder / "astro/check.sh",
        '. "$(grep ^ADD_CONFIG_LINE_SOURCE "$1" | cut -d" " -f2-)"\necho astro was here',
    )
    with running(frontend(factory, module_folder / "astro", "astro", 'scripts = ["check.sh"]')) as grid:
        yield grid


@pytest.fixture(scope="module")
def bio(factory, module_folder):
    with running(frontend(factory, module_folder / "bio", "bio")) as grid:
        yield grid


def pilots_of(factory, vo):
    (found,) = [each for each in factory.json("vo", "list") if each["name"] == vo]
    return found["queued"], found["running"]


def test_each_vo_gets_its_own_pilots_within_what_the_admin_allows(factory, astro, bio, gate):
    assert [entry["name"] for entry in bio.json("status")["entries"]] == ["shared"]
    jobs = {grid: grid.job_file(f"id -un; {gate.wait}", count=2) for grid in (astro, bio)}
    runs = [grid.start("run", job) for grid, job in jobs.items()]
    eventually(lambda: gate.arrivals == 3)
    assert (pilots_of(factory, "astro"), pilots_of(factory, "bio")) == ((0, 2), (0, 1))
    assert bio.pilots() == (0, 1)
    pilot = factory.json("pilot", "list", "--vo", "bio")[0]["id"]
    assert f"`kuntur pilot show {pilot}` on its factory's host" in bio("why", "1.0")
    assert "the factory allows this VO 1 pilot in all" in bio("why", "1.1")
    gate.open()
    assert [run.wait(90) for run in runs] == [0, 0]
    assert "Pilots: 1 running" in runs[1].stdout.read()
    for vo, job in zip(("astro", "bio"), jobs.values(), strict=True):
        account = f"kuntur-vo-{vo}" if os.getuid() == 0 else getpass.getuser()
        assert job.with_suffix(".1.out").read_text() == f"{account}\n"
        kept = [file for file in (factory.state / f"factory/credentials/@{vo}").rglob("*") if file.is_file()]
        assert {(file.owner(), file.stat().st_mode & 0o777) for file in kept} == {(account, 0o600)}
    pilot = factory.json("pilot", "list", "--vo", "astro")[0]
    assert "astro was here" in factory("pilot", "show", pilot["id"])


def test_one_vo_cannot_read_speak_for_or_cancel_another(factory, astro, bio, slurm, open_folder):
    cluster = astro.submit(lines="+Stuck = true")
    queued = eventually(slurm.jobs)
    theirs, ours = (
        tomllib.loads((grid.folder / "kuntur.toml").read_text())["frontend"]["factories"]["main"]["collector"]
        for grid in (astro, bio)
    )
    (open_folder / "tokens").mkdir()
    (open_folder / "tokens/bio").touch(0o600)
    (open_folder / "tokens/bio").write_text((bio.folder / "main.token").read_text())
    (open_folder / "config").write_text(
        f"SEC_TOKEN_DIRECTORY = {open_folder}/tokens\nNETWORK_INTERFACE = 127.0.0.1\n"
    )
    tools = factory.record["runtime"]["root"]

    def as_bio(*words, ad=""):
        env = {"CONDOR_CONFIG": str(open_folder / "config"), "PATH": f"{tools}/bin:{tools}/sbin"}
        return subprocess.run(words, input=ad, env=env, capture_output=True, text=True)

    def astros_requests():
        ads = factory.ads("condor_status", "-pool", theirs, "-any", "-constraint", 'KunturEntry == "stuck"')
        return {ad["Name"]: ad["KunturPressure"] for ad in ads}

    before = astros_requests()
    (name,) = before
    own = as_bio("condor_status", "-pool", ours, "-any", "-long").stdout
    assert "KunturOffer" in own and "astro" not in own and "private" not in own
    forged = f'MyType = "KunturRequest"\nName = "{name}"\nClassAdLifetime = 60\n'
    forged += 'KunturVo = "astro"\nKunturGroup = "main"\n'
    forged += 'KunturEntry = "stuck"\nKunturPressure = 9\nKunturMaxPilots = 9\nKunturKeepQueued = 0\n'
    query = 'MyType = "Query"\nTargetType = "KunturRequest"\nRequirements = true\n'
    for collector in (theirs, theirs.partition("?")[0]):
        assert as_bio("condor_status", "-pool", collector, "-any").returncode != 0
        as_bio("condor_advertise", "-pool", collector, "UPDATE_AD_GENERIC", "-", ad=forged)
        as_bio("condor_advertise", "-pool", collector, "INVALIDATE_ADS_GENERIC", "-", ad=query)
        assert astros_requests() == before
    # In its own collector it may write what it likes, and all of it counts as its own.
    as_bio("condor_advertise", "-pool", ours, "UPDATE_AD_GENERIC", "-", ad=forged)
    assert name in as_bio("condor_status", "-pool", ours, "-any", "-af", "Name").stdout
    assert "shared works" in bio("entry", "test", "shared")
    assert (slurm.jobs(), astros_requests()) == (queued, before)
    astro("exec", "--", "condor_rm", cluster)
    eventually(lambda: not slurm.jobs())


def test_two_factories_do_not_double_an_entrys_pilots_and_down_recalls_them(
    factory, make_grid, slurm, tmp_path
):
    second = make_grid(FACTORY, env=slurm.env)
    second("up")
    grid = frontend(factory, tmp_path / "both", "chem")
    grid.configure((grid.folder / "kuntur.toml").read_text() + invited(second, "chem", grid.folder, "second"))
    with running(grid):
        assert [entry["name"] for entry in grid.json("plan")["entries"]] == ["private", "shared", "stuck"]
        grid.submit(lines="+Stuck = true", count=3)
        eventually(lambda: grid.pilots("stuck") == (3, 0))
        counts = {each: pilots_of(each, "chem")[0] for each in (factory, second)}
        assert (len(slurm.jobs()), sorted(counts.values())) == (3, [0, 3])
        home = max(counts, key=counts.get)
        text = (home.folder / "kuntur.toml").read_text()
        home.configure(text.replace('partition = "closed"', 'partition = "closed"\ndowntimes = [{}]'))
        home("up")
        try:
            other = min(counts, key=counts.get)
            eventually(lambda: (pilots_of(other, "chem")[0], len(slurm.jobs())) == (3, 3))
        finally:
            home.configure(text)
            home("up")
    assert not slurm.jobs()


def test_a_standby_takes_over_and_hands_back(factory, bio, tmp_path):
    with running(frontend(factory, tmp_path / "standby", "bio", "standby = true")) as standby:
        cluster = standby.submit()
        eventually(lambda: standby.json("status")["standing_by"])
        eventually(lambda: standby.json("plan")["entries"][0]["pressure"])
        assert (standby.states(cluster), standby.ads("condor_status")) == ([1], [])
        os.kill(primary := bio.pid("frontend"), signal.SIGSTOP)
        try:
            eventually(lambda: standby.history(cluster))
        finally:
            os.kill(primary, signal.SIGCONT)
        eventually(lambda: standby.json("status")["standing_by"])


def test_an_entry_is_tested_on_a_host_with_no_frontend(factory):
    assert "private works" in factory("entry", "test", "private")


def test_keys_have_rotated_all_along_and_no_submission_failed(factory):
    assert (factory.state / "factory/seal.key.3").exists()
    assert {entry["failures"]["submission"] for entry in factory.json("status")["entries"]} == {0}


def test_a_frontend_whose_token_is_revoked_is_shut_out_and_told(factory, bio):
    factory("vo", "invite", "bio", "--revoke")
    eventually(lambda: "the factory main: cannot read" in "".join(bio.json("status")["problems"]))
    os.replace(factory.folder / "bio.token", bio.folder / "main.token")
    bio("restart")
    assert bio.json("status")["problems"] == []
