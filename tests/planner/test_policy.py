from planner_kit import HOUR, NOW, entry, have, jobs, kept, planned, pressure, slot, wanted

from kuntur.condor.ads import Expr
from kuntur.core.messages import Health

NEEDS_SCOUT = Expr("TARGET.HasCvmfs")
TWO_GROUPS = {"red": {"query": 'Team == "red"'}, "blue": {"query": 'Team == "blue"'}}


def by_group(result, field="wanted"):
    return {decision.group: getattr(decision, field) for decision in result.decisions}


def test_priority_comes_before_queue_wait_and_queue_wait_before_order():
    slow, quick = entry("slow", health=Health(HOUR)), entry("quick", health=Health(5))
    assert wanted(planned([slow, quick], [jobs(8)])) == {"quick": 1}
    assert wanted(planned([entry("ours", health=Health(HOUR), priority=1), quick], [jobs(4000)])) == {
        "ours": 500
    }


def test_a_burst_fills_every_queue_before_it_piles_up_at_one():
    result = planned([entry("a"), entry("b"), entry("c")], [jobs(8 * 350)])
    assert wanted(result) == {"a": 150, "b": 100, "c": 100}
    assert pressure(result) == {"a": 100, "b": 100, "c": 100}


def test_the_ramp_widens_as_pilots_get_used():
    def allowed(busy):
        offers = [entry(max_pilots=10_000, pilots=[have(running=busy)])]
        return planned(offers, [jobs(80_000)], [slot(cpus=0, busy=True)] * busy).decisions[0].max_pilots

    assert [allowed(0), allowed(200), allowed(1200)] == [200, 1200, 6200]


def test_an_entry_that_is_down_or_backing_off_is_passed_by():
    offers = [
        entry("down", down="new kernel", priority=2, pilots=[have(queued=3)]),
        entry("sick", health=Health(failures=1, retry_at=NOW + 2), priority=1),
        entry("well"),
    ]
    result = planned(offers, [jobs(16)])
    assert (wanted(result), kept(result)["down"]) == ({"well": 2}, 0)


def test_a_failing_entry_gets_one_probe_that_no_job_relies_on():
    result = planned([entry("sick", health=Health(failures=5), priority=1), entry("well")], [jobs(80)])
    assert (wanted(result), pressure(result)) == ({"sick": 1, "well": 9}, {"sick": 1, "well": 10})


class TestHedging:
    def test_pilots_that_are_not_late_are_relied_on(self):
        assert pressure(
            planned([entry("a", pilots=[have(queued=5, waited=20)]), entry("b")], [jobs(40)])
        ) == {"a": 5}

    def test_late_pilots_are_raced_once(self):
        result = planned(
            [entry("a", pilots=[have(queued=5, waited=HOUR)]), entry("b"), entry("c")], [jobs(40)]
        )
        assert (wanted(result), pressure(result)) == ({}, {"a": 5, "b": 5})

    def test_an_entry_that_would_lose_the_race_is_not_entered(self):
        def raced(waited):
            offers = [entry("a", pilots=[have(queued=5, waited=waited)]), entry("b", health=Health(HOUR))]
            return pressure(planned(offers, [jobs(40)]))

        assert (raced(90), raced(HOUR)) == ({"a": 5}, {"a": 5, "b": 5})

    def test_late_pilots_keep_their_places_until_the_others_start(self):
        late = entry("a", pilots=[have(queued=5, waited=HOUR)])
        assert kept(planned([late, entry("b", pilots=[have(queued=5)])], [jobs(40)])) == {"a": 5, "b": 5}
        assert kept(planned([late, entry("b", pilots=[have(starting=5)])], [jobs(40)])) == {"a": 0, "b": 0}

    def test_the_surplus_of_many_late_entries_is_cancelled(self):
        offers = [entry(f"site{i}", pilots=[have(queued=10, waited=HOUR)]) for i in range(10)]
        assert sorted(kept(planned(offers, [jobs(80)])).values()) == [1] * 8 + [10] * 2

    def test_a_lower_priority_waits_until_the_higher_is_slower_than_usual(self):
        def hedged(waited):
            ours = entry("ours", priority=1, health=Health(600), pilots=[have(queued=1, waited=waited)])
            return "cloud" in pressure(planned([ours, entry("cloud")], [jobs(1)]))

        assert (hedged(900), hedged(1300)) == (False, True)

    def test_at_the_pool_limit_late_pilots_make_way(self):
        offers = [entry("a", pilots=[have(queued=10, waited=HOUR)]), entry("b")]
        assert kept(planned(offers, [jobs(800)], max_pilots=10)) == {"a": 1, "b": 9}


