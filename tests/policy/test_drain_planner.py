import random
from dataclasses import replace

import pytest
from pydantic import ValidationError

from kuntur.condor.expr import evaluate
from kuntur.policy.drain.config import DrainConfig
from kuntur.policy.drain.forecast import Forecast
from kuntur.policy.drain.hook import admits
from kuntur.policy.drain.ledger import Ledger
from kuntur.policy.drain.model import Demand, Hold, Node, Reservation, Running, Snapshot
from kuntur.policy.drain.planner import plan
from kuntur.policy.drain.runtimes import Kind, RunTimes

NOW, HOUR = 1_800_000_000, 3600
LONG, BRIEF = Kind("production", 72 * HOUR, 1), Kind("analyst", 72 * HOUR, 1)
TIMES = RunTimes([(LONG, range(9 * HOUR, 11 * HOUR, 100)), (BRIEF, range(300, 600, 10))])
CONFIG = DrainConfig(share=1)


def node(name, cpus=16, age=1, free=0, wide=(), kind=LONG, **facts):
    jobs = [Running(Kind("wide", 0, width), width, width * 2000, NOW - HOUR) for width in wide]
    jobs += [Running(kind, 1, 2000, NOW - age * HOUR)] * (cpus - free - sum(wide))
    return Node(name, cpus, cpus * 2000, free, free * 2000, tuple(jobs), **facts)


def demand(cpus=8, jobs=1, memory=None):
    return Demand(f"{cpus} {memory}", "wide", cpus, memory or cpus * 2000, jobs)


def planned(nodes, demands, kinds=(LONG,), config=CONFIG, **facts):
    return plan(Snapshot(nodes, demands, kinds, TIMES, **facts), config, NOW)


def actions(*arguments, **facts):
    return {each.node: each.action for each in planned(*arguments, **facts).decisions}


@pytest.mark.parametrize(
    "better",
    [
        node("better", age=9),
        node("better", cpus=64),
        node("better", free=7, age=9),
        node("better", age=0, kind=BRIEF),
    ],
)
def test_the_cheaper_node_is_drained_though_all_limits_are_equal(better):
    assert actions([node("a"), better, node("z")], [demand()]) == {"better": "drain"}


def test_the_forecast_agrees_with_the_formula_for_memoryless_jobs():
    draw, mean = random.Random(1), 4 * HOUR
    times = RunTimes([(LONG, [int(draw.expovariate(1 / mean)) for _ in range(200)])])
    jobs = tuple(Running(LONG, 1, 2000, NOW - draw.randrange(mean)) for _ in range(16))
    (cost,) = Forecast(8, 16000, (), times, NOW).costs([Node("a", 16, 32000, 0, 0, jobs)], 256)
    assert cost.idle == pytest.approx(sum(i * mean / (16 - i) for i in range(8)), rel=0.2)


@pytest.mark.parametrize(
    ("share", "waiting", "drains"), [(1, 0, 0), (1, 3, 3), (0.25, 99, 4), (0.1, 99, 1), (0, 9, 0)]
)
def test_no_more_is_drained_than_the_queue_and_the_share_call_for(share, waiting, drains):
    nodes = [node("busy", wide=[8]), *(node(str(n)) for n in range(9))]
    found = actions(nodes, [demand(jobs=waiting)] * bool(waiting), config=DrainConfig(share=share))
    assert list(found.values()).count("drain") == drains


def test_widths_split_the_share_and_the_widest_does_not_starve():
    nodes = [node(str(n), 32, wide=[4] * 6) for n in range(8)]
    widths = planned(
        nodes, [demand(4, 99), demand(16, 99), demand(2, 2)], config=DrainConfig(share=0.5)
    ).widths
    assert [(w.cpus, w.target, w.coming) for w in widths] == [(16, 4, 4), (4, 16, 0), (2, 2, 2)]


def test_free_room_is_held_and_nothing_is_drained_for_it():
    decided = planned([node("full"), node("roomy", 32, free=30)], [demand(jobs=2)])
    assert [(d.node, d.action, d.reservation.holds) for d in decided.decisions] == [
        ("roomy", "hold", (Hold(8, 16000, 2),))
    ]


def test_free_cores_without_the_memory_are_not_room():
    assert actions([node("a", free=8)], [demand(memory=24000)]) == {"a": "drain"}
    assert actions([node("a", free=8)], [demand(memory=33000)]) == {}


def test_nodes_that_would_not_do_are_left_alone():
    nodes = [node("small", 4), node("deaf", obeys=False), node("refuses", age=9), node("fit")]
    assert actions(nodes, [demand(jobs=4)], suits=lambda node, _: node.name != "refuses") == {"fit": "drain"}
    assert actions([node("slow")], [demand()], config=DrainConfig(longest="2h")) == {}


def test_wide_slots_are_kept_up_to_the_share():
    nodes = [node(str(n), 8, wide=[8]) for n in range(4)]
    assert list(actions(nodes, [demand()], config=DrainConfig(share=0.5)).values()) == ["keep", "keep"]


