"""The [policy] section, and the groups' service with no HTCondor behind it."""

import json
import os
import socket
import tomllib
from types import SimpleNamespace

import pytest

from kuntur.app.config import load_config
from kuntur.core.errors import BadInputError, KunturError
from kuntur.policy.rules import office as office_module
from kuntur.policy.rules.config import PolicyConfig
from kuntur.policy.rules.fragment import check, fragment
from kuntur.policy.rules.line import Line, ask
from kuntur.policy.rules.long_jobs import limits
from kuntur.policy.rules.maps import update_map
from kuntur.policy.rules.office import Office
from kuntur.policy.rules.roster import Edit, NotAllowedError

TREE = """
[groups.general]
members = ["*"]
[groups.physics]
share = "60%"
admins = ["manager"]
members = ["analyst"]
[groups.physics.theory]
share = 0.25
admins = ["deputy"]
[groups."physics.detector"]
unix_groups = ["builders"]
[groups.physics.fixed]
cores = 4
[groups.physics2]
members = ["stranger"]
"""
UIDS = {"root": 0, "manager": 70001, "deputy": 70002, "analyst": 70003, "stranger": 70004}


def policy(text=""):
    return PolicyConfig.model_validate(tomllib.loads(text))


@pytest.fixture
def office(tmp_path, monkeypatch):
    monkeypatch.setattr(office_module, "name_of", {uid: name for name, uid in UIDS.items()}.get)
    monkeypatch.setattr(office_module, "account_exists", UIDS.__contains__)
    return Office(policy(TREE), tmp_path)


def do(office, caller, action, group, *users, share=None):
    office.change(UIDS[caller], Edit(action=action, group=group, users=users, share=share))


def reopened(folder, text=TREE):
    office = Office(policy(text), folder)
    office.catch_up()
    return office.roster


@pytest.mark.parametrize(
    "text", ["", TREE, "flavours = false\nunit = false", 'slot_shares = {workday = "0.001%"}']
)
def test_it_survives_being_stored(text):
    assert PolicyConfig.model_validate_json(policy(text).model_dump_json()) == policy(text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('default_flavour = "expresso"', 'did you mean "espresso"'),
        ('flavours = false\nslot_shares = {tomorrow = "5%"}', 'unknown flavour "tomorrow"'),
        ('flavours = {a = "1h", A = "2h"}', '"A" is there twice'),
        ('flavours = {"a b" = "1h"}', "not a valid name"),
        ('max_runtime = "1h"', "shorter than the longest"),
        ("groups.a.share = 50", 'write it like "25%"'),
        ("groups.a = {share = 0.5, cores = 2}", "not both"),
        ('groups.a.b.share = "70%"\ngroups.a.c.share = "40%"', "within a add up to 110%"),
        ('groups."a.b".share = 1', "the parent of a.b"),
        ('groups.a.b = {}\ngroups."A.B" = {}', "twice"),
        ('groups.a.members = ["x y\\n* z"]', "not the name of an account"),
        ('groups.a.member = ["x"]', 'did you mean "members"'),
        ('groups."$(x)" = {}', "not a valid name"),
        ("groups" + ".a" * 200 + " = {}", "60 characters"),
        ('groups.a = {}\ndefault_groups.analyst = "b"', 'unknown group "b"'),
        ('unit.larger = "up"', "'refuse' or 'round'"),
    ],
)
def test_a_mistake_is_named(tmp_path, text, message):
    (tmp_path / "kuntur.toml").write_text(f"[policy]\n{text}\n")
    with pytest.raises(BadInputError) as caught:
        load_config(tmp_path / "kuntur.toml")
    assert message in str(caught.value)


def test_each_rule_can_be_turned_off():
    def knobs(text, *daemons):
        return fragment(policy(text), SimpleNamespace(daemons=daemons)).knobs

    assert "MaxRuntime" in knobs("unit = false", "SCHEDD")
    assert "Request" not in knobs("unit = false", "SCHEDD")
    assert "MaxRuntime" not in knobs("flavours = false", "SCHEDD")
    assert knobs("unit = false\nflavours = false", "SCHEDD", "NEGOTIATOR") == knobs(TREE, "STARTD") == ""


def test_a_missing_unix_group_is_warned_of():
    assert check(policy(TREE)) == ["policy.groups.physics.detector: this host has no Unix group builders"]


def test_a_limit_is_rounded_down_but_lets_one_job_run():
    config = policy('slot_shares = {workday = "29%", tomorrow = "0.1%", nextweek = 0}')
    assert [*limits(config, 100).values()] == [29, 1, 0]


def test_groups_without_a_share_divide_the_rest(office):
    assert office.roster.shares() == {
        "general": 0.2,
        "physics": 0.6,
        "physics2": 0.2,
        "physics.theory": 0.25,
        "physics.detector": 0.75,
    }


