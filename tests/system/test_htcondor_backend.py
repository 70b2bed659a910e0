"""The HTCondor back end on a real pool."""

import os
import secrets

import pytest
from support.batch_pool import BatchPool
from support.grid import eventually, local_pool

from kuntur.batch.backend import Batch, BusyError, Cancel, Place, State
from kuntur.batch.htcondor import HTCondor, HTCondorOptions
from kuntur.condor.adfiles import parse_ads
from kuntur.condor.ads import Expr
from kuntur.core.accounts import Account
from kuntur.core.commands import CommandError
from kuntur.core.messages import Size

SMALL = Size(1, 0, 0)
NOWHERE = {"Requirements": False}


@pytest.fixture(scope="module")
def pool(module_folder):
    with BatchPool(module_folder / "pool") as pool:
        yield pool


class Site:
    """The back end, and a folder of its account's."""

    def __init__(self, pool, folder, /, **options):
        self.pool, self.home = pool, folder / "home $(x), y"
        self.home.mkdir()
        self.place = Place(secrets.token_hex(4), self.home / "own", pool.user)
        self.backend = HTCondor(HTCondorOptions(**pool.options, **options), self.place)

    def give(self):
        for path in (self.home, *self.home.rglob("*")):
            os.chown(path, self.pool.user.uid, self.pool.user.gid, follow_symlinks=False)

    def submit(self, tag, script, size=SMALL, walltime=60, files=(), **more):
        """As a gateway does, in a process of the account's."""
        folder = self.home / tag
        for name in (".", *files):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).mkdir(exist_ok=True) if name == "." else (folder / name).write_text(name)
        self.give()
        batch = Batch(tag, 1, script, size, walltime, folder=folder, log=self.home / f"{tag}.log", **more)
        as_account(self.pool.user, lambda: self.backend.submit(batch))
        return folder

    def job(self, name, state):
        return eventually(
            lambda: next((j for j in self.backend.poll() if (j.id, j.state) == (name, state)), None)
        )


def as_account(account, work):
    reading, writing = os.pipe()
    if (child := os.fork()) == 0:
        try:
            if os.getuid() != account.uid:
                os.setgroups([])
                os.setgid(account.gid)
                os.setuid(account.uid)
            work()
        except BaseException as error:
            os.write(writing, str(error).encode() or b"?")
        finally:
            os._exit(0)
    os.close(writing)
    with open(reading) as pipe:
        complaint = pipe.read()
    os.waitpid(child, 0)
    if complaint:
        raise CommandError(complaint)


def test_pilots_are_numbered_found_again_and_forgotten_and_keep_their_secret(pool, open_folder):
    site = Site(pool, open_folder, schedd="batch@", pool=f"127.0.0.1:{pool.port}")
    site.backend.submit(
        Batch("pilots", 3, "# hush-hush\nexit $((KUNTUR_INDEX + 40))\n", Size(1, 100, 10), 60)
    )
    assert "hush-hush" not in pool("condor_q", "-allusers", "-long")
    holders = [path for path in (pool.folder / "spool").rglob("job.sh") if "hush-hush" in path.read_text()]
    assert len(holders) == 3
    assert all(path.parent.stat().st_mode & 0o077 == 0 for path in holders)
    jobs = [site.job(f"pilots.{index}", State.ENDED) for index in range(3)]
    assert [job.exit_status for job in jobs] == [40, 41, 42]

    anew = HTCondor(site.backend.options, site.place)
    assert sorted(anew.poll(), key=lambda job: job.id) == jobs
    assert HTCondor(site.backend.options, Place("other", open_folder, pool.user)).poll() == []
    watcher = HTCondor(site.backend.options, Place(site.place.instance, open_folder, Account.current()))
    assert {name: len(found) for name, found in watcher.poll_accounts().items()} == {pool.user.name: 3}
    assert anew.hosts() == ["127.0.0.1"]
    anew.forget([job.handle for job in jobs])
    eventually(lambda: not any(path.exists() for path in holders))
    assert anew.poll() == []


def test_a_folder_travels_both_ways_even_if_the_job_fails_or_overruns(pool, open_folder):
    site = Site(pool, open_folder, machine_attributes=["RalScaling", "Absent"])
    script = "mkdir -p new/deep; cat 'in/a, b' >new/deep/out; pwd >where; id -un >who; ln -s /etc link; mkfifo pipe"
    failed = site.submit("failed", f"{script}\necho said; echo moaned >&2; exit 3\n", files=["in/a, b"])
    late = site.submit("late", "echo partial >out; exec sleep 60\n", walltime=2)
    job = site.job("failed.0", State.ENDED)
    assert job.exit_status == 3
    assert (failed / "new/deep/out").read_text() == "in/a, b"
    assert (failed / "where").read_text().startswith(str(pool.folder / "execute"))
    assert (failed / "who").read_text().strip() == pool.user.name
    assert (site.home / "failed.log").read_text() == "said\nmoaned\n"
    assert 'MATCH_EXP_MachineRalScaling = "1.25' in site.backend.details([job.handle])[job.handle]
    overrun = site.job("late.0", State.ENDED)
    assert (overrun.exit_status, overrun.note) == (None, "timeout")
    assert (late / "out").read_text() == "partial\n"
    site.backend.forget([job.handle, overrun.handle])
    assert list(site.place.folder.iterdir()) == []


