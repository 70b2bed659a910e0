"""What the gateway's and the factory's stores hold from before they kept usage logs."""

import json
import sqlite3
from contextlib import closing

from support.job_ads import MARCH

from kuntur.accounting import usage_log
from kuntur.auth.identity import Identity
from kuntur.factory import ledger
from kuntur.factory.records import Pilot
from kuntur.gateway import store
from kuntur.gateway.description import Description
from kuntur.gateway.job import Job, State, Usage
from kuntur.gateway.usage import usage_record

SITE = json.dumps(["slurm", {}])


def ended_job(name, **usage):
    who = Identity("x509", "/CN=analyst", "/CN=CA", "astro")
    times = {"offered": MARCH - 9000, "entered": MARCH + 4000, "ended": MARCH + 4000}
    more = {"state": State.FINISHED, "site": SITE, "handle": "7", "usage": Usage(**usage), **times}
    return Job(name, "arc", who, "guest", Description("true"), MARCH - 9000, **more)


def test_each_counts_once_and_with_raw_times(office):
    (state := office.folder / "state/gateway/state").mkdir(parents=True)
    hour = {"started": MARCH, "ended": MARCH + 3600}
    scaled, logged = (ended_job(name, **hour, walltime=7200, user_time=3600) for name in "ab")
    with closing(store.open_database(state / "gateway.db")) as db:
        store.write(db, [scaled, logged, ended_job("never-ran")])
    line = usage_record(logged, Usage(**hour, walltime=3599, user_time=5), "Processors=4", MARCH + 4000)
    usage_log.append(state / "usage", [line])
    (factory := office.folder / "state/factory").mkdir()
    life = {"started": MARCH, "reported": MARCH + 100, "ended": MARCH + 130, "farewell": "idle"}
    row = vars(Pilot("p.0", "here", "cms", "main", SITE, MARCH, phase="done", handle="8", cpus=8, **life))
    with closing(sqlite3.connect(factory / "factory.db")) as db, db:
        db.executescript(";".join([*ledger._MIGRATIONS[:2], "PRAGMA user_version = 2"]))
        columns = [name for _, name, *_ in db.execute("PRAGMA table_info(pilots)")]
        db.execute(f"INSERT INTO pilots VALUES ({', '.join('?' * len(columns))})", [row[c] for c in columns])
    assert [office.json("ingest")["new"] for _ in range(2)] == [3, 0]
    found = [(each["Processors"], each["WallDuration"], each["CpuDuration"]) for each in office.publish()]
    assert sorted(found) == [(1, 3600, 1800), (4, 3599, 5), (8, 100, 0)]
