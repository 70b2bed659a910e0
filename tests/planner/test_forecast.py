from dataclasses import replace

import pytest
from planner_kit import HOUR, NOW, entry, have, jobs, kept, pressure, reason, situation, slot, wanted

from kuntur.condor.ads import Expr
from kuntur.core.messages import Health
from kuntur.factory.health import TrackRecord, after_change
from kuntur.factory.records import Phase, Pilot
from kuntur.frontend.history import History
from kuntur.frontend.history_file import load_history, save_history
from kuntur.frontend.model import STEP, Load
from kuntur.frontend.planner import placement, plan

SLOW, QUICK = Health(120, startup=60), Health(1, startup=2)
SUBMISSIONS = {-7200: 16, -5400: 32, -3600: 48}  # the load in cores, by seconds from now
ENDING = {-STEP * i: 4000 + 8 * i for i in range(30, -1, -1)}
FULL = [slot(cpus=0, busy=True)] * 100


def history_of(loads, shape=None):
    history = History()
    for when, cores in loads.items():
        history.note(NOW + when, {"main": Load(cores, shape or jobs(0))})
    return history


def after(loads, offers, shapes=(), slots=(), **config):
    snapshot, config = situation(offers, shapes, slots, **{"idle_timeout": 600} | config)
    return replace(snapshot, trends=history_of(loads).trends(NOW)), config


def ahead(*args, **kwargs):
    return plan(*after(*args, **kwargs))


class TestReserve:
    def test_follows_submissions_that_keep_coming_and_is_not_wanted(self):
        result = ahead(SUBMISSIONS, [entry(health=SLOW)])
        assert (wanted(result), pressure(result), result.unmatched) == ({}, {"campus": 2}, [])
        assert "2 pilots in reserve" in reason(result)

    def test_is_on_top_of_waiting_jobs_and_less_the_free_room(self):
        result = ahead(SUBMISSIONS, [entry(health=SLOW)], [jobs(24)], [slot()])
        assert (wanted(result), pressure(result)) == ({"campus": 2}, {"campus": 4})
        assert pressure(ahead(SUBMISSIONS, [entry(health=SLOW)], [], [slot()] * 2)) == {}

    def test_stays_small_after_large_submissions(self):
        assert pressure(ahead({t: 1000 * c for t, c in SUBMISSIONS.items()}, [entry(health=SLOW)])) == {
            "campus": 8
        }

    @pytest.mark.parametrize(
        ("loads", "offers", "config"),
        [
            ({-60: 5000}, [entry(health=SLOW)], {}),
            ({t - 3 * HOUR: c for t, c in SUBMISSIONS.items()}, [entry(health=SLOW)], {}),
            (SUBMISSIONS, [entry(health=QUICK)], {}),
            (SUBMISSIONS, [entry(health=SLOW, priority=1), entry("here", health=QUICK)], {}),
            (SUBMISSIONS, [entry()], {}),
            (SUBMISSIONS, [entry(health=SLOW, gpus=1)], {}),
            (SUBMISSIONS, [entry(health=SLOW, max_pilots=0, priority=1), entry("cloud", health=SLOW)], {}),
            (SUBMISSIONS, [entry(health=SLOW)], {"idle_timeout": 30}),
            (SUBMISSIONS, [entry(health=SLOW)], {"look_ahead": False}),
        ],
    )
    def test_is_not_kept(self, loads, offers, config):
        assert pressure(ahead(loads, offers, **config)) == {}

    def test_takes_no_room_from_waiting_jobs(self):
        offers = [entry(health=SLOW), entry("b", health=Health(HOUR))]
        assert pressure(ahead(SUBMISSIONS, offers, [jobs(24, Sites="b")], max_pilots=4)) == {
            "campus": 1,
            "b": 3,
        }


class TestHoldingBack:
    def test_ending_jobs_lower_the_pressure_but_not_what_is_wanted(self):
        snapshot, config = after(ENDING, [entry(health=SLOW)], [jobs(800)], FULL)
        result = plan(snapshot, config)
        # 8 cores end in each 30 s, and 800 on order look 960 s ahead: 256 cores.
        assert (wanted(result), pressure(result)) == ({"campus": 100}, {"campus": 68})
        assert "32 pilots held back" in reason(result)
        assert "32 pilots held back" in placement(snapshot, config, 0)[0].reason

    def test_not_for_jobs_that_cannot_use_the_room(self):
        offers = [entry(health=SLOW), entry("b", health=SLOW)]
        assert pressure(ahead(ENDING, offers, [jobs(800, Sites="b")], FULL)) == {"b": 100}

    def test_not_where_pilots_come_at_once(self):
        assert pressure(ahead(ENDING, [entry(health=QUICK)], [jobs(800)], FULL)) == {"campus": 100}

    def test_not_after_a_removal(self):
        removal = {-HOUR: 90_000, -60: 800}
        assert pressure(ahead(removal, [entry(health=SLOW)], [jobs(800)], FULL)) == {"campus": 100}

    def test_never_the_last_pilot(self):
        flood = {when: 1000 * cores for when, cores in ENDING.items()}
        assert pressure(ahead(flood, [entry(health=SLOW)], [jobs(80)], FULL)) == {"campus": 1}


class TestTimingQueues:
    OTHERS = tuple(entry(f"site{i}") for i in range(100))

    def test_a_first_job_gets_one_pilot(self):
        assert sum(pressure(ahead({-5: 1}, self.OTHERS, [jobs(1)])).values()) == 1

    def test_a_late_pilot_sets_off_a_bounded_survey_that_ends_with_the_job(self):
        offers = [entry(pilots=[have(queued=1, waited=90)]), *self.OTHERS]
        result = ahead({-90: 1}, offers, [jobs(1)])
        assert (wanted(result), list(pressure(result).values())) == ({}, [1] * 12)
        assert kept(ahead({-90: 1, 0: 0}, offers)) == {"campus": 0}

    def test_an_entry_whose_pilot_was_cancelled_after_a_long_wait_comes_last_until_one_starts(self):
        queued = Pilot("1", "campus", "vo", "main", "site", submitted=NOW - HOUR, phase=Phase.QUEUED)
        record = after_change(TrackRecord(), queued, replace(queued, phase=Phase.CANCELLED), NOW)
        other = entry("b", health=Health(600))
        assert wanted(ahead({}, [entry(health=record.health), other], [jobs(1)])) == {"b": 1}
        fresh = replace(queued, submitted=NOW - 5)
        record = after_change(record, fresh, replace(fresh, started=NOW), NOW)
        assert wanted(ahead({}, [entry(health=record.health), other], [jobs(1)])) == {"campus": 1}


def test_the_load_is_the_running_and_runnable_cores_without_gpus():
    shapes = [jobs(3, cpus=4), jobs(5), jobs(7, gb=99), jobs(2, gpus=1)]
    slots = [slot(cpus=2, gb=0, busy=True), slot("gpu", cpus=0, busy=True)]
    load = ahead({}, [entry(), entry("gpu", gpus=1)], shapes, slots).loads["main"]
    assert load == Load(6 + 12 + 5, jobs(0, cpus=4))


def test_the_history_outlives_the_process_and_a_damaged_file_is_ignored(tmp_path):
    path = tmp_path / "history.json"
    history = history_of(SUBMISSIONS, jobs(0, Requirements=Expr("TARGET.Cpus > 1"))._replace(example=""))
    assert load_history(path) == History()
    save_history(path, history)
    assert load_history(path) == history
    path.write_text('{"main": 3}')
    assert load_history(path) == History()
