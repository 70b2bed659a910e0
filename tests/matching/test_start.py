"""The pilot's START. test_equivalence.py holds it equal to the rules on random input."""

import pytest
from matching_kit import offer, reference_truth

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
