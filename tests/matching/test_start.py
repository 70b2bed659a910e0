"""The pilot's START. test_equivalence.py holds it equal to the rules on random input."""

import pytest
from matching_kit import offer, reference_truth
from support.grid import eventually, local_pool

from kuntur.condor.expr import checked
from kuntur.frontend.config import FrontendConfig
from kuntur.frontend.matching import offered_slot, start_expression


def start(rule):
    return checked(start_expression(FrontendConfig(match=rule), "main"))


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ("true", "true"),
        ('MY.Site == TARGET.Site // same\n && "MY.x" != ""', '(TARGET.Site == MY.Site && "MY.x" != "")'),
        (
            "MY.A ?: 0 > 1 && !MY.B[0] ?: f(MY.C ?: 1)",
            "((TARGET.A ?: 0) > 1 && ! (TARGET.B[0] ?: f( (TARGET.C ?: 1))))",
        ),
    ],
)
def test_text(rule, expected):
    assert start(rule).replace(" ", "") == expected.replace(" ", "")


def test_a_dynamic_slot_takes_what_its_pilot_would():
    text = start("TARGET.Cpus >= 8 && MY.Allowed")
    whole = offered_slot(offer(cpus=8))
    part = {**whole, "Cpus": 1, "TotalSlotCpus": 1, "DynamicSlot": True, "PartitionableSlot": None}
    assert reference_truth(text, part, {"Allowed": True}) is True
    assert reference_truth(text, part, {"Allowed": False}) is False
    assert reference_truth(text, {**whole, "Cpus": 7}, {"Allowed": True}) is False


def test_real_daemons_agree_with_the_frontend(make_grid):
    """The negotiator rewrites START before it evaluates it, and the startd asks again of the dynamic slot."""
    rule = "stringListMember(GLIDEIN_Site, DESIRED_Sites) && TARGET.Cpus >= 2 && MY.Urgency ?: 1 > 0"
    grid = make_grid(local_pool(f"match = '{rule}'", "cpus = 2\nmax_pilots = 1", idle="20s"))
    grid("up")
    refused = [
        grid.submit(lines=lines)
        for lines in ('+DESIRED_Sites = "elsewhere"', '+DESIRED_Sites = "here"\n+Urgency = 0')
    ]
    taken = grid.submit(lines='+DESIRED_Sites = "there,here"')
    assert [ad["ExitCode"] for ad in eventually(lambda: grid.history(taken))] == [0]
    assert [grid.states(cluster) for cluster in refused] == [[1], [1]]
    assert sum(unmatched["jobs"] for unmatched in grid.json("plan")["unmatched"]) == 2
