"""The [worker] section: its keys, its settings as HTCondor reads them, and whom it holds for memory."""

import subprocess

import pytest

from kuntur.app.config import load_config
from kuntur.app.worker_roll import collector_in
from kuntur.condor.config import CondorConfig
from kuntur.condor.expr import evaluate
from kuntur.condor.runtime import find_runtime
from kuntur.condor.tools import Tools
from kuntur.core.accounts import Account
from kuntur.core.errors import BadInputError
from kuntur.core.waiting import wait_until
from kuntur.policy.host import Host
from kuntur.policy.worker import cgroups
from kuntur.policy.worker.cloud import opts_in
from kuntur.policy.worker.limits import limits_fragment
from kuntur.policy.worker.warden import MB, to_hold


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [
        ('limits = "firm"', "worker.limits: must be 'hard', 'soft' or 'none'"),
        ('collector = "pool:99999"', "is not a collector's address"),
        ('collector = "a\\nSTART = true"', "is not a collector's address"),
        ("port = 9618", "set collector too"),
        ("benchmark.hs06 = 11", '"hs06"'),
        ("benchmark.hepspec = 0", "greater than 0"),
        ("benchmark.hepspec = nan", "worker.benchmark.hepspec"),
        ("attrs.xbatch = false", "is set from cloud"),
        ('collector = "pool"\ncloud = true\nuid_domain = "site"', "drop uid_domain"),
    ],
)
def test_a_bad_key_is_refused_with_the_cause(tmp_path, keys, complaint):
    (tmp_path / "file").write_text(f"[worker]\n{keys}\n")
    with pytest.raises(BadInputError, match=complaint):
        load_config(tmp_path / "file")


def test_an_invitation_names_its_pool_whatever_its_line_ends():
    assert collector_in("\ufeff# collector: pool:9618?sock=a\r\ntoken\r\n") == "pool:9618?sock=a"
    assert collector_in("token\n") is None


@pytest.fixture
def settings(tmp_path):
    """Of a host with cgroups v2, after the pool's own."""
    tools = Tools(find_runtime(CondorConfig(), lambda *_: None), tmp_path / "config")
    host = Host(tmp_path, tools, tmp_path, tmp_path, frozenset({"STARTD"}), Account.current(), has_root=True)

    def read(limits, *names, before=""):
        tools.config_file.write_text(before + limits_fragment(limits, host, 2).knobs)
        return tools.run("condor_config_val", *names).splitlines()

    return read


def test_under_version_2_the_starter_is_told_the_limits_in_the_terms_that_it_reads(settings):
    """It knows `hard` and `custom`; any other policy, `soft` too, is no limit. It reads LOW without _EXPR."""
    names = (
        "BASE_CGROUP",
        "CGROUP_MEMORY_LIMIT_POLICY",
        "DISABLE_SWAP_FOR_JOB",
        "CGROUP_IGNORE_CACHE_MEMORY",
    )
    assert settings("hard", *names, before="BASE_CGROUP =\n") == ["htcondor", "hard", "true", "true"]
    assert settings("soft", *names, before="BASE_CGROUP = site\n") == ["site", "custom", "false", "true"]
    limits = settings("soft", "CGROUP_LOW_MEMORY_LIMIT", "CGROUP_HARD_MEMORY_LIMIT_EXPR")
    assert [evaluate(each, {"Memory": 2000, "TotalMemory": 64000}) for each in limits] == [2000, 64000]


def test_the_pools_own_policy_stands_until_a_job_is_over(settings):
    names = ("PREEMPT", "WANT_HOLD", "WANT_HOLD_REASON", "MAXJOBRETIREMENTTIME", "WANT_VACATE")
    own = 'PREEMPT = Late\nWANT_HOLD_REASON = "late"\nMAXJOBRETIREMENTTIME = 3600\n'
    texts = settings("hard", *names, before=own)
    assert [evaluate(text, {"Late": True}) for text in texts] == [True, False, "late", 3600, True]
    over = {"Late": False, "KunturOverMemory": "why"}
    assert [evaluate(text, over) for text in texts] == [True, True, "why", 0, False]


@pytest.mark.parametrize("leaf", ["job", "job.slice/job.scope"])
def test_under_version_2_cores_are_capped_and_the_page_cache_is_not_counted(tmp_path, monkeypatch, leaf):
    """On files like the kernel's, laid out as by HTCondor 23.9 and by 25."""
    (tmp_path / leaf).mkdir(parents=True)
    folder = tmp_path / leaf.partition("/")[0]
    (folder / "memory.stat").write_text("anon 700\nfile 90000\nshmem 40\nanon_thp 512\ninactive_anon 5\n")
    monkeypatch.setattr(cgroups, "children", lambda _: [2])
    monkeypatch.setattr(cgroups, "cgroup_of", {1: tmp_path / "daemons", 2: tmp_path / leaf}.get)
    job = cgroups.JobInV2(1, cpus=8, memory=500, node_memory=1000, is_hard=True)
    job.confine()
    assert ((folder / "cpu.max").read_text(), job.used()) == ("800000 100000", 740)


def test_without_cgroups_memory_that_forked_processes_share_counts_once():
    forks = (
        "import os, sys; held = b'x' * (60 << 20); os.fork(); os.fork(); print(flush=True); sys.stdin.read()"
    )
    argv = ["sh", "-c", '/usr/bin/python3 -c "$0"; true', forks]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as starter:
        assert [starter.stdout.readline() for _ in range(4)]
        job = cgroups.Job(starter.pid, cpus=1, memory=100 * MB, node_memory=1000 * MB, is_hard=True)
        assert 60 * MB < job.used() < 80 * MB
    assert wait_until(lambda: not job.used(), 5)


def test_under_soft_limits_only_those_furthest_over_suffer_and_only_as_many_as_need_be():
    used, asked = {1: 900, 2: 300, 3: 150, 4: 50}, {1: 1000, 2: 100, 3: 100, 4: 100}
    assert [to_hold(used, asked, spare) for spare in (0, -1, -300, -301, -9999)] == [
        [],
        [2],
        [2],
        [2, 3],
        [2, 3],
    ]


@pytest.mark.parametrize(
    ("job", "goes"),
    [
        ({}, False),
        ({"WantExternalCloud": "true"}, False),
        ({"WantExternalCloud": True}, True),
        ({"WantExternalCloud": True, "SendCredential": True}, False),
        ({"WantExternalCloud": True, "SendCredential": 1}, False),
        ({"WantExternalCloud": True, "SendCredential": True, "WantCredentialInCloud": True}, True),
        ({"WantCredentialInCloud": True}, False),
    ],
)
def test_a_job_goes_to_a_cloud_node_only_if_it_asks(job, goes):
    assert evaluate(opts_in("MY"), job) is goes
