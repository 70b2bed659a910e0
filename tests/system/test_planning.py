"""The planner on a real queue, through `plan` and `why`."""

import json
from collections import Counter

import pytest
from support.grid import Grid, eventually, local_pool

from kuntur.app.instance import Instance
from kuntur.app.layout import Layout
from kuntur.frontend import autoclusters, queue
from kuntur.frontend.schedds import Schedd

# No pilot can come, for the entries' downtime is over only in the file that `plan --jobs` reads.
CLOSED = """
[frontend]
match = 'MY.DESIRED_Sites =?= undefined || stringListMember(TARGET.GLIDEIN_Site, MY.DESIRED_Sites)'
[factory.entries.campus]
kind = "local"
cpus = 8
memory = "16GB"
max_pilots = 500
downtimes = [{ end = 2100-01-01, reason = "new roof" }]
"""


@pytest.fixture(scope="module")
def closed(tmp_path_factory):
    grid = Grid(tmp_path_factory.mktemp("closed"), CLOSED)
    grid("up")
    yield grid
    grid.close()


def shapes_of(grid, expected=0):
    instance = Instance.load(Layout(grid.state))
    return queue.all_waiting(Schedd(instance.tools, None), instance.config.frontend, expected)


def emptied(grid):
    grid.attempt("exec", "--", "condor_rm", "-all")
    eventually(lambda: not grid.ads("condor_q", "-limit", "1"))
    return grid


@pytest.mark.parametrize("form", ["-long", "-json"])
def test_plan_reads_real_dumps_with_no_daemon(closed, make_grid, form):
    emptied(closed).submit(lines="request_memory = 8GB", count=800)
    closed.submit(lines="request_memory = 64GB", count=2)
    closed.submit(lines="request_memory = 8GB\nhold = true", count=50)
    offline = make_grid(CLOSED.replace("2100", "2000"))
    (offline.folder / "jobs").write_text(closed("exec", "--", "condor_q", form))
    plan = offline.json("plan", "--jobs", "jobs")
    assert [(entry["name"], entry["wanted"], entry["pressure"]) for entry in plan["entries"]] == [
        ("campus", 400, 200)
    ]
    assert [(each["jobs"], each["reason"]) for each in plan["unmatched"]] == [
        (2, "needs 64 GB; the largest entry, campus, offers 16 GB")
    ]
    assert "campus  400     200" in offline("plan", "--jobs", "jobs")
    assert not offline.state.exists()


def test_every_zero_has_its_reason(closed):
    cluster = emptied(closed).submit()
    deferred = closed.submit(lines="deferral_time = 4000000000")
    (entry,) = closed.json("plan")["entries"]
    assert (entry["wanted"], entry["pressure"]) == (0, 0)
    assert "new roof, until 2100-01-01" in entry["reason"]
    assert "new roof" in closed("why", cluster)
    assert "deferred until" in closed("why", f"{deferred}.0")
    closed("exec", "--", "condor_rm", cluster)
    eventually(lambda: closed.json("why", cluster)["state"] == "removed")
    assert "there is no job 999" in closed("why", "999", status=2)
    assert "not a job" in closed("why", "1 || true", status=2)


def test_jobs_not_yet_materialised_count_as_far_as_they_could_run(closed):
    emptied(closed).submit(lines="max_idle = 2\nrequest_memory = 100", count=1000)
    closed.submit(lines="max_materialize = 30\nmax_idle = 2\nrequest_memory = 200", count=1000)
    eventually(
        lambda: (
            len(
                closed.ads(
                    "condor_q",
                )
            )
            == 4
        )
    )
    assert {shape.ad["RequestMemory"]: shape.jobs for shape in shapes_of(closed)} == {100: 1000, 200: 30}


def test_a_broken_job_affects_only_itself(closed):
    emptied(closed).submit(lines="+A = B\n+B = A\nrequirements = A > 1")
    closed.submit(lines=f"requirements = {'(' * 100}true{')' * 100}")
    closed.submit(lines='request_cpus = 1\n+RequestMemory = "lots"')
    good = closed.submit(count=5)
    assert [each["jobs"] for each in closed.json("plan")["unmatched"]] == [1, 1, 1]
    assert closed.json("why", good)["entries"][0]["can_run"] is True


