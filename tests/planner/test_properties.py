from collections import Counter
from dataclasses import replace
from random import Random

import pytest
from planner_kit import HOUR, NOW, entry, have, jobs, requests, situation, slot

from kuntur.core.messages import Health
from kuntur.factory.obey import obey
from kuntur.frontend.planner import placement, plan
from kuntur.frontend.planner.bins import Bins

SEEDS = range(60)
GROUPS = ("red", "blue")


def random_situation(random, fresh=False):
    names = [f"site{i}" for i in range(random.randint(1, 6))]
    offers, slots = [], []
    for name in names:
        pilots = [
            have(
                random.choice([0, 3]),
                random.randint(0, 2),
                random.randint(0, 1),
                random.choice([0, HOUR]),
                group,
            )
            for group in (() if fresh else GROUPS)
        ]
        slots += [
            slot(name, random.randint(0, 4), 4, group=p.group) for p in pilots for _ in range(p.running - 1)
        ]
        size = random.choice([(1, 4, 0), (8, 16, 0), (8, 64, 0), (16, 32, 2)])
        settings = {"max_pilots": random.randint(12, 60), "max_queued": random.choice([6, 100])}
        health = Health(random.choice([None, 5, 900]), random.choice([0, 0, 0, 1, 4]))
        offers.append(
            entry(name, *size, health=health, pilots=pilots, priority=random.randint(0, 1), **settings)
        )
    shapes = [
        jobs(
            random.choice([1, 7, 150]),
            random.choice([1, 1, 3, 8]),
            random.choice([0.5, 2, 5.5, 20]),
            random.choice([0, 0, 0, 1]),
            Team=random.choice(GROUPS),
            Sites=",".join(random.sample(names, random.randint(1, len(names)))),
        )
        for _ in range(random.randint(1, 7))
    ]
    groups = {
        name: {
            "query": f'Team == "{name}"',
            "max_pilots": random.choice([None, 40]),
            "min_pilots": random.choice([0, 2]),
        }
        for name in GROUPS
    }
    return situation(offers, shapes, slots, groups=groups, max_pilots=random.choice([None, 75]))


def carry_out(offers, orders, start=lambda queued: 0):
    changes = {(order.request.entry, order.request.group): order.submit - order.cancel for order in orders}

    def after(offer, group):
        old = next((p for p in offer.pilots if p.group == group), have(group=group))
        queued = old.queued + changes.get((offer.name, group), 0)
        started = start(queued)
        return replace(
            old,
            queued=queued - started,
            running=old.running + started,
            starting=old.starting + ("new",) * started,
            oldest_queued=old.oldest_queued if old.queued else NOW,
        )

    return [replace(offer, pilots=tuple(after(offer, group) for group in GROUPS)) for offer in offers]


@pytest.mark.parametrize("seed", SEEDS)
def test_each_job_is_counted_once_and_each_entry_has_a_reason(seed):
    snapshot, config = random_situation(Random(seed))
    for index, shape in enumerate(snapshot.shapes):
        places = placement(snapshot, config, index)
        waiting = max((place.jobs for place in places if place.kind == "waiting"), default=0)
        assert sum(place.jobs for place in places if place.kind != "waiting") + waiting == shape.jobs
        assert not any("first pilot" in place.reason for place in places), "a job waits though there is room"
    result = plan(snapshot, config)
    assert all(entry.reason and (entry.pressure or not entry.wanted) for entry in result.entries)


@pytest.mark.parametrize("seed", SEEDS)
def test_the_pilots_wanted_hold_the_jobs_put_in_them(seed):
    snapshot, config = random_situation(Random(seed), fresh=True)
    put = Counter()
    for index, shape in enumerate(snapshot.shapes):
        for kind, name, count, _ in placement(snapshot, config, index):
            if kind == "new":
                assert name in shape.ad["Sites"].split(",")
                for resource in "RequestCpus", "RequestMemory", "RequestGPUs":
                    put[name, resource] += count * shape.ad[resource]
    for offer, asked in zip(snapshot.offers, plan(snapshot, config).entries, strict=True):
        assert put[offer.name, "RequestCpus"] <= asked.wanted * offer.size.cpus
        assert put[offer.name, "RequestMemory"] <= asked.wanted * offer.size.memory
        assert put[offer.name, "RequestGPUs"] <= asked.wanted * offer.size.gpus


@pytest.mark.parametrize("seed", SEEDS)
def test_runs_of_bins_pack_as_single_bins_would(seed):
    random = Random(seed)
    room = (64, 200, 300, 4)
    needs = [
        (random.randint(1, 9), random.randint(1, 70), random.randint(0, 99), random.choice([0, 0, 1]), 0)
        for _ in range(8)
    ]
    bins, singles = Bins(), []
    for need in needs:
        count = random.randint(1, 30)
        holds = sum(min(run[r] // need[r] for r in range(4) if need[r]) * run[5] for run in bins.runs)
        placed = bins.top_up(need, count)
        assert placed == min(count, holds)
        assert bins.open((*room, 0, count), need, count - placed) == count - placed
        singles += [need] * count
        assert all(min(run[:4]) >= 0 for run in bins.runs)
    for r in range(4):
        assert (
            sum(need[r] for need in singles) + sum(run[r] * run[5] for run in bins.runs)
            <= bins.opened * room[r]
        )


@pytest.mark.parametrize("seed", SEEDS)
def test_no_limit_is_overshot_when_plans_and_requests_lag(seed):
    random = Random(seed)
    snapshot, config = random_situation(random)
    history, asked = [snapshot.offers], []
    for _ in range(6):
        asked += [requests(plan(replace(snapshot, offers=random.choice(history[-3:])), config), config)]
        orders = obey(history[-1], random.choice(asked[-2:]), NOW)
        for offer in carry_out(history[-1], orders):
            assert sum(p.queued for p in offer.pilots) <= offer.max_queued
            assert sum(p.queued + p.running for p in offer.pilots) <= offer.max_pilots
        history.append(carry_out(history[-1], orders, start=lambda queued: random.randint(0, queued)))
        held = Counter()
        for pilots in (p for offer in history[-1] for p in offer.pilots):
            held[pilots.group] += pilots.queued + pilots.running
        assert held.total() <= (config.max_pilots or held.total())
        assert all(held[name] <= (group.max_pilots or held[name]) for name, group in config.groups.items())


@pytest.mark.parametrize("seed", SEEDS)
def test_while_nothing_changes_the_orders_die_out(seed):
    snapshot, config = random_situation(Random(seed))
    for _ in range(12):
        orders = obey(snapshot.offers, requests(plan(snapshot, config), config), NOW)
        snapshot = replace(snapshot, offers=carry_out(snapshot.offers, orders))
    assert not orders
