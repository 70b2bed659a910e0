"""The rules in an instance's own pool: examples/batch, whose owner is a queue superuser, and a shared one."""

import shutil

import pytest
from support.grid import CHECKOUT, Grid, eventually
from support.needs import needs_root
from support.policy_pool import Queue, account_for

from kuntur.app.instance import Instance
from kuntur.app.layout import Layout
from kuntur.core.accounts import Account


@pytest.fixture(scope="module")
def example(module_folder):
    folder = shutil.copytree(CHECKOUT / "examples/batch", module_folder / "batch example")
    with (folder / "kuntur.toml").open("a") as file:
        file.write('[condor.settings]\n"SHADOW.PERIODIC_EXPR_INTERVAL" = 1\n')
    grid = Grid(folder)
    yield grid
    grid.close()


def tools_of(grid):
    return Instance.load(Layout(grid.state)).tools


def test_the_example_runs(example):
    assert "4 of 4 jobs succeeded" in example("run", "pi.sub")
    assert float((example.folder / "pi.3.out").read_text()) == pytest.approx(3.14, abs=0.02)
    history = ("condor_history", "-constraint", 'JobFlavour == "longlunch"', "-af", "MaxRuntime", "AcctGroup")
    assert eventually(lambda: tools_of(example).run(*history).count("7200 physics.theory") == 4)
    assert "is in general (the default), physics.theory." in example("group", "list")
    refused = example("run", example.job_file(lines="accounting_group = physics.detector"), status=2)
    assert "Set accounting_group to one of: general,physics.theory" in refused


def test_an_overrun_is_explained_though_the_pools_owner_edits_the_job(example):
    run = example.start("run", example.job_file("exec sleep 600", "+MaxRuntime = 3\n+Overruns = true"))
    assert any("Submitted" in line for line in run.stdout)
    owner = Queue(tools_of(example), Account.current(), example.folder / "owner")
    started = "Overruns && JobCurrentStartExecutingDate > 0"
    job = eventually(lambda: owner("condor_q", "-constraint", started, "-af", "ClusterId").strip())
    for attribute in (
        "MaxRuntime",
        "KunturRunStart",
        "AccountingGroup",
        "RequestMemory",
        "ConcurrencyLimits",
    ):
        assert not owner.can_edit(job, attribute, 9999)
    dates = ("JobCurrentStartDate", "JobCurrentStartExecutingDate", "EnteredCurrentStatus", "ShadowBday")
    owner("condor_qedit", job, *(word for name in dates for word in (name, "time()")))
    reason = "it ran for longer than its MaxRuntime of 3 s"
    assert f"was removed: {reason}" in run.communicate(timeout=90)[0]
    assert run.returncode == 1
    assert reason in example("why", job)


def test_the_planner_passes_over_pilots_that_are_too_short(make_grid):
    entries = "".join(
        f'[factory.entries.{name}]\nkind = "local"\nwalltime = "{time}"\nmax_pilots = 0\n'
        for name, time in (("brief", "1h"), ("patient", "12h"))
    )
    grid = make_grid(f"[frontend]\n[policy]\n{entries}")
    grid("up")
    owner = Queue(tools_of(grid), Account.current(), grid.folder / "owner")
    for lines, able in (("", ["brief", "patient"]), ('+JobFlavour = "workday"', ["patient"])):
        answer = grid.json("why", owner.submit(lines))
        assert [entry["name"] for entry in answer["entries"] if entry["can_run"]] == able


def test_a_change_reaches_every_schedd_of_a_shared_pool_and_outlives_a_restart(open_folder, make_grid):
    needs_root("to have several users")
    config = '[pool]\nusers = ["kuntur-test-*"]\nschedds = 2\n[policy.groups.physics]\n'
    grid = make_grid(config, open_folder / "shared")
    grid("up")
    user = Queue(tools_of(grid), account_for("analyst"), open_folder / "analyst")
    schedds = [("queue", "-name", f"schedd{number}@127.0.0.1") for number in (1, 2)]
    assert all("is in no accounting group" in user.refusal("", *schedd) for schedd in schedds)
    assert grid("group", "add", "physics", user.account.name).strip() == "Added to physics."
    assert [user.submit("", *schedd) for schedd in schedds]
    (grid.state / "condor/policy/groups/members.map").unlink()
    grid("restart")
    assert user.values(user.submit(), "AcctGroup") == ["physics"]
