"""The installed command, killed at any moment; and the service, on real schedds, pilots and gateways."""

import os
import random
import signal
import sqlite3
import time
from collections import Counter

import pytest
from support import gateway, slurm_accounting
from support.apel import SECTION, take_records
from support.batch_pool import BatchPool
from support.gateway import GUEST, Site, script, shell_job
from support.grid import Grid, eventually, local_pool
from support.job_ads import ad, as_history
from support.needs import needs_programs

# A second and a half of CPU time.
BUSY = "until [ $(cut -d' ' -f14 /proc/$$/stat) -ge 150 ]; do for i in $(seq 30000); do :; done; done"


def stored(grid, query):
    """None while there is no ledger."""
    if (file := grid.state / "accounting/accounting.db").exists():
        db = sqlite3.connect(file)
        try:
            return db.execute(query).fetchone()[0]
        except sqlite3.OperationalError:
            return None
        finally:
            db.close()
    return None


def totals(grid, view="allocations"):
    return grid.json("accounting", "report")["totals"][view]


def test_kill_9_loses_nothing_and_doubles_nothing(tmp_path):
    grid, count, rng = Grid(tmp_path, SECTION + "max_records = 10"), 48_000, random.Random(1)
    records = [
        as_history(ad("NUMBER")),
        *[as_history(ad("NUMBER", end=10**9))] * 7,
    ]  # one in 8 is to be published
    with (tmp_path / "history").open("w") as history:
        history.writelines(records[n % 8].replace("NUMBER", str(n)) for n in range(count))
    sent, kills = [], Counter()
    progress = {
        "ingest": lambda: stored(grid, "SELECT max(number) FROM jobs"),
        "publish": lambda: stored(grid, "SELECT max(value) FROM facts WHERE name = 'sent jobs'"),
    }
    for verb, words in (("ingest", ["history"]), ("publish", [])):
        for _ in range(3):
            before, process = progress[verb](), grid.start("accounting", verb, *words)
            while process.poll() is None and progress[verb]() == before:
                time.sleep(0.005)
            time.sleep(rng.uniform(0, 0.03))
            process.kill()
            process.communicate()
            kills[verb] += process.returncode == -signal.SIGKILL
            sent += take_records(tmp_path / "outgoing")
        grid("accounting", verb, *words)
    sent += take_records(tmp_path / "outgoing")
    assert min(kills.values()) >= 1
    assert len(sent) == len({each["LocalJobId"] for each in sent}) == count / 8
    assert totals(grid)["core_hours"] == count
    assert not [file for file in (tmp_path / "outgoing").rglob("*") if file.is_file()]
    (tmp_path / "history").unlink()


def test_the_service_takes_in_pilots_and_their_jobs_and_sends_on_its_schedule(make_grid, tmp_path):
    sender = script(tmp_path / "send", f"touch '{tmp_path}/sent'")
    settings = f'interval = 1\npublish_every = 1\nsend = ["{sender}"]\n[accounting.nodes]\n"*" = 20'
    entry = 'cpus = 2\nmax_pilots = 1\nattrs = { GLIDEIN_Site = "Campus" }'
    grid = make_grid(local_pool('vo = "astro"', entry, idle="2s", rest=SECTION + settings))
    grid("run", grid.job_file(BUSY))
    os.kill(grid.pid("accounting"), signal.SIGKILL)
    (record,) = eventually(lambda: take_records(grid.folder / "outgoing"))
    assert (record["VO"], record["Processors"], record["ServiceLevel"]) == ("astro", 2, 20)
    assert record["WallDuration"] >= 3 and 1 <= record["CpuDuration"] <= 4
    eventually(lambda: stored(grid, "SELECT count(*) FROM jobs") == 2)
    report = grid.json("accounting", "report", "--by", "vo,site,entry")
    (payload,), (pilot,) = report["payloads"], report["pilots"]
    assert (payload["vo"], payload["site"], payload["entry"], payload["jobs"]) == (
        "astro",
        "Campus",
        "here",
        1,
    )
    assert report["totals"]["allocations"]["core_hours"] == pilot["core_hours"] > payload["core_hours"] > 0
    assert pilot["idle_core_hours"] > pilot["working_core_hours"] > 0
    assert (tmp_path / "sent").exists() and grid.json("status")["problems"] == []
    script(sender, "echo no route >&2; exit 1")
    eventually(lambda: grid.json("status")["problems"] == ["accounting: send failed: no route"])


