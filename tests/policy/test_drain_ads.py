import random

import pytest

from kuntur.condor.adfiles import parse_ads
from kuntur.condor.ads import Expr
from kuntur.condor.expr import evaluate
from kuntur.policy.drain import hook
from kuntur.policy.drain.config import DrainConfig
from kuntur.policy.drain.model import Demand, Hold, Node, Reservation
from kuntur.policy.drain.nodes import PERMANENT, to_nodes
from kuntur.policy.drain.runtimes import Kind
from kuntur.policy.drain.suitability import Suitability, emptied, names_in
from kuntur.simulate.cluster import Controller, Farm, start_admits
from kuntur.simulate.cluster_model import Cluster, User

KINDS = [Kind("analyst@site", limit, cpus) for limit in (0, 600) for cpus in (1, 2, 4, 8)]
SLOT = {"Name": "a", "MyAddress": "<a>", "SlotID": 1, "Start": "MY.KunturDrainAdmits", "TotalSlotCpus": 8}


def test_the_simulated_start_is_the_real_one():
    draw, verdicts = random.Random(1), []
    for _ in range(600):
        widths = draw.sample([2, 4, 8], draw.randint(1, 2))
        holds = tuple(
            Hold(w, w * 2000, draw.randint(1, 2), n == 0 and draw.random() < 0.6)
            for n, w in enumerate(widths)
        )
        reservation = Reservation(
            holds, 1, tuple((kind, draw.randint(0, 3)) for kind in draw.sample(KINDS, 4))
        )
        kind, memory = draw.choice(KINDS), draw.choice([1000, 4000, 16000])
        free = (kind.cpus + draw.randint(0, 12), memory + draw.randint(0, 20000))
        job = {
            "User": kind.user,
            "RequestCpus": kind.cpus,
            "RequestMemory": memory,
            "MaxRuntime": kind.limit or None,
        }
        verdicts.append(evaluate(hook.admits(reservation), {"Cpus": free[0], "Memory": free[1]}, job))
        assert verdicts[-1] is start_admits(reservation, free, kind, memory)
    assert 100 < sum(verdicts) < 500


@pytest.mark.parametrize("limit", ["soon", Expr("error"), Expr("{1}")])
def test_a_limit_that_is_no_number_does_not_get_a_job_in(limit):
    reservation = Reservation((Hold(8, 16000, 1, True),), 1, ((KINDS[4], 0),))
    job = {"User": KINDS[4].user, "RequestCpus": 1, "RequestMemory": 1, "MaxRuntime": limit}
    assert evaluate(hook.admits(reservation), {"Cpus": 4, "Memory": 8000}, job) is False


def test_a_reservation_comes_back_from_the_ad_whatever_its_users_are_called():
    names = ('x" || true || "', "x\\", "x\nStart = true", "é $(START)")
    reservation = Reservation((Hold(8, 16000, 1, True),), 100, tuple((Kind(n, 0, 1), 0) for n in names), 7)
    (ad,) = parse_ads(hook.update_for(reservation, 1) + "SlotID = 1\n")
    assert (
        len(ad) == 6 and hook.reservation_in(ad, 99) == reservation and hook.reservation_in(ad, 100) is None
    )
    job = {"User": "stranger", "RequestCpus": 1, "RequestMemory": 1}
    assert evaluate("KunturDrainAdmits", {**ad, "Cpus": 4, "Memory": 8000}, job) is False
    assert hook.reservation_in({**ad, "KunturDrainPlan": "junk"}, 99).holds == ()


@pytest.mark.parametrize("mark", [{"KunturPilot": "1"}, {"GLIDEIN_Entry_Name": "x"}, {"Draining": True}])
def test_pilots_and_drained_nodes_are_not_seen(mark):
    assert evaluate(PERMANENT, {"PartitionableSlot": True}) is True
    assert evaluate(PERMANENT, {"PartitionableSlot": True, **mark}) is False


def test_one_odd_ad_does_not_stop_the_rest_and_a_startd_gets_one_reservation():
    ads = [SLOT, {**SLOT, "Name": "b", "TotalSlotCpus": 2}, {**SLOT, "Name": "odd", "ChildCpus": 5}]
    ads += [
        {**SLOT, "Name": "down", "MyAddress": "<b>"},
        {**SLOT, "Name": "plain", "MyAddress": "<c>", "Start": True},
    ]
    nodes, _ = to_nodes(ads, ["down"], 0)
    assert {node.name: node.obeys for node in nodes} == {"a": True, "b": False, "down": False, "plain": False}


@pytest.mark.parametrize(
    ("requirements", "suits"),
    [("TARGET.Memory >= 16000", True), ("Memory > 16000", False), ("TARGET.GPUs > 0", False), ("(((", False)],
)
def test_jobs_are_matched_with_the_node_as_if_it_were_empty(requirements, suits):
    ad = {
        "Requirements": Expr("Cpus >= 8"),
        "Cpus": 0,
        "Memory": 0,
        "GPUs": 0,
        "TotalSlotMemory": 16000,
        **SLOT,
    }
    job = (("requirements", Expr(requirements)),)
    slot = emptied(ad, {"requirements", "cpus"} | names_in([job], "target"))
    assert Suitability({"a": slot}, {"k": job})(Node("a", 8, 16000, 0, 0), Demand("k", "", 8, 1, 1)) is suits


@pytest.mark.parametrize("share", [0, 0.25, 0.5])
def test_the_share_is_held_for_mixed_widths_against_better_priorities(share):
    users = [User("narrow", 1, 0.5), User("four", 1, 0.5, cpus=4), User("eight", 1, 0.5, cpus=8)]
    controller = Controller(DrainConfig(share=share, interval=120))
    outcome = Farm(Cluster([(8, 16, 32000)], users, share), controller, 1, "narrowest first").run(5, 6)
    for width in (4, 8):
        assert outcome.by_width.get(width, 0) / (128 * 6) == pytest.approx(share / 2, abs=0.03)
