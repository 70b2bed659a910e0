from dataclasses import replace
from itertools import pairwise

import pytest
from planner_kit import HOUR, entry, jobs

from kuntur.frontend.config import FrontendConfig
from kuntur.frontend.planner import plan
from kuntur.simulate import policy
from kuntur.simulate.engine import simulate
from kuntur.simulate.scenario import Job, Outage, Scenario, Site
from kuntur.simulate.workloads import WORKLOADS, generate


def site(name="campus", capacity=100, startup=60, offer=None, **behaviour):
    return Site(offer or entry(name), capacity, startup=startup, **behaviour)


def run(sites, work, ads=None, **config):
    config = FrontendConfig(**{"idle_timeout": 600} | config)
    return simulate(Scenario("test", ads or [jobs(1).ad], work, sites, config))


def test_every_core_second_of_one_pilot_is_booked():
    summary = run([site()], [Job(0, 0, HOUR), Job(0, 0, 2 * HOUR)]).summary
    assert summary.wait_seconds["max"] == 60
    assert summary.pilots["submitted"] == 1
    assert summary.core_hours["used"] == 3
    expected = {"startup": 8 / 60, "idle": 8 / 6, "leftover": 6 + 7, "draining": 0}
    assert summary.unused_core_hours == pytest.approx(expected)


def test_a_retired_pilot_drains_and_leaves_at_once():
    summary = run([site(offer=replace(entry(), accepts_for=HOUR + 60))], [Job(0, 0, 3 * HOUR)]).summary
    expected = {"startup": 8 / 60, "idle": 0, "leftover": 7, "draining": 14}
    assert summary.unused_core_hours == pytest.approx(expected)


def test_the_books_agree_with_the_cores_held_over_time():
    outcome = simulate(generate("trickle", 5))
    held = sum(a.running_cores * (b.time - a.time) for a, b in pairwise(outcome.samples)) / HOUR
    assert sum(outcome.summary.core_hours.values()) == pytest.approx(held, rel=0.01)
    assert outcome.summary.finished == outcome.summary.jobs


def test_matching_once_gives_the_plans_that_matching_each_time_would(monkeypatch):
    plans = []

    def both_ways(snapshot, config, matcher):
        plans.append(plan(snapshot, config, matcher))
        assert plans[-1] == plan(snapshot, config)
        return plans[-1]

    monkeypatch.setattr(policy, "plan", both_ways)
    scenario = generate("mixed", 5)
    simulate(replace(scenario, jobs=[job._replace(duration=900) for job in scenario.jobs[:600:10]]))
    assert any(decision.wanted for each in plans for decision in each.decisions)


def test_a_reserve_spares_recurring_jobs_the_wait_and_then_goes():
    work = [Job(1800 * i, 0, 300) for i in range(8) for _ in range(8)]
    with_it, without = (run([site(queue_wait=120)], work, look_ahead=on) for on in (True, False))
    assert with_it.summary.wait_seconds["mean"] < without.summary.wait_seconds["mean"] * 0.7
    assert with_it.samples[-1].running_cores == 0


def test_a_site_runs_no_more_than_its_capacity():
    summary = run([site(capacity=2)], [Job(0, 0, HOUR)] * 64).summary
    assert (summary.peak_cores, summary.finished) == (16, 64)
    assert summary.wait_seconds["max"] == 3 * HOUR + 60


def test_steady_demand_gives_a_steady_pool():
    outcome = run([site("a"), site("b")], [Job(47 * i, 0, HOUR) for i in range(800)])
    cores = {s.running_cores for s in outcome.samples if 2 * HOUR < s.time < 10 * HOUR}
    assert len(cores) == 1
    assert outcome.summary.pilots["submitted"] <= 11


@pytest.mark.parametrize(
    "trouble",
    [
        {"capacity": 0},
        {"failing": 1},
        {"outages": (Outage("downtime", 0, 9 * HOUR),)},
        {"outages": (Outage("crash", 0, 9 * HOUR),)},
        {"outages": (Outage("broken", 0, 9 * HOUR),)},
    ],
)
def test_jobs_get_round_a_favourite_site_that_does_not_deliver(trouble):
    summary = run([site(offer=entry("bad", priority=1), **trouble), site()], [Job(0, 0, HOUR)] * 80).summary
    assert summary.finished == 80
    assert summary.wait_seconds["max"] <= 600
    assert summary.pilots["started"] - summary.pilots["failed"] == 10


def test_a_crash_loses_work_and_the_jobs_run_again():
    summary = run([site(outages=(Outage("crash", 1860, HOUR),))], [Job(0, 0, HOUR)] * 8).summary
    assert (summary.core_hours["lost"], summary.finished, summary.pilots["preempted"]) == (4, 8, 1)


def test_preempted_jobs_finish_in_the_end():
    summary = run([site(preemptions=1)], [Job(0, 0, HOUR)] * 80).summary
    assert summary.finished == 80
    assert summary.pilots["preempted"] > 0


def test_a_warm_pilot_spares_a_late_job_the_wait():
    assert run([site()], [Job(0, 0, 60), Job(3 * HOUR, 0, 60)], min_pilots=1).waits == [60, 0]


def test_jobs_that_can_never_finish_are_left_out():
    summary = run(
        [site()], [Job(0, 0, 60), Job(0, 1, 60), Job(0, 0, 99 * HOUR)], [jobs(1).ad, jobs(1, gb=99).ad]
    ).summary
    assert (summary.finished, summary.unrunnable) == (1, 2)


def test_it_gives_up_on_a_grid_that_starts_nothing():
    summary = run([site(offer=entry(max_pilots=0))], [Job(0, 0, 60)]).summary
    assert summary.finished == 0
    assert summary.wait_seconds["mean"] > 24 * HOUR


@pytest.mark.parametrize("name", WORKLOADS)
def test_a_workload_follows_from_its_seed(name):
    scenario = generate(name, 1)
    assert scenario == generate(name, 1)
    assert scenario.jobs != generate(name, 2).jobs
    assert [job.submitted for job in scenario.jobs] == sorted(job.submitted for job in scenario.jobs)
