import pytest
from planner_kit import NOW, entry, have

from kuntur.core.messages import Health, Request
from kuntur.factory.obey import lifetime, obey, retry_delay


def ask(pressure=10, max_pilots=100, at="campus", group="main", **rest):
    return Request("vo", group, at, pressure, max_pilots, **rest)


def orders(offers, *requests):
    return [(order.submit, order.cancel) for order in obey(offers, requests, NOW)]


@pytest.mark.parametrize(
    ("offer", "asked", "expected"),
    [
        (entry(pilots=[have(queued=4)]), ask(), [(6, 0)]),
        (entry(pilots=[have(queued=4, running=95)]), ask(), [(1, 0)]),
        (entry(max_pilots=7, pilots=[have(running=5, group="other")]), ask(), [(2, 0)]),
        (entry(max_queued=3), ask(), [(3, 0)]),
        (entry(pilots=[have(queued=20)]), ask(), []),
        (entry(pilots=[have(queued=20, running=50)]), ask(0, 0, keep_queued=12), [(0, 8)]),
        (entry(pilots=[have(running=50)]), ask(0, 0, keep_queued=0), []),
        (entry(down="flood", pilots=[have(queued=4, running=2)]), ask(), [(0, 4)]),
        (entry(health=Health(failures=1, retry_at=NOW + 1)), ask(), []),
        (entry(health=Health(failures=3)), ask(), [(1, 0)]),
        (entry(health=Health(failures=3), pilots=[have(starting=1)]), ask(), []),
        (entry(health=Health(failures=3), pilots=[have(running=9)]), ask(), [(1, 0)]),
        (entry(), ask(at="elsewhere"), []),
    ],
)
def test_one_request(offer, asked, expected):
    assert orders([offer], asked) == expected


def test_requests_together_stay_within_each_limit():
    offers = [entry("a", max_pilots=15), entry("b", pilots=[have(running=2)])]
    assert orders(offers, ask(at="a"), ask(at="a", group="other")) == [(10, 0), (5, 0)]
    assert orders(offers, ask(at="a", group_limit=13), ask(at="b", group_limit=13)) == [(10, 0), (1, 0)]
    assert orders(offers, ask(at="a", pool_limit=15), ask(at="b", group="other", pool_limit=15)) == [
        (10, 0),
        (3, 0),
    ]


def test_back_off_doubles_up_to_ten_minutes():
    assert [retry_delay(failures) for failures in (0, 1, 2, 3, 10, 10**9)] == [0, 2, 4, 8, 600, 600]


@pytest.mark.parametrize(
    ("walltime", "retire_before", "expected"),
    [
        (20, None, (15, 17)),
        (86400, None, (64800, 86100)),
        (3600, 0, (3420, 3420)),
        (60, 999, (1, 57)),
        (1, None, (1, 1)),
    ],
)
def test_lifetime(walltime, retire_before, expected):
    assert lifetime(walltime, retire_before) == expected