@pytest.mark.parametrize(
    ("caller", "action", "group", "allowed"),
    [
        ("manager", "add", "physics", True),
        ("manager", "add", "PHYSICS.theory", True),
        ("manager", "share", "physics.theory", True),
        ("manager", "reset", "physics.theory", True),
        ("manager", "share", "physics", False),
        ("manager", "reset", "physics", False),
        ("manager", "add", "physics2", False),
        ("manager", "default", "general", False),
        ("deputy", "add", "physics.theory", True),
        ("deputy", "share", "physics.theory", False),
        ("deputy", "add", "physics", False),
        ("deputy", "add", "physics.detector", False),
        ("analyst", "remove", "physics", False),
        ("stranger", "default", "general", True),
        ("root", "share", "physics", True),
    ],
)
def test_who_may_do_what(office, tmp_path, caller, action, group, allowed):
    if allowed:
        do(office, caller, action, group, "stranger", share="10%")
    else:
        with pytest.raises(NotAllowedError):
            do(office, caller, action, group, "stranger", share="10%")
    assert [(each["by"], not each["refused"]) for each in office.trail(0, None, 9)] == [(caller, allowed)]
    assert (tmp_path / "changes.jsonl").exists() == allowed


@pytest.mark.parametrize(
    ("words", "share", "message"),
    [
        (("share", "physics.detector"), "76%", "leave it 75%"),
        (("share", "physics.fixed"), "1%", "fixed quota"),
        (("add", "physics", "nobody_here"), None, "no account named nobody_here"),
        (("remove", "physics", "stranger"), None, "no member named stranger"),
        (("default", "physics"), None, "manager is not in physics"),
        (("add", "physic", "stranger"), None, 'did you mean "physics"'),
    ],
)
def test_a_change_that_makes_no_sense_is_refused(office, words, share, message):
    with pytest.raises(BadInputError, match=message):
        do(office, "manager", *words, share=share)


def test_an_admin_cannot_take_over_anothers_default_or_see_their_trail(office):
    office.roster.unix_members = {"builders": ["analyst"]}
    do(office, "manager", "add", "physics", "stranger", "deputy")
    do(office, "root", "remove", "general", "analyst", "manager")
    do(office, "analyst", "default", "physics.detector")
    assert office.roster.member_map() == {
        "analyst": "physics.detector,physics",
        "stranger": "physics2,physics,general",
        "deputy": "physics,general",
        "manager": "-",
        "/./": "general",
    }
    assert [each["by"] for each in office.trail(UIDS["manager"], None, 9)] == ["manager", "analyst"]
    assert office.trail(UIDS["stranger"], None, 9) == []


def test_a_user_cannot_keep_the_schedds_reading_their_configuration(office):
    with pytest.raises(BadInputError, match="20 times a day"):
        for _ in range(41):
            do(office, "analyst", "default", "general")


def test_changes_outlive_a_torn_line_and_a_groups_absence(office, tmp_path):
    do(office, "manager", "share", "physics.theory", share="40%")
    with (tmp_path / "changes.jsonl").open("a") as file:
        file.write('{"format": 1, "act')
    do(office, "manager", "add", "physics.theory", "stranger")
    assert reopened(tmp_path, "[groups.other]").by_user() == {}
    assert reopened(tmp_path).shares()["physics.detector"] == 0.6
    assert "physics.theory" in reopened(tmp_path).by_user()["stranger"]
    do(office, "manager", "reset", "physics.theory")
    assert reopened(tmp_path).member_map() == reopened(tmp_path / "empty").member_map()
    assert reopened(tmp_path).shares()["physics.detector"] == 0.75


def test_hosts_that_share_a_folder_see_each_others_changes(office, tmp_path):
    other = Office(policy(f'shared_folder = "{tmp_path}"\n{TREE}'), tmp_path / "other")
    do(office, "manager", "share", "physics.detector", share="70%")
    with pytest.raises(BadInputError, match="leave it 30%"):
        do(other, "manager", "share", "physics.theory", share="50%")


def test_a_store_of_a_later_format_is_refused(tmp_path):
    (tmp_path / "changes.jsonl").write_text('{"format": 2}\n')
    with pytest.raises(KunturError, match="newer Kuntur"):
        reopened(tmp_path)


def test_each_version_of_a_map_has_a_second_of_its_own(tmp_path):
    file, seconds = tmp_path / "map", set()
    for text in "abc":
        assert update_map(file, text)
        seconds.add(int(file.stat().st_mtime))
    assert len(seconds) == 3
    assert not update_map(file, "c")


def test_the_line_names_its_caller_and_has_limits(tmp_path):
    Line(path := tmp_path / "socket", lambda uid, text: [uid, json.loads(text)])
    assert ask(path, a=1) == [os.getuid(), {"a": 1}]
    with pytest.raises(BadInputError, match="1 MB"):
        ask(path, a="x" * 2**21)
    silent = [socket.socket(socket.AF_UNIX) for _ in range(9)]
    for each in silent:
        each.connect(str(path))
    with pytest.raises(KunturError, match="too many requests"):
        ask(path)
    for each in silent:
        each.close()