def test_only_jobs_that_are_short_in_fact_or_by_their_limit_backfill():
    limited, unlimited = Kind("newcomer", 600, 1), Kind("newcomer", 0, 1)
    kinds = [LONG, BRIEF, limited, unlimited, Kind("newcomer", 72 * HOUR, 1)]
    (decision,) = planned([node("a", age=8, free=4)], [demand()], kinds).decisions
    assert dict(decision.reservation.backfill).keys() == {BRIEF, limited}


def test_a_standing_reservation_is_sent_again_only_to_renew_its_lease():
    (first,) = planned([node("a")], [demand()]).decisions
    assert first.is_news and first.reservation.until == NOW + CONFIG.lease
    for left, is_news in ((800, False), (400, True)):
        reserved = node("a", reservation=replace(first.reservation, until=NOW + left))
        assert planned([reserved], [demand()]).decisions[0].is_news == is_news


def test_a_silent_schedd_neither_releases_a_node_nor_keeps_it_for_ever():
    reserved = node("a", reservation=Reservation((Hold(8, 16000, 1, True),), NOW + 10))
    assert actions([reserved], []) == {"a": "release"}
    (decision,) = planned([reserved], [], unknown=["schedd2"]).decisions
    assert (decision.action, decision.is_news) == ("lapse", False)


def test_room_that_the_negotiator_leaves_unused_is_given_up_for_a_while():
    ledger, seen = Ledger(), []
    roomy = node("a", free=8, reservation=Reservation((Hold(8, 16000),), 2**40))
    for now in range(NOW, NOW + 6000, 600):
        snapshot = Snapshot([roomy], [demand()], [LONG], TIMES, passed_over=ledger.passed_over)
        decided = plan(snapshot, CONFIG, now)
        ledger.note(snapshot, decided, CONFIG, now)
        seen.append(decided.decisions[0].action)
    assert seen == ["hold"] * 3 + ["release"] * 5 + ["hold"] * 2
    assert ledger.idle == 8 * 5400


def test_the_ledger_survives_a_restart_and_a_damaged_one_is_replaced(tmp_path):
    ledger = Ledger(idle=5, run_times=[(LONG, [1, 2])], unreachable={"a": (1, "down")})
    ledger.save(tmp_path / "ledger")
    assert Ledger.load(tmp_path / "ledger") == ledger
    (tmp_path / "ledger").write_text("{")
    assert Ledger.load(tmp_path / "ledger") == Ledger()


@pytest.mark.parametrize("share", ["40%", " 40 % ", 0.4, "0.4"])
def test_a_share_as_people_write_it(share):
    config = DrainConfig(share=share)
    assert config.share == 0.4 and DrainConfig.model_validate_json(config.model_dump_json()) == config


@pytest.mark.parametrize("keys", [{"share": 40}, {"share": "nan"}, {"share": True}, {"lease": "1m"}])
def test_bad_settings_are_named(keys):
    with pytest.raises(ValidationError, match=next(iter(keys))):
        DrainConfig(**keys)


def test_a_drain_goes_on_beside_a_room_that_is_about_to_be_taken():
    (decision,) = planned([node("a", 32, age=9, free=14), node("b", 32)], [demand(jobs=2)]).decisions
    assert decision.reservation.holds == (Hold(8, 16000), Hold(8, 16000, 2, draining=True))


@pytest.mark.parametrize(("jobs", "drains"), [(1, 0), (2, 1)])
def test_nothing_is_drained_for_a_job_that_a_running_one_makes_room_for_sooner(jobs, drains):
    ending = Node("ending", 8, 16000, 0, 0, (Running(Kind("wide", 600, 8), 8, 16000, NOW - 300),))
    assert (
        list(actions([ending, node("a"), node("b")], [demand(jobs=jobs)]).values())
        == ["keep"] + ["drain"] * drains
    )


@pytest.mark.parametrize("hungrier", [demand(8, memory=24000), demand(4, memory=24000)])
def test_a_drain_does_not_shut_a_job_out_of_the_room_that_is_held_for_it(hungrier):
    lean = demand(8, memory=16000)
    roomy, other = planned([node("roomy", 32, age=9, free=8), node("other", 32)], [lean, hungrier]).decisions
    job = {"RequestCpus": lean.cpus, "RequestMemory": lean.memory}
    assert evaluate(admits(roomy.reservation), {"Cpus": 8, "Memory": 16000}, job) is True
    assert (roomy.demand, other.demand, other.action) == (lean.key, hungrier.key, "drain")


def test_nor_does_room_that_is_kept_for_narrower_jobs_with_more_memory():
    jobs = (Running(Kind("wide", 0, 4), 4, 24000, NOW - HOUR),)
    demands = [demand(8, memory=16000), demand(4, memory=24000)]
    (decision,) = planned([Node("a", 12, 48000, 8, 24000, jobs)], demands).decisions
    job = {"RequestCpus": 8, "RequestMemory": 16000}
    assert evaluate(admits(decision.reservation), {"Cpus": 8, "Memory": 24000}, job) is True
