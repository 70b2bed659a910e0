import pytest
from planner_kit import HOUR, NOW, entry, have, jobs, planned, reason, situation, slot

from kuntur.condor.ads import Expr
from kuntur.core.messages import Health
from kuntur.frontend.planner import placement


@pytest.mark.parametrize(
    ("offers", "shapes", "words"),
    [
        ([entry()], [], "no jobs are waiting"),
        ([entry()], [jobs(9)], "2 new pilots for 9 waiting jobs"),
        ([entry()], [jobs(1, gb=64)], "no waiting job can run here (job 1.0: needs 64 GB"),
        ([entry()], [jobs(1, cpus=9)], "needs 9 cores"),
        ([entry()], [jobs(1, gpus=1)], "needs 1 GPU"),
        ([entry()], [jobs(1, MaxRuntime=48 * HOUR)], "48 h"),
        ([entry()], [jobs(1, Sites="moon")], "stringListMember"),
        ([entry()], [jobs(1, Requirements=Expr("1 +"))], "cannot be matched"),
        ([entry()], [jobs(1, Requirements=Expr("TARGET.HasCvmfs"))], "1 scout"),
        ([entry(down="new kernel")], [jobs(1)], "in a downtime: new kernel"),
        ([entry(max_pilots=1)], [jobs(10)], "2 more jobs must wait: entry campus is limited to 1 pilot"),
        ([entry(max_pilots=0), entry("b")], [jobs(1)], "entry campus is limited to 0 pilots"),
        ([entry(max_queued=0)], [jobs(1)], "max_queued"),
        (
            [entry(health=Health(None, 4, "no CVMFS", NOW + 16))],
            [jobs(1)],
            "(the last: no CVMFS), so the next try is in 16 s",
        ),
        ([entry(), entry("b", priority=1)], [jobs(1)], "new pilots at b, which has a higher priority"),
        ([entry(), entry("b", health=Health(1))], [jobs(1)], "at b, where pilots start sooner"),
        ([entry(gpus=1), entry("b")], [jobs(1)], "so that these GPUs stay free"),
        ([entry(), entry("b", pilots=[have(starting=1)])], [jobs(1)], "pilots that are starting at b"),
        (
            [entry(pilots=[have(queued=1, waited=HOUR, queue_note="QOSMaxJobs")])],
            [jobs(1)],
            "1 h (QOSMaxJobs)",
        ),
        ([entry(pilots=[have(unused=3, last_unused=NOW)])], [jobs(1, since=NOW - 50)], "next try is in 50 s"),
    ],
)
def test_an_entry_says_why(offers, shapes, words):
    assert words in reason(planned(offers, shapes))


def test_the_limit_that_binds_is_named():
    assert "the pool is limited to 1 pilot" in reason(planned([entry()], [jobs(9)], max_pilots=1))
    groups = {"idle": {"query": "false"}, "red": {"max_pilots": 0}}
    assert "group red is limited to 0 pilots" in reason(planned([entry()], [jobs(9)], groups=groups))


def test_unmatched_shapes_are_merged_by_reason():
    shapes = [jobs(2, gb=64), jobs(3, gb=64, disk_gb=2), jobs(1, cpus=99), jobs(4)]
    assert [unmatched.jobs for unmatched in planned([entry()], shapes).unmatched] == [5, 1]


def test_with_no_entries_every_job_is_unmatched():
    assert [unmatched.jobs for unmatched in planned([], [jobs(3)]).unmatched] == [3]


def test_placement_follows_a_shape_to_every_place():
    offers = [entry(max_pilots=4, pilots=[have(queued=1, running=1, starting=1)]), entry("b", down="flood")]
    places = placement(*situation(offers, [jobs(1, gb=64), jobs(30)], [slot(cpus=2)]), 1)
    assert [place[:3] for place in places] == [
        ("slot", "campus", 2),
        ("starting", "campus", 8),
        ("queued", "campus", 8),
        ("new", "campus", 8),
        ("waiting", "campus", 4),
        ("waiting", "b", 4),
    ]
    assert "limited to 4 pilots" in places[-2].reason
    assert "flood" in places[-1].reason


def test_placement_of_a_job_that_fits_nowhere():
    (place,) = placement(*situation([entry()], [jobs(2, gb=64)]), 0)
    assert (place.kind, place.jobs) == ("unmatched", 2)
    assert "64 GB" in place.reason
