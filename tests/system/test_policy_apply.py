"""`kuntur policy diff` and `apply`, on the files of a pool whose daemons need not run."""

import subprocess

import pytest
from support.policy_pool import QUEUE_ONLY, PolicyPool

from kuntur.app import existing_pool_changes as changes
from kuntur.app.config import Config
from kuntur.app.existing_pool import existing_host
from kuntur.app.existing_pool_reload import needing_restart
from kuntur.core.errors import BadInputError, KunturError

GROUPS = '[policy.groups.physics]\nmembers = ["*"]\n'


@pytest.fixture
def pool(module_folder, request, monkeypatch):
    pool = PolicyPool(module_folder / str(abs(hash(request.node.name))), QUEUE_ONLY)
    for name, value in pool.tools.variables().items():
        monkeypatch.setenv(name, value)
    return pool


def files(pool):
    paths = (*pool.config_d.iterdir(), *pool.folder.glob("kuntur/*"))
    return {path.name: path.read_text() for path in paths if path.is_file()}


def answering(kuntur, answer):
    argv = [*kuntur.command, "policy", "apply"]
    return subprocess.run(
        argv, cwd=kuntur.folder, env=kuntur.env, input=answer, capture_output=True, text=True
    )


def plan(**tables):
    config = Config.model_validate(tables)
    return changes.plan(config, existing_host(config))


def test_nothing_is_written_unseen_or_unasked_and_what_is_gone_goes(pool):
    kuntur = pool.kuntur
    kuntur.configure(GROUPS)
    assert "+  SET MaxRuntime 1200" in kuntur("policy", "diff", "--exit-code", status=1)
    assert "nothing was written" in answering(kuntur, "n\n").stderr
    assert not files(pool)
    agreed = answering(kuntur, "y\n")
    assert "+* /./ physics" in agreed.stdout
    assert "take effect after: condor_reconfig" in agreed.stderr
    assert "KunturMember" in pool("condor_config_val", "JOB_TRANSFORM_NAMES")
    assert kuntur.json("policy", "diff") == {"changes": [], "needs": None}
    (store := pool.folder / "kuntur/groups/changes.jsonl").write_text("kept")
    (pool.config_d / "site.conf").write_text("SITE = 1\n")
    assert "-  SET MaxRuntime 1200" in pool.apply("")
    assert (files(pool), store.read_text()) == ({"site.conf": "SITE = 1\n"}, "kept")


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("LOCAL_CONFIG_DIR_EXCLUDE_REGEXP = ^zz", "HTCondor does not read"),
        ("LOCAL_CONFIG_FILE = {folder}/late", "no groups here"),
    ],
    ids=["skipped", "fatal"],
)
def test_what_htcondor_cannot_read_is_rolled_back(pool, setting, cause):
    changes.apply(plan(policy={}))
    before = files(pool)
    (pool.folder / "late").write_text("if defined KUNTUR_GROUP_SOCKET\nerror : no groups here\nendif\n")
    with pool.config.open("a") as config:
        config.write(setting.format(folder=pool.folder) + "\n")
    with pytest.raises(KunturError, match=f"as they were.*{cause}"):
        changes.apply(plan(policy={"groups": {"physics": {}}}))
    assert files(pool) == before
    assert not (pool.folder / "kuntur").exists()


def test_a_later_file_that_undoes_the_policy_is_named(pool):
    (pool.config_d / "zzz").write_text(
        "IMMUTABLE_JOB_ATTRS = Mine\nJOB_TRANSFORM_NAMES = $(JOB_TRANSFORM_NAMES) Mine\n"
    )
    changes.apply(planned := plan(policy={}))
    assert changes.overridden(planned) == [
        f"{pool.config_d}/zzz is read later, and replaces the policy's IMMUTABLE_JOB_ATTRS"
    ]


def test_the_admins_default_request_stays(pool):
    (pool.config_d / "site").write_text("JOB_DEFAULT_REQUESTMEMORY = 1GB\n")
    changes.apply(plan(policy={}))
    assert pool("condor_config_val", "JOB_DEFAULT_REQUESTMEMORY") == "1GB\n"


@pytest.mark.parametrize(
    ("site", "group", "fills"),
    [
        ("", {}, 1),
        ("", {"surplus": False}, 0),
        ("NEGOTIATOR_INTERVAL = 2 * 5", {}, 0),
        ("CLAIM_PARTITIONABLE_LEFTOVERS = false", {}, 0),
    ],
)
def test_a_schedd_fills_a_node_itself_where_cycles_are_slow(pool, site, group, fills):
    (pool.config_d / "site").write_text(
        f"{site}\nASKED = ($(CLAIM_PARTITIONABLE_LEFTOVERS)) ? 1 : 0\nFILLS = $INT(ASKED)\n"
    )
    changes.apply(plan(policy={"groups": {"physics": group}}))
    assert int(pool("condor_config_val", "-subsystem", "SCHEDD", "FILLS")) == fills


def test_a_nodes_new_size_needs_a_restart_and_it_gets_no_rules(pool):
    (pool.config_d / "site").write_text("DAEMON_LIST = master, startd\n")
    planned = plan(policy={}, worker={"cpus": 3})
    assert "NUM_CPUS" in needing_restart(planned)
    assert not needing_restart(plan(policy={}))
    assert [path.name for path in planned.config_files] == ["zz-kuntur-1-worker.conf"]


def test_a_pool_without_a_config_folder_is_refused(pool):
    pool.config_d.rmdir()
    with pytest.raises(BadInputError, match="no LOCAL_CONFIG_DIR"):
        plan(policy={})
