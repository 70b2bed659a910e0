"""Whatever the order and the grouping in which records come, the ledger ends the same."""

import tempfile
from contextlib import closing
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st
from support.job_ads import MARCH

from kuntur.accounting.config import AccountingConfig
from kuntur.accounting.job import Job, Source, Traits
from kuntur.accounting.ledger import Ledger
from kuntur.accounting.merge import merged
from kuntur.accounting.period import Period
from kuntur.accounting.report import GROUPS, report

CONFIG = AccountingConfig(
    site="Example",
    benchmark={"type": "HS06", "per_core": 10},
    outgoing="out",
    publish_from="2026-01-01",
    nodes={"a": 5},
)
words, small = st.sampled_from(["", "a", "b"]), st.integers(0, 2)
kinds, one_or_two = st.sampled_from(["allocation", "payload"]), st.integers(1, 2)
traits = st.builds(Traits, st.integers(1, 5), kinds, *[words] * 7, one_or_two, one_or_two, *[small] * 4)
starts, ends = st.integers(MARCH - 4, MARCH - 2), st.integers(MARCH - 1, MARCH + 1)
times = [starts, ends, st.sampled_from([0, 3600, 7200]), st.sampled_from([-1, 0, 3600])]
jobs = st.builds(Job, st.sampled_from("xyz"), traits, words, *times, *[small] * 5)


def contents(batches):
    with tempfile.TemporaryDirectory() as folder, closing((ledger := Ledger(Path(folder), CONFIG)).db) as db:
        db.execute("PRAGMA synchronous = OFF")
        for batch in batches:
            with ledger.transaction():
                ledger.add(batch)
        rows = [
            (name, ledger.traits(traits), *rest)
            for _, name, traits, *rest in db.execute("SELECT * FROM jobs")
        ]
        return sorted(rows), report(ledger, list(GROUPS), Period(), {})


@settings(derandomize=True, max_examples=30, deadline=None, database=None)
@given(st.lists(jobs, min_size=2, max_size=8), st.randoms(use_true_random=False))
def test_order_does_not_matter(records, random):
    shuffled = random.sample(records * 2, 2 * len(records))
    rows, figures = contents([records])
    assert contents([each] for each in shuffled) == (rows, figures)
    whole = [merged(each for each in records if each.id == name) for name in {each.id for each in records}]
    assert contents([whole]) == (rows, figures) and len(rows) == len(whole)


def test_the_batch_system_knows_the_times_and_the_gateway_the_user():
    batch = Job("x", Traits(Source.HTCONDOR, account="guest", cores=8, hepspec=11), "wn1", 10, 30, 20, 15)
    gateway = Job("x", Traits(Source.GATEWAY, user="robot", vo="astro", queue="main"), "", 12, 28, 16, 14, 99)
    assert merged([gateway, batch]) == batch._replace(
        traits=batch.traits._replace(user="robot", vo="astro", queue="main"), memory=99
    )