def test_a_gateway_and_its_htcondor_pool(open_folder):
    """Each job is in the gateway's log, the history or a rotation, a per-job file and the schedd's answer."""
    (per_job := open_folder / "per-job").mkdir()
    per_job.chmod(0o777)
    pool = BatchPool(open_folder / "pool")
    with pool.config.open("a") as config:
        config.write(f"PER_JOB_HISTORY_DIR = {per_job}\nMAX_HISTORY_LOG = 6000\nMAX_HISTORY_ROTATIONS = 9\n")
    scale = script(open_folder / "scale", 'sed -i "s/^WallTime=.*/WallTime=99999s/" "$1/job.$2.diag"')
    callout = f'[[gateway.callouts]]\nstate = "FINISHING"\ncommand = ["{scale}", "%C", "%I"]\n'
    config = gateway.site(queue=f'kind = "htcondor"\n{pool.toml}', rest=callout + SECTION)
    with pool, Site(open_folder / "site", config) as site:
        client = site.client(site.token("analyst", "--group", "/astro/uk"))
        client.run(shell_job("sleep 1", "(count=2)"))
        site("accounting", "ingest")
        (first,) = take_records_after_publishing(site)
        assert (first["VO"], first["GlobalUserName"], first["ServiceLevel"]) == ("astro", "analyst", 14.5)
        assert first["Processors"] == 2 and 1 <= first["WallDuration"] < 1000
        whole = client.submit(shell_job("true", "(exclusiveexecution=yes)"))
        client.reach(whole, "FINISHED")
        eventually(lambda: len(list(per_job.glob("history.*"))) == 2)
        assert list((pool.folder / "spool").glob("history.*"))
        assert site.json("accounting", "ingest", pool.folder / "spool/history")["new"] == 1
        assert site.json("accounting", "ingest", per_job)["known"] == 2
        site.configure(config + "[[accounting.schedds]]\n" + pool.toml)
        assert [site.json("accounting", "ingest")["known"] for _ in range(2)] == [2, 1]
    again, second = sorted(take_records_after_publishing(site), key=lambda each: each["Processors"])
    assert all(again[key] == first[key] for key in ("LocalJobId", "EndTime", "VO", "GlobalUserName"))
    assert (again["ServiceLevel"], again["LocalUserId"]) == (14.5 * 1.25, GUEST)
    assert (second["Processors"], second["VO"], totals(site)["jobs"]) == (8, "astro", 2)


def take_records_after_publishing(grid):
    grid("accounting", "publish")
    return take_records(grid.folder / "outgoing")


@pytest.fixture
def cluster(open_folder):
    needs_programs(*slurm_accounting.PROGRAMS)
    with slurm_accounting.AccountedSlurm(open_folder / "slurm") as running:
        yield running


def test_slurm_with_pilots_and_a_gateway(cluster, open_folder):
    def sbatch(*words):
        return cluster("sbatch", "--parsable", "--output=/dev/null", *words).strip()

    pilots = (
        '[frontend]\nidle_timeout = 1\n[factory.entries.campus]\nkind = "slurm"\ncpus = 3\nmax_pilots = 1\n'
    )
    config = gateway.site(queue='kind = "slurm"', rest=pilots + SECTION)
    with Site(open_folder / "site", config, env=cluster.env) as site:
        sbatch("--array=0-1", "--wrap=true")
        sbatch("-c4", "--job-name=a|b JobState=X", "--wrap=srun true")
        cluster("scancel", sbatch("--partition=closed", "--wrap=true"))
        flag = open_folder / "second-run"
        requeued = sbatch(
            "-c5", "--requeue", f"--wrap=[ -e {flag} ] || {{ sleep 1; touch {flag}; sleep 600; }}"
        )
        client = site.client()
        job = client.submit(shell_job("true", "(count=2)"))
        site("run", site.job_file())
        eventually(flag.exists)
        cluster("scontrol", "requeue", requeued)
        eventually(lambda: requeued in cluster.jobs("PENDING"))
        cluster("scontrol", "update", f"job={requeued}", "StartTime=now")
        client.reach(job, "FINISHED")
        eventually(lambda: not cluster.jobs() and list((site.state / "factory").glob("usage/*")))
        ends = ("--duplicates", "--allocations", "--noheader", "--format=End")
        eventually(lambda: len(listed := cluster.sacct(*ends).split()) == 8 and "Unknown" not in listed)
    assert site.json("accounting", "ingest")["set_aside"] == 0 and totals(site)["jobs"] == 2
    assert site.json("accounting", "ingest", cluster.completions)["new"] == 5
    fields = "--format=JobName,JobID,User,Start,End,Elapsed,TotalCPU,NCPUS,NodeList"
    (dump := open_folder / "dump").write_text(cluster.sacct("-p", "--duplicates", fields, TZ="Asia/Kolkata"))
    assert site.json("accounting", "ingest", dump, "--timezone", "Asia/Kolkata")["new"] == 0
    site.configure(
        config.replace("2026-01-01", time.strftime("%Y-%m-%d", time.gmtime(time.time() - 86400)))
        + "sacct = true"
    )
    asked = site.json("accounting", "ingest")
    assert (asked["new"], asked["changed"] + asked["known"], asked["set_aside"]) == (0, 7, 0)
    records = take_records_after_publishing(site)
    assert sorted(each["Processors"] for each in records) == [1, 1, 2, 3, 4, 5, 5]
    assert totals(site, "pilots")["jobs"] == totals(site, "payloads")["jobs"] == 1
