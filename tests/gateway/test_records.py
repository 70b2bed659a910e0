import asyncio
import json
from dataclasses import replace

import pytest
from support.storage import sample_job

from kuntur.gateway.audit import Audit
from kuntur.gateway.description import RefusalError
from kuntur.gateway.store import Store, open_database


@pytest.fixture
def store(tmp_path):
    made = Store(open_database(tmp_path / "gateway.db"))
    yield made
    made.db.close()


def test_a_clean_is_not_undone_by_one_who_read_the_job_before_it(store):
    async def race():
        await store.save(replace(sample_job(), id="a", entered=1, expires=1))
        (expiring,) = store.expired(2, 10)
        owners = store.get("a")
        owners.cleaned = True
        await store.save(owners)
        await store.save(expiring)

    asyncio.run(race())
    assert store.db.execute("SELECT cleaned FROM jobs").fetchone()[0] == 1


def test_a_job_that_cannot_be_recorded_stops_no_other(store):
    bad, good = sample_job(owner="half a pair \ud800"), sample_job()

    async def both():
        async with asyncio.timeout(5):
            return await asyncio.gather(store.save(bad), store.save(good), return_exceptions=True)

    assert [type(outcome) for outcome in asyncio.run(both())] == [RefusalError, type(None)]
    assert [job.id for job in store.unfinished()] == [good.id]


def test_a_flood_of_denials_does_not_fill_the_audit_log(tmp_path):
    audit = Audit(tmp_path)
    for address in [*["192.0.2.1"] * 1000, "192.0.2.2"]:
        audit.denial("arc", address, reason="no")
    *_, last_listed, other = lines = list(map(json.loads, audit.file.read_text().splitlines()))
    assert (len(lines), "further" in last_listed, other["address"]) == (61, True, "192.0.2.2")
