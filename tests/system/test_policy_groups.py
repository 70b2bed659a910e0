"""Accounting groups on a real negotiator, and their admins, who are ordinary accounts."""

import grp
import json
from collections import Counter

import pytest
from support.grid import COMMAND, Grid, eventually
from support.needs import needs_root
from support.policy_pool import WITH_NODE, PolicyPool, account_for

POLICY = """
[policy]
unit = {{ larger = "round" }}
[policy.groups.biology]
cores = 2
surplus = false
members = ["{analyst}"]
[policy.groups.physics]
admins = ["{manager}"]
[policy.groups.physics.theory]
share = "25%"
unix_groups = ["{unix_group}"]
[policy.groups.physics.detector]
members = ["{analyst}"]
"""


def policy_text():
    analyst, manager = account_for("analyst"), account_for("manager")
    return POLICY.format(
        analyst=analyst.name, manager=manager.name, unix_group=grp.getgrgid(analyst.gid).gr_name
    )


@pytest.fixture(scope="module")
def pool(module_folder):
    pool = PolicyPool(module_folder / "groups", WITH_NODE + "NUM_CPUS = 6\n")
    pool.apply(policy_text())
    with pool:
        eventually((pool.folder / "lock/policy.ready").exists)
        yield pool


def command_of(pool, role):
    """With no kuntur.toml. The capability is only for Python, which may lie in root's home."""
    command = [*account_for(role).prefix(as_service=True), COMMAND]
    return Grid(pool.queue(role).folder, command=command, env=pool.tools.variables())


def test_a_larger_request_is_rounded_up_if_the_admin_prefers(pool):
    user = pool.queue()
    told = user.offer("hold = true\nrequest_memory = 5GB", "queue 3")
    assert told.stderr.count("so request_cpus was raised to 3") == 1
    lines = "hold = true\nmax_materialize = 9\nrequest_disk = $(size)GB"
    cluster = user.submit(lines, "queue size in (70 1 21)")
    assert eventually(lambda: user.values(cluster, "RequestCpus") == [4, 1, 2])


def test_the_negotiator_honours_quotas_and_a_change_of_share(pool):
    user = pool.queue()

    def division():
        """Of the 6 cores, when every group wants them all."""
        groups = "queue 9 group in (biology physics.theory physics.detector)"
        cluster = user.submit("accounting_group = $(group)", groups)
        running = ("condor_q", "-constraint", "JobStatus == 2", "-af", "AcctGroup")
        counts = eventually(lambda: (now := Counter(user(*running).split())).total() == 6 and now)
        user("condor_rm", cluster)
        eventually(lambda: user("condor_status", "-af", "Cpus").split() == ["6"])
        return counts

    assert division() == {"biology": 2, "physics.theory": 1, "physics.detector": 3}
    command_of(pool, "manager")("group", "share", "physics.theory", "80%")
    after = division()  # quotas of 3.2 and 0.8 leave a core over, which must not idle
    assert (after["biology"], after["physics.theory"] >= 3) == (2, True)


def test_an_admin_manages_their_own_groups_and_nothing_else(pool):
    needs_root("to have several users")
    manager, stranger, name = (
        command_of(pool, "manager"),
        pool.queue("stranger"),
        account_for("stranger").name,
    )
    assert "is in no accounting group" in stranger.refusal("hold = true")
    manager("group", "add", "physics.theory", name)
    assert stranger.values(stranger.submit("hold = true"), "AcctGroup") == ["physics.theory"]
    assert "not an admin of biology" in manager("group", "add", "biology", name, status=1)
    assert "a group above physics" in manager("group", "share", "physics", "90%", status=1)

    # The kernel names the caller, whatever the request says.
    request = json.dumps(
        {"ask": "change", "user": "root", "edit": {"action": "add", "group": "physics", "users": [name]}}
    )
    script = "import socket, sys; s = socket.socket(socket.AF_UNIX); s.connect(sys.argv[1]); "
    script += "s.sendall(input().encode() + b'\\n'); print(s.recv(999).decode())"
    socket = stranger("condor_config_val", "KUNTUR_GROUP_SOCKET").strip()
    assert (
        f"{name} is not an admin"
        in stranger.run("/usr/bin/python3", "-c", script, socket, stdin=request).stdout
    )

    manager("group", "remove", "physics.theory", account_for("analyst").name)
    assert "one of: biology,physics.detector" in pool.queue().refusal("accounting_group = physics.theory")
    trail = [
        (each["by"].split("-")[-1], each["action"], each["group"], bool(each["refused"]))
        for each in manager.json("group", "audit")
    ]
    assert trail[-5:] == [
        ("manager", "add", "physics.theory", False),
        ("manager", "add", "biology", True),
        ("manager", "share", "physics", True),
        ("stranger", "add", "physics", True),
        ("manager", "remove", "physics.theory", False),
    ]

    pool.apply(f'{policy_text()}[policy.groups.chemistry]\nmembers = ["*"]\n', "--reconfig")
    eventually(lambda: stranger.offer("hold = true\naccounting_group = chemistry").status == 0)
    assert stranger.values(stranger.submit("hold = true"), "AcctGroup") == ["physics.theory"]
