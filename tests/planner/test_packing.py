from dataclasses import replace

import pytest
from planner_kit import HOUR, entry, have, jobs, kept, planned, pressure, situation, slot, wanted

from kuntur.frontend.planner import plan


@pytest.mark.parametrize(
    ("shapes", "pilots"),
    [
        ([jobs(1)], 1),
        ([jobs(800)], 100),
        ([jobs(801)], 101),
        ([jobs(800, gb=8)], 400),
        ([jobs(10, cpus=5)], 10),
        ([jobs(10, disk_gb=80)], 5),
        ([jobs(100, gb=9), jobs(700)], 100),
        ([jobs(3000), jobs(300, gb=9)], 413),
        ([jobs(50, cpus=6, gb=2), jobs(100, gb=7)], 50),
        ([jobs(16, cpus=0, gb=0, disk_gb=0)], 2),
    ],
)
def test_jobs_are_packed_by_every_resource(shapes, pilots):
    assert wanted(planned([entry()], shapes)) == {"campus": pilots}


def test_one_job_that_matches_a_hundred_entries_gets_one_pilot():
    result = planned([entry(f"site{i}") for i in range(100)], [jobs(1)])
    assert wanted(result) == pressure(result) == {"site0": 1}


def test_free_slots_come_first_then_pilots_on_their_way():
    offers = [entry(pilots=[have(queued=2, running=1, starting=1)])]
    result = planned(offers, [jobs(3 + 8 + 16 + 9)], [slot(cpus=3, busy=True)])
    (decision,) = result.decisions
    assert (decision.wanted, decision.pressure, decision.max_pilots, decision.keep_queued) == (2, 4, 6, 4)


def test_a_slot_takes_only_jobs_that_it_accepts():
    offers = [entry("a", pilots=[have(running=1)]), entry("b")]
    assert wanted(planned(offers, [jobs(1, Sites="b")], [slot("a")])) == {"b": 1}


def test_a_slot_goes_to_the_job_with_no_other_choice():
    offers = [entry("a", cpus=1, max_pilots=1, pilots=[have(running=1)]), entry("b", cpus=1)]
    assert wanted(planned(offers, [jobs(1, gb=2), jobs(1, Sites="a")], [slot("a", cpus=1)])) == {"b": 1}


def test_flexible_jobs_ride_in_the_pilot_of_a_job_with_no_choice():
    assert wanted(planned([entry("a"), entry("b")], [jobs(7), jobs(1, Sites="b")])) == {"b": 1}


def test_a_limited_entry_is_kept_for_the_jobs_that_need_it():
    offers = [entry("a", max_pilots=10, priority=1), entry("b")]
    assert wanted(planned(offers, [jobs(80, cpus=2), jobs(80, Sites="a")])) == {"a": 10, "b": 20}


def test_gpu_and_large_memory_entries_go_to_the_jobs_that_need_them():
    offers = [entry("gpu", gpus=2, priority=5), entry("fat", gb=128), entry("plain")]
    assert wanted(planned(offers, [jobs(80, gb=2)])) == {"plain": 10}
    shapes = [jobs(80, gb=2), jobs(4, cpus=4, gpus=1), jobs(3, gb=128)]
    assert wanted(planned(offers, shapes)) == {"gpu": 2, "fat": 3, "plain": 10}


def test_a_gpu_entry_takes_other_jobs_only_when_nothing_else_can():
    offers = [entry("gpu", gpus=1, max_pilots=5), entry("plain", max_pilots=2)]
    assert wanted(planned(offers, [jobs(24)])) == {"gpu": 1, "plain": 2}


def test_memory_hungry_jobs_go_where_they_leave_no_cores_over():
    assert wanted(planned([entry("plain"), entry("fat", gb=64)], [jobs(80, gb=8)])) == {"fat": 10}


def test_thousands_of_distinct_sizes_cost_few_extra_pilots():
    shapes = [jobs(1, gb=2 + i / 1024, disk_gb=1 + i % 7) for i in range(3000)]
    least = sum(shape.ad["RequestMemory"] for shape in shapes) / 16384
    assert least <= wanted(planned([entry()], shapes))["campus"] <= 1.15 * least


class TestComplaintsAboutGlideinWMS:
    def test_1_retiring_and_memory_starved_slots_are_not_free(self):
        slots = [slot(accepts=-1, busy=True)] * 200 + [slot(cpus=4, gb=3, busy=True)] * 200
        offers = [entry(max_pilots=10_000, pilots=[have(running=400)])]
        result = planned(offers, [jobs(32_000, gb=4)], slots)
        assert (wanted(result), pressure(result)) == ({"campus": 8000}, {"campus": 100})

    def test_2_a_leftover_is_free_only_for_jobs_that_fit_in_it(self):
        offers, slots = [entry(pilots=[have(running=100)])], [slot(cpus=6, gb=5, busy=True)] * 100
        assert wanted(planned(offers, [jobs(1200, gb=5.5)], slots)) == {"campus": 600}
        assert wanted(planned(offers, [jobs(100, gb=5)], slots)) == {}

    def test_3_a_pilot_near_its_end_is_free_only_for_short_jobs(self):
        offers, slots = [entry(pilots=[have(running=1)])], [slot(runs=2 * HOUR)]
        assert wanted(planned(offers, [jobs(8, MaxRuntime=3 * HOUR)], slots)) == {"campus": 1}
        assert wanted(planned(offers, [jobs(8, MaxRuntime=2 * HOUR)], slots)) == {}

    def test_4_a_pilot_whose_gpus_are_busy_is_not_free_for_gpu_jobs(self):
        offers = [entry(gpus=2, pilots=[have(running=5)])]
        assert wanted(planned(offers, [jobs(6, gpus=1)], [slot(cpus=6, busy=True)] * 5)) == {"campus": 3}

    def test_5_the_whole_need_is_asked_for_at_once(self):
        assert pressure(planned([entry()], [jobs(80)])) == {"campus": 10}

    def test_6_pilots_stop_as_soon_as_the_queue_empties(self):
        result = planned([entry(pilots=[have(queued=40, running=3, waited=HOUR)])], [])
        assert (pressure(result), kept(result)) == ({}, {"campus": 0})
        assert result.decisions[0].max_pilots == 3

    def test_7_the_entry_limit_is_met_exactly(self):
        result = planned([entry(max_pilots=10, pilots=[have(queued=2, running=7)])], [jobs(1000)])
        assert (result.decisions[0].wanted, result.decisions[0].max_pilots) == (1, 10)

    def test_9_nothing_is_cancelled_while_the_picture_is_incomplete(self):
        offers = [entry(pilots=[have(queued=40, running=300), have(queued=1, group="renamed")])]
        assert [d.keep_queued for d in planned(offers, [], unknown=["schedd"]).decisions] == [None, None]


def test_jobs_are_packed_into_the_disk_that_past_pilots_really_found():
    snapshot, config = situation([entry(disk_gb=160)], [jobs(8, disk_gb=20)])
    assert wanted(plan(snapshot, config)) == {"campus": 1}
    learned = {"campus": [{"TotalSlotDisk": 40 * 1024**2}]}
    assert wanted(plan(replace(snapshot, learned=learned), config)) == {"campus": 4}