def test_requests_reach_the_node_and_text_stays_text(pool, open_folder):
    options = {
        "requirements": "TARGET.RalScaling > 1",
        "submit_lines": ['+Site = "here"'],
        "schedd": "batch@",
    }
    site = Site(pool, open_folder, shared_filesystem=True, **options)
    texts = [
        "$(Process) $ENV(HOME) $$(Name) $$([1+1]) $$$(x)",
        'a"b\\',
        "x\nqueue 5",
        "$(DOLLAR)$(DOLLAR)(Name)",
    ]
    attributes = {f"Text{index}": text for index, text in enumerate(texts)}
    script = 'cp "$_CONDOR_MACHINE_AD" slot; cp "$_CONDOR_JOB_AD" ad\n'
    wide = site.submit(
        "wide", script, Size(3, 512, 10, 1), attributes=attributes, project="astro", priority=70
    )
    whole = site.submit("whole", script, Size(1, 0, 0, 1), whole_node=True)
    cloud = {"Requirements": Expr("TARGET.XBatch =?= true"), "WantExternalCloud": True}
    cloud = site.submit("cloud", script, attributes=cloud)
    for name in ("wide", "whole", "cloud"):
        assert site.job(f"{name}.0", State.ENDED).exit_status == 0
    slots = [parse_ads((folder / "slot").read_text())[0] for folder in (wide, whole, cloud)]
    assert [(slot["Cpus"], slot.get("GPUs", 0), slot["XBatch"]) for slot in slots] == [
        (3, 1, False),
        (8, 2, False),
        (1, 0, True),
    ]
    assert slots[0]["Memory"] == 512
    ad = parse_ads((wide / "ad").read_text())[0]
    assert (ad["AccountingGroup"], ad["JobPrio"], ad["Site"]) == (f"astro.{pool.user.name}", 20, "here")
    assert not [name for name in ad if name.startswith("MATCH_EXP_Text")]
    for name, text in attributes.items():
        assert pool("condor_q", "-allusers", ad["ClusterId"], "-af", name) == text.replace("\n", " ") + "\n"


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        ({"attributes": {"Cmd": "/bin/id"}}, "sets Cmd"),
        ({"attributes": {"a = 1\nqueue": 1}}, "not the name"),
        ({"attributes": {"A": Expr("1\nexecutable = x")}}, "Parse error"),
        ({"size": Size(4, 0, 0), "cpus_per_node": 2}, "several nodes"),
    ],
)
def test_what_cannot_be_submitted_is_refused_by_name(pool, open_folder, more, cause):
    site = Site(pool, open_folder)
    with pytest.raises(CommandError, match=cause):
        site.submit("odd", "true", **more)
    assert site.backend.poll() == []


def test_cancelling_holding_and_eviction(pool, open_folder):
    site = Site(pool, open_folder, shared_filesystem=True, held_timeout=2)
    script = "trap 'echo >term; exit' TERM; echo >>starts; while :; do sleep 0.1; done\n"
    folders = {name: site.submit(name, script) for name in ("gently", "forced", "evicted")}
    for name in ("waiting", "held"):
        site.submit(name, script, attributes=NOWHERE)
    eventually(lambda: all((folder / "starts").exists() for folder in folders.values()))
    handles = {job.id[:-2]: job.handle for job in site.backend.poll()}

    site.backend.cancel([handles["gently"], handles["waiting"]], Cancel.IF_QUEUED)
    site.backend.cancel([handles["gently"], "999999.0"], Cancel.IF_QUEUED)
    assert site.job("waiting.0", State.ENDED).note.startswith("removed")
    site.job("gently.0", State.RUNNING)
    site.backend.cancel([handles["gently"]], Cancel.GENTLY)
    site.backend.cancel([handles["forced"]], Cancel.BY_FORCE)
    pool("condor_vacate_job", handles["evicted"])
    pool("condor_hold", handles["held"], "-reason", "for a look")
    assert site.job("held.0", State.QUEUED).held
    notes = {
        name: site.job(f"{name}.0", State.ENDED).note for name in ("gently", "forced", "evicted", "held")
    }
    assert notes["gently"].startswith("removed")
    assert notes["evicted"] == "evicted from its node"
    assert notes["held"].startswith("held: for a look")
    assert [(folder / "term").exists() for folder in folders.values()] == [True, False, True]
    eventually(lambda: pool("condor_q", "-allusers", handles["evicted"], "-af", "JobStatus") == "3\n")
    assert all((folder / "starts").read_text() == "\n" for folder in folders.values())


def test_a_pool_that_is_down_is_an_error_and_not_an_empty_queue(pool, open_folder):
    site = Site(pool, open_folder, schedd="absent@")
    for call in (site.backend.poll, lambda: site.backend.cancel(["1.0"], Cancel.GENTLY)):
        with pytest.raises(CommandError, match="schedd"):
            call()
    with pytest.raises(BusyError):
        site.backend.submit(Batch("pilots", 1, "true", SMALL, 60))


def test_a_factory_entry_runs_jobs_in_the_pool(pool, make_grid):
    grid = make_grid(local_pool(entry=f'kind = "htcondor"\ndisk = "100MB"\n{pool.toml}'))
    assert "2 of 2 jobs succeeded" in grid("run", "--down", grid.job_file("pwd", count=2))
    assert (grid.folder / "job0.0.out").read_text().startswith(str(pool.folder / "execute"))
    assert sum(pilot["jobs"] for pilot in grid.ended_pilots()) == 2