def test_autoclusters_give_the_same_demand_as_grouping_on_request(make_grid, gate, monkeypatch):
    rule = "match = 'MY.Colour =!= \"red\"'"
    grid = make_grid(
        local_pool(rule, "cpus = 2\nmax_pilots = 1", rest="[condor.settings]\nMAX_JOBS_RUNNING = 1")
    )
    grid("up")
    grid.submit(
        gate.wait, 'Size = 100 + $(Process) % 3\nrequest_memory = $INT(Size)\n+Colour = "blue"', count=30
    )
    grid.submit(lines='+Colour = "red"', count=7)
    grid.submit(lines="max_idle = 2", count=50)
    eventually(lambda: gate.arrivals)
    eventually(lambda: "MAX_JOBS_RUNNING" in grid("why", "1.29") and "no jobs" in grid("plan"))
    grid("exec", "--", "condor_hold", "1.20", "1.21")
    grid("exec", "--", "condor_off", "-daemon", "negotiator")
    eventually(lambda: grid.pid("negotiator") is None)
    grid.submit(lines='+Colour = "green"', count=4)

    def demand(expected):
        return Counter(
            {json.dumps(shape.ad, sort_keys=True): shape.jobs for shape in shapes_of(grid, expected)}
        )

    monkeypatch.setattr(autoclusters, "LONG_QUEUE", 10)
    schedd = Schedd(Instance.load(Layout(grid.state)).tools, None)
    assert sum(row["JobCount"] for row in autoclusters.plain_jobs(schedd, ["Colour"], None)[0]) > 30
    assert autoclusters.plain_jobs(schedd, ["Flavour"], None) is None
    assert demand(None) == demand(0)
    assert demand(None).total() == 27 + 7 + 50 + 4


def test_one_scout_learns_what_only_a_pilot_can_tell(make_grid):
    grid = make_grid(local_pool(entry="max_pilots = 5", idle="60s"))
    output = grid("run", grid.job_file(lines='requirements = OpSysName == "Plan9"', count=20), status=1)
    assert "OpSysName" in output
    assert grid.pilots() == (0, 1)
    slots = grid("exec", "--", "condor_status", "-long")
    grid("down")
    grid("up")
    assert grid.json("why", "1.0")["hopeless"]
    assert grid.pilots() == (0, 0)
    grid.submit(lines="hold = true", count=3)
    (grid.folder / "slots").write_text(slots)
    (grid.folder / "jobs").write_text(
        grid("exec", "--", "condor_q", "2", "-long").replace("JobStatus = 5", "JobStatus = 1")
    )
    assert grid.json("plan", "--jobs", "jobs")["entries"][0]["wanted"] == 3
    assert grid.json("plan", "--jobs", "jobs", "--slots", "slots")["entries"][0]["wanted"] == 2


def test_groups_have_their_own_pilots_within_their_limits(make_grid, gate):
    groups = """max_pilots = 3
[frontend.groups.urgent]
query = "Urgent"
min_pilots = 1
max_pilots = 1
[frontend.groups.rest]
"""
    grid = make_grid(local_pool(groups, "max_pilots = 10", idle="2s"))
    grid("up")
    (warm,) = eventually(lambda: grid.ads("condor_status"))
    ordinary, urgent = grid.submit(gate.wait, count=6), grid.submit(gate.wait, "+Urgent = true", count=3)
    eventually(lambda: gate.arrivals == 3)
    assert (grid.states(ordinary).count(2), grid.states(urgent).count(2), grid.pilots()) == (2, 1, (0, 3))
    assert "limited to" in grid("why", f"{urgent}.2")
    gate.open()
    eventually(lambda: len(grid.ended_pilots()) == 2)
    assert grid.pilots() == (0, 1)
    assert [warm["KunturPilot"] in job["LastRemoteHost"] for job in grid.history(urgent)] == [True] * 3
    assert [warm["KunturPilot"] in job["LastRemoteHost"] for job in grid.history(ordinary)] == [False] * 6
