"""One job with a broken or huge expression affects only itself, and is reported."""

import pytest
from matching_kit import job, live_slot, matched, offer, reference_truth

from kuntur.condor.ads import Expr
from kuntur.frontend.config import FrontendConfig
from kuntur.frontend.matching import group_jobs, slot_attributes
from kuntur.frontend.model import Snapshot
from kuntur.frontend.planner import plan

RULE = "DESIRED_Sites =?= undefined || stringListMember(GLIDEIN_Site, DESIRED_Sites)"
SLOW_TO_REFUSE = "a" * 40 + "!"
OFFERS = [offer(f"entry{number}", Label=f"{SLOW_TO_REFUSE}{number}") for number in range(20)]


def chain(step, length, last=1):
    return {f"A{n}": Expr(step.format(f"A{n + 1}")) for n in range(length)} | {f"A{length}": last}


def nested(step, depth, core):
    return core if not depth else nested(step, depth - 1, step.format(core))


BROKEN = {
    "malformed": (job(Requirements=Expr("Memory >")), "Requirements is not a valid"),
    "two expressions": (job(Requirements=Expr("true; x = 1")), "Requirements is not a valid"),
    "unclosed": (job(DESIRED_Sites=Expr('strcat("a"')), "DESIRED_Sites lacks a closing"),
    "cycle": (job("A", A=Expr("B + B"), B=Expr("A + A")), "A refers to itself"),
    "cyclic request": (job(RequestMemory=Expr("2 * RequestMemory")), "RequestMemory refers to itself"),
    "cycle through a nested ad": (job("A", A=Expr("[x = 1].A + [x = 1].A")), "refers to itself"),
    "cycle within a nested ad": (job("[a = a + a].a"), "inside a nested ad"),
    "cycle through eval": (job("A", A=Expr('eval("A") + eval("A")')), "calls eval()"),
    "cycle through a subscript": (job("A", A=Expr('MY["A"] + MY["A"]')), "hides the attribute"),
    "cycle through a context": (job("A", A=Expr("countMatches(TARGET.A, {[x = 1], [x = 2]})")), "itself"),
    "exponential": (job("A0 > 0", **chain("{0} + {0}", 45)), "too large"),
    "doubling string": (job("size(A0) > 0", **chain("strcat({0}, {0})", 45, "x")), "too large"),
    "squaring string": (job(nested('replaceAll(".", {}, S)', 8, "S"), S="x" * 100), "too large"),
    "escaped again and again": (job(nested("string({{{}}})", 30, '"x"')), "too large"),
    "long chain": (job("A0 > 0", **chain("{0}", 2000)), "chain of more than"),
    "deep": (job(nested("({})", 200, "true")), "nested more than"),
    "deep in all": (job("A0 > 0", **chain("{0}" + " + 1" * 2000, 20)), "too large"),
    "wide": (job("1" + "+1" * 20_000), "more than 10,000"),
    "huge": (job("true" + " " * 2_000_000), "longer than"),
    "huge string": (job(DESIRED_Sites="a," * 1_000_000), "longer than"),
    "null character": (job(DESIRED_Sites="a\0b"), "DESIRED_Sites holds a character"),
    "slow regexp": (job(r'regexp("^(a|aa?)+$", TARGET.Label)'), "takes too long"),
    "slow regexp, long subject": (job('regexp("(a|aa?)+$", S)', S=("a" * 15 + "!") * 5000), "costly"),
    "slow regexp in a request": (
        job(RequestCpus=Expr("+".join([f'regexp("^(a|aa?)+$", "{SLOW_TO_REFUSE}")'] * 2))),
        "takes too long",
    ),
    "text for a request": (job(RequestMemory="2 GB"), 'RequestMemory is "2 GB"'),
    "negative": (job(RequestCpus=-1), "RequestCpus is -1"),
    "not a number": (job(MaxRuntime=float("nan")), "MaxRuntime is"),
    "astronomical": (job(RequestMemory=1e300), "RequestMemory is 1e+300"),
    "beyond an integer": (job(RequestDisk=10**30), "RequestDisk is too large"),
    "error": (job(RequestGPUs=Expr('"a" + 1')), "RequestGPUs is error"),
}