class TestLimits:
    def test_the_pool_limit_holds_over_entries(self):
        offers = [entry("a", max_pilots=6, pilots=[have(running=2)]), entry("b")]
        assert wanted(planned(offers, [jobs(800)], max_pilots=10)) == {"a": 4, "b": 4}

    def test_groups_do_not_share_pilots_and_keep_their_own_limits(self):
        groups = TWO_GROUPS | {"red": {"query": 'Team == "red"', "max_pilots": 3}}
        result = planned([entry()], [jobs(81, Team="red"), jobs(1, Team="blue"), jobs(2)], groups=groups)
        assert by_group(result) == {"red": 3, "blue": 1}
        assert [unmatched.jobs for unmatched in result.unmatched] == [2]

    def test_groups_share_a_full_entry_equally(self):
        shapes = [jobs(8000, Team="red"), jobs(9000, Team="blue")]
        result = planned(
            [entry(max_pilots=300, pilots=[have(running=100, group="red")])], shapes, groups=TWO_GROUPS
        )
        assert by_group(result) == {"red": 50, "blue": 150}
        assert by_group(result, "pressure") == {"red": 50, "blue": 50}

    def test_a_small_group_leaves_the_rest_to_a_large_one(self):
        shapes = [jobs(8000, Team="red"), jobs(8, Team="blue")]
        assert by_group(planned([entry()], shapes, groups=TWO_GROUPS, max_pilots=50)) == {
            "red": 49,
            "blue": 1,
        }


class TestWarmPilots:
    def test_are_kept_with_no_jobs_and_not_on_gpus(self):
        (decision,) = planned([entry("gpu", gpus=1, priority=1), entry()], [], min_pilots=3).decisions
        assert (decision.entry, decision.wanted, decision.pressure, decision.warm) == ("campus", 0, 3, 3)

    def test_are_the_pilots_that_run_already(self):
        result = planned([entry("a"), entry("b", pilots=[have(running=5)])], [], min_pilots=3)
        assert (pressure(result), result.decisions[0].warm) == ({}, 3)

    def test_are_replaced_when_they_retire(self):
        offers = [entry(pilots=[have(running=2)])]
        assert pressure(planned(offers, [], [slot(), slot(accepts=-1)], min_pilots=2)) == {"campus": 1}

    def test_serve_waiting_jobs_too(self):
        assert pressure(planned([entry()], [jobs(16)], min_pilots=3)) == {"campus": 3}

    def test_do_not_wait_for_good_at_a_stuck_entry(self):
        offers = [entry("a", pilots=[have(queued=2, waited=HOUR)]), entry("b")]
        assert kept(planned(offers, [], min_pilots=2)) == {"a": 1, "b": 2}


class TestScouts:
    def test_one_goes_to_each_entry_but_no_more_than_there_are_jobs(self):
        offers = [entry("a"), entry("b"), entry("c")]
        assert wanted(planned(offers, [jobs(500, Requirements=NEEDS_SCOUT)])) == {"a": 1, "b": 1, "c": 1}
        assert wanted(planned(offers, [jobs(1, Requirements=NEEDS_SCOUT)])) == {"a": 1}

    def test_a_pilot_on_its_way_is_the_scout(self):
        result = planned(
            [entry("a"), entry("b", pilots=[have(queued=1)])], [jobs(1, Requirements=NEEDS_SCOUT)]
        )
        assert (wanted(result), kept(result), result.unmatched) == ({}, {"b": 1}, [])

    def test_a_late_scout_is_followed_by_one_elsewhere(self):
        offers = [entry("a", pilots=[have(queued=1, waited=HOUR)]), entry("b")]
        assert pressure(planned(offers, [jobs(1, Requirements=NEEDS_SCOUT)])) == {"a": 1, "b": 1}


class TestPilotsThatLeaveUnused:
    OFFERS = (entry(pilots=[have(unused=10, last_unused=NOW - 10)]),)

    def test_the_jobs_that_they_passed_over_pause_and_then_get_one_pilot(self):
        stuck = [jobs(80, since=NOW - 110)]
        assert wanted(planned(self.OFFERS, stuck)) == {}
        assert wanted(planned(self.OFFERS, stuck, now=NOW + 91)) == {"campus": 1}

    def test_the_pause_ends_however_long_the_jobs_have_waited(self):
        assert wanted(planned(self.OFFERS, [jobs(80, since=0)], now=NOW + HOUR)) == {"campus": 1}

    def test_later_jobs_are_served_at_once(self):
        shapes = [jobs(80, since=NOW - 110), jobs(16, gb=2, since=NOW - 1)]
        assert wanted(planned(self.OFFERS, shapes)) == {"campus": 2}

    def test_a_pilot_that_gets_used_ends_the_pause(self):
        busy = slot(cpus=0, busy=True, runs=24 * HOUR - 5)
        assert wanted(planned(self.OFFERS, [jobs(80, since=NOW - 110)], [busy])) == {"campus": 10}
