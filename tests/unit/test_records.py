"""How the factory reads its batch system's answers, and what it remembers after a crash."""

import sqlite3

import pytest

from kuntur.batch.backend import Job, State
from kuntur.core.errors import KunturError
from kuntur.factory.ledger import Ledger, count_pilots
from kuntur.factory.records import Phase, Pilot, Report, after_report
from kuntur.factory.records import after_poll as after_answer


def after_poll(pilot, job, now):
    return after_answer(pilot, {pilot.id: job} if job else {}, now)


NEW = Pilot("tag.0", "campus", "vo", "main", "site", submitted=100)
QUEUED = after_poll(NEW, Job("tag.0", "7_0", State.QUEUED, note="Priority"), 101)
JOINED = after_report(QUEUED, Report(pilot="tag.0", sequence=1, joined=True, host="node"), 130)


def ended(exit_status=None, note=""):
    return Job("tag.0", "7_0", State.ENDED, exit_status, note)


def test_complaint_8_one_empty_answer_loses_no_pilot():
    missing = after_poll(JOINED, None, 200)
    assert after_poll(missing, None, 230).phase == Phase.RUNNING
    assert after_poll(after_poll(missing, Job("tag.0", "7_0", State.RUNNING), 230), None, 400).live
    assert after_poll(missing, None, 261).phase == Phase.LOST


def test_a_pilot_that_vanishes_from_the_pool_was_preempted():
    ends = [after_poll(after_poll(pilot, None, 200), None, 261) for pilot in (JOINED, QUEUED)]
    assert [pilot.failure for pilot in ends] == ["preemption", None]


def test_a_pilot_that_alone_is_missing_is_soon_given_up():
    others = {"tag.1": Job("tag.1", "7_1", State.QUEUED)}
    assert after_answer(after_answer(QUEUED, others, 200), others, 206).phase == Phase.LOST


def test_a_submission_that_never_happened_is_given_up_and_revived_if_it_did():
    lost = after_poll(after_poll(NEW, None, 101), None, 110)
    assert lost.phase == Phase.LOST
    revived = after_poll(lost, Job("tag.0", "7_0", State.QUEUED), 120)
    assert (revived.phase, revived.ended, revived.handle) == (Phase.QUEUED, None, "7_0")


def test_stale_news_moves_nothing_backwards():
    assert after_poll(JOINED, Job("tag.0", "7_0", State.QUEUED), 131).phase == Phase.RUNNING
    assert after_report(JOINED, Report(pilot="tag.0", sequence=1), 131) is JOINED


@pytest.mark.parametrize(
    ("pilot", "job", "phase", "reason"),
    [
        (QUEUED, ended(72), Phase.FAILED, "could not download"),
        (QUEUED, ended(note="node fail"), Phase.FAILED, "before it joined the pool (node fail)"),
        (JOINED, ended(note="preempted"), Phase.LOST, "preempted"),
        (JOINED, ended(0), Phase.DONE, "without a report"),
    ],
)
def test_an_end_without_a_report_is_still_explained(pilot, job, phase, reason):
    after = after_poll(pilot, job, 500)
    assert (after.phase, after.ended) == (phase, 500)
    assert reason in after.reason


def test_the_ledger_survives_and_counts_pilots_that_fail_together_once(tmp_path):
    ledger = Ledger(tmp_path / "db")
    batch = [Pilot(f"bad.{n}", "campus", "vo", "main", "site", submitted=100) for n in range(5)]
    ledger.add([NEW, *batch])
    ledger.change([(NEW, QUEUED), *((pilot, after_poll(pilot, ended(74), 110)) for pilot in batch)], 110)
    reopened = Ledger(tmp_path / "db")
    assert reopened.live() == [QUEUED]
    assert count_pilots(tmp_path / "db") == (1, 0)
    health = reopened.track_records["campus"].health
    assert (health.failures, health.retry_at, health.last_failure) == (1, 112, "the node failed validation")
    reopened.change([(QUEUED, JOINED)], 130)
    health = reopened.track_records["campus"].health
    assert (health.failures, health.queue_wait) == (0, 30)


def test_a_ledger_from_a_later_version_is_refused_untouched(tmp_path):
    sqlite3.connect(tmp_path / "db").execute("PRAGMA user_version = 99")
    with pytest.raises(KunturError, match="newer Kuntur"):
        Ledger(tmp_path / "db")