@pytest.mark.parametrize("case", BROKEN)
def test_it_affects_only_itself(case):
    ad, cause = BROKEN[case]
    sound = [job(), job(DESIRED_Sites="entry3"), job("A > 0", A=Expr("B"), B=1)]
    matches = matched([sound[0], ad, *sound[1:]], OFFERS, slots=[live_slot(OFFERS[3])], match=RULE)
    assert list(matches.broken) == [1]
    assert cause in matches.reason(1)
    assert matches.reason_at(1, 0) == matches.reason(1)
    assert len(matches.reason(1)) < 400
    assert matches.fits.sum(axis=1).tolist() == [20, 0, 1, 20]
    assert not matches.maybe.any()
    assert matches.slots()[0][:, 0].tolist() == [True, False, True, True]


def test_complaint_15_bad_expressions_do_not_stop_the_frontend():
    config = FrontendConfig(match=RULE)
    shapes = group_jobs([*(ad for ad, _ in BROKEN.values()), *[job()] * 80], config)
    assert "Memory" in slot_attributes(config, shapes)
    decided = plan(Snapshot(0, OFFERS, shapes), config)
    assert sum(entry.wanted for entry in decided.entries) == 10
    assert sum(unmatched.jobs for unmatched in decided.unmatched) == len(BROKEN)


def test_each_of_many_broken_jobs_is_found():
    jobs = [
        job("A > 0", A=Expr(f"A + {n % 7}") if n % 3 == 0 else n, RequestMemory=n + 1) for n in range(600)
    ]
    assert sorted(matched(jobs, OFFERS).broken) == list(range(0, 600, 3))


def test_jobs_that_would_form_a_cycle_only_together_are_sound():
    jobs = [job("A > TARGET.Cpus", A=Expr("B"), B=n) for n in range(9)]
    jobs += [job("A > TARGET.Cpus", A=n, B=Expr("A")) for n in range(9)]
    matches = matched(jobs, [offer(cpus=n) for n in range(1, 9)])
    assert not matches.broken
    assert matches.fits.sum(axis=1).tolist() == [0, *range(8)] * 2


@pytest.mark.parametrize(
    "text", ["1" + " + 1" * 4900, "!" * 300 + "true", nested("!({} || 0 > Cpus)", 60, "true")], ids=len
)
def test_the_largest_allowed_expressions_get_the_evaluators_answer(text):
    matches = matched([job(text)], OFFERS)
    assert not matches.broken
    assert matches.fits.all() == (reference_truth(text, {}, {"Cpus": 8}) is True)


def test_a_long_list_of_excluded_machines_is_evaluated():
    text = " && ".join(f'TARGET.Machine =!= "node{number}.example.org"' for number in range(500))
    assert matched([job(text)], OFFERS).fits.all()


def test_a_slots_broken_attribute_is_not_blamed_on_jobs():
    bad, good = {"HasX": Expr("HasX + HasX")}, {"HasX": True}
    slots = [live_slot(OFFERS[0], **bad), live_slot(OFFERS[1], **good)]
    matches = matched([job("HasX")], OFFERS[:2], learned={"entry0": [bad], "entry1": [good]}, slots=slots)
    accepts, kind = matches.slots()
    assert not matches.broken
    assert matches.fits.tolist() == accepts[:, kind].tolist() == [[False, True]]


def test_a_cycle_through_a_live_slot_is_not_evaluated():
    slot = live_slot(OFFERS[0], Echo=Expr("TARGET.A + TARGET.A"))
    matches = matched([job("A =!= 1", A=Expr("TARGET.Echo + TARGET.Echo")), job()], OFFERS, slots=[slot])
    assert matches.slots()[0].tolist() == [[False], [True]]


def test_a_broken_deferral_time_does_not_stop_grouping():
    config = FrontendConfig()
    shapes = group_jobs([job(DeferralTime=Expr("DeferralTime + DeferralTime")), job()], config)
    assert [shape.jobs for shape in shapes] == [1, 1]
