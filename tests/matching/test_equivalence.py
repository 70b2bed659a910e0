"""Every fast path gives what HTCondor's evaluator gives, pair by pair."""

import time
from collections import Counter
from functools import partial

from hypothesis import given
from matching_kit import (
    job,
    live_slot,
    matched,
    offer,
    reference_group,
    reference_rules_hold,
    reference_truth,
)
from matching_strategies import ads, examples, expression, frontend, randoms

from kuntur.condor.ads import Expr
from kuntur.frontend.config import FrontendConfig
from kuntur.frontend.matching import group_jobs, offered_slot, start_expression
from kuntur.frontend.matching.grid import grid
from kuntur.frontend.matching.logic import TRUTH
from kuntur.frontend.matching.table import Table

TRUTHS = [False, True, "undefined", "error"]


@examples(400)
@given(randoms)
def test_all_four_truths_of_any_expression(rng):
    text, share = expression(rng), rng.choice([0, 0, 0.15])
    jobs, slots = ads(rng, 9, share), ads(rng, 8, share)
    outcomes = grid(text, Table.of(jobs), Table.of(slots), time.time()).expanded() & TRUTH
    expected = [[reference_truth(text, ad, slot) for slot in slots] for ad in jobs]
    assert [[TRUTHS[cell] for cell in row] for row in outcomes] == expected, text


def _jobs(rng, count):
    texts = [None, expression(rng), expression(rng, depth=0)]
    return [job(rng.choice(texts), RequestMemory=rng.choice([1, 4000, 9000])) | ad for ad in ads(rng, count)]


def _offers(rng, count):
    constants = [{k: v for k, v in ad.items() if not isinstance(v, Expr | None)} for ad in ads(rng, count, 0)]
    return [offer(f"e{n}", memory=rng.choice([4000, 9000]), **attrs) for n, attrs in enumerate(constants)]


def _accepts(config, group, ad, slot):
    return (
        group >= 0
        and reference_rules_hold(config, group, ad, slot)
        and reference_truth("Requirements", ad, slot) is True
    )


@examples(60)
@given(randoms)
def test_fits_and_reasons(rng):
    jobs, offers, settings = _jobs(rng, 10), _offers(rng, 7), frontend(rng)
    config, matches = FrontendConfig(**settings), matched(jobs, offers, **settings)
    groups = [reference_group(config, ad) for ad in jobs]
    assert not matches.broken
    assert matches.group.tolist() == groups
    assert not (matches.fits & matches.maybe).any()
    for row, ad in enumerate(jobs):
        expected = [_accepts(config, groups[row], ad, offered_slot(entry)) for entry in offers]
        assert matches.fits[row].tolist() == expected
        assert [not matches.reason_at(row, column) for column in range(len(offers))] == expected
        assert bool(matches.reason(row)) != any(expected)


@examples(60)
@given(randoms)
def test_what_a_scout_may_find_is_never_ruled_out_beforehand(rng):
    jobs, offers, settings = _jobs(rng, 8), _offers(rng, 5), frontend(rng)
    learned = {entry.name: ads(rng, 2, 0) for entry in offers}
    before, after = matched(jobs, offers, **settings), matched(jobs, offers, learned=learned, **settings)
    assert not (after.fits & ~before.fits & ~before.maybe).any()
    assert not after.maybe.any()


@examples(60)
@given(randoms)
def test_live_slots(rng):
    jobs, settings = _jobs(rng, 8), frontend(rng)
    config = FrontendConfig(**settings)
    names = list(config.all_groups)
    slots = [live_slot(offer(), rng.choice([*names, "gone"]), **ad) for ad in ads(rng, 9)]
    accepts, kind = matched(jobs, [offer()], slots=slots, **settings).slots()
    assert accepts[:, kind].tolist() == [
        [slot.group in names and _accepts(config, names.index(slot.group), ad, slot.ad) for slot in slots]
        for ad in jobs
    ]


@examples(60)
@given(randoms)
def test_grouping_changes_no_answer(rng):
    offers, settings = _offers(rng, 4), frontend(rng)
    few = [ad | {"M": 1} if "m" not in map(str.lower, ad) else ad for ad in _jobs(rng, 4)]
    twins = [{**ad, name: same} for ad in few for name in ad if ad[name] == 1 for same in (1, 1.0, True)]
    jobs = rng.choices(few + twins, k=40)
    shapes = group_jobs(jobs, FrontendConfig(**settings))

    def answers(ads, counts):
        matches, tally = matched(ads, offers, **settings), Counter()
        for row, count in enumerate(counts):
            tally[matches.group[row], *matches.fits[row], *matches.maybe[row], *matches.need[row]] += count
        return tally

    assert answers([s.ad for s in shapes], [s.jobs for s in shapes]) == answers(jobs, [1] * len(jobs))


def _leaves_undefined_alone(ad, slot):
    """START takes a job's attribute that is undefined for one that the job lacks."""
    undefined = {name.lower() for name in ad if reference_truth(f"MY.{name}", ad, slot) == "undefined"}
    return undefined.isdisjoint(map(str.lower, slot))


@examples(100)
@given(randoms)
def test_start_means_what_the_rules_mean(rng):
    config = FrontendConfig(**frontend(rng))
    # A query is over the job alone, which START can only follow while the job does not look at the slot.
    jobs, slots = ads(rng, 5, 0 if config.groups else 0.15), ads(rng, 4)
    for index, name in enumerate(config.all_groups):
        start = start_expression(config, name)
        assert "\n" not in start
        for ad in jobs:
            for slot in filter(partial(_leaves_undefined_alone, ad), slots):
                started = reference_truth(start, slot, ad) is True
                assert started == reference_rules_hold(config, index, ad, slot), (start, ad, slot)
