"""The gateway in front of a real Slurm, in good times and bad."""

import contextlib
import os
import random
import signal
import threading
from collections import Counter

import httpx
import pytest
from support import gateway
from support.gateway import GUEST, OVER, Site, script, shell_job
from support.grid import eventually

QUEUES = f"""
[gateway.queues.patched]
kind = "slurm"
partition = "main"
projects = {{ somebody = "other", "{GUEST}" = "atlas-ana", "*" = "grid-prod" }}
min_memory = "3936MB"
default_disk = "10GB"
disk_gres = "localtmp"
constraint = "grid&cvmfs"

[gateway.queues.short]
kind = "slurm"
partition = "short"

[gateway.queues.closed]
kind = "slurm"
partition = "closed"

[gateway.rte]
folders = ["rte"]
"""
STAGE_ZERO = (
    'if [ "$1" = 0 ]; then joboption_queue=short; joboption_rsl_project=by-rte; joboption_memory=123; fi'
)


@pytest.fixture(scope="module")
def site(module_folder, slurm):
    script(module_folder / "site/rte/ENV/SITE", STAGE_ZERO)
    config = gateway.site(queue='kind = "slurm"\ntimeout = 3', rest=QUEUES)
    with Site(module_folder / "site", config, env=slurm.env) as running:
        yield running


@pytest.fixture
def client(site):
    return site.client()


def in_slurm(slurm, client, job):
    return slurm.facts(eventually(lambda: client.info(job).get("LocalIDFromManager")))


def submissions(slurm, job):
    return sum(name.endswith(job) for name in slurm.names())


def test_the_talks_patch_is_plain_configuration(slurm, client):
    job = client.submit(
        shell_job("id -un", '(queue="patched")(count=2)(memory=1000)(disk=20000)(project="mine")')
    )
    facts = in_slurm(slurm, client, job)
    assert (facts["Account"], facts["Features"], facts["MinMemoryNode"]) == (
        "atlas-ana",
        "grid&cvmfs",
        "7872M",
    )
    assert facts["TresPerNode"].endswith("localtmp:20")
    plain = client.submit(shell_job("true", '(queue="patched")'))
    assert in_slurm(slurm, client, plain)["TresPerNode"].endswith("localtmp:10")
    client.reach(job, "FINISHED")
    assert client.read(job) == f"{GUEST}\n"


def test_cores_whole_nodes_gpus_and_wall_time_carry_through(slurm, client):
    asked = {
        "(count=4)(walltime=5400)": {"NumCPUs": "4", "NumNodes": "1", "TimeLimit": "01:30:00"},
        '(exclusiveexecution="yes")': {"NumCPUs": "16"},
        "(priority=80)": {"Nice": "20"},
    }
    for more, wanted in asked.items():
        assert wanted.items() <= in_slurm(slurm, client, client.run(shell_job("true", more))).items()
    gpus = client.run(shell_job("echo $CUDA_VISIBLE_DEVICES", '(coprocessor="gpu:2")'))
    assert client.read(gpus) == "0,1\n"


def test_stage_zero_changes_what_slurm_is_asked_for(slurm, client):
    facts = in_slurm(slurm, client, client.run(shell_job("true", '(runtimeenvironment="ENV/SITE")')))
    assert (facts["Partition"], facts["Account"], facts["MinMemoryNode"]) == ("short", "by-rte", "123M")


def test_job_text_reaches_no_sbatch_header(slurm, client):
    text = "x\n#SBATCH --partition=closed\n#PBS -q closed\n"
    job = client.run(
        f'&(executable="/bin/echo")(arguments="{text}")(environment=("A" "{text}"))(project="a --partition=closed")'
    )
    assert in_slurm(slurm, client, job)["Partition"] == "main"


def test_a_job_that_slurm_refuses_or_can_never_start_fails_with_the_reason(client):
    too_big = client.submit(shell_job("true", "(memory=999999)"))
    too_long = client.submit(shell_job("true", '(queue="short")(walltime=3600)'))
    assert "the batch system refused it: sbatch" in client.end(too_big)["Error"]
    assert "Slurm will never start it" in client.end(too_long)["Error"]


def test_a_queued_job_says_why_and_can_be_killed(slurm, client):
    job = client.submit(shell_job("true", '(queue="closed")'))
    eventually(lambda: "PartitionDown" in client.waits(job))
    handle = client.info(job)["LocalIDFromManager"]
    slurm("scontrol", "hold", handle)
    client.reach(job, "HELD")
    client.act("kill", job)
    assert (client.end(job)["state"], slurm.facts(handle)["JobState"]) == ("KILLED", "CANCELLED")


def test_a_job_that_slurm_ends_fails_and_is_not_submitted_again(slurm, client, gate):
    job = client.submit(shell_job(gate.wait))
    eventually(lambda: gate.arrivals)
    slurm("scancel", in_slurm(slurm, client, job)["JobId"])
    assert client.end(job)["Error"] == "the batch system ended it: cancelled"
    assert submissions(slurm, job) == 1


def test_jobs_outlast_a_batch_system_that_is_down(site, slurm, client, gate):
    running = client.submit(shell_job(gate.wait))
    client.reach(running, "RUNNING")
    with slurm.down():
        waiting = [client.submit(shell_job("true")) for _ in range(3)]
        eventually(lambda: all("the batch system: s" in client.waits(job) for job in [running, *waiting]))
        assert [client.state(job) for job in (running, *waiting)] == ["RUNNING", *["SUBMITTING"] * 3]
        eventually(lambda: "the batch system" in "".join(site.json("status")["problems"]))
    gate.open()
    for job in (running, *waiting):
        assert (client.end(job)["state"], submissions(slurm, job)) == ("FINISHED", 1)
    eventually(lambda: not site.json("status")["problems"])


def test_a_submission_that_lands_after_its_timeout_is_not_repeated(slurm, client):
    slurm.controller.send_signal(signal.SIGSTOP)
    try:
        job = client.submit(shell_job("true"))
        eventually(lambda: "did not answer" in client.waits(job))
    finally:
        slurm.controller.send_signal(signal.SIGCONT)
    assert (client.end(job)["state"], submissions(slurm, job)) == ("FINISHED", 1)


def test_a_restart_adopts_a_job_that_ended_meanwhile(site, slurm, client, gate):
    job = client.submit(shell_job(f"{gate.wait}; echo done"))
    client.reach(job, "RUNNING")
    site("down")
    gate.open()
    eventually(lambda: not slurm.jobs())
    site.up()
    assert (client.end(job)["state"], client.read(job)) == ("FINISHED", "done\n")


@pytest.mark.parametrize("kind", ["slurm", "local"])
def test_kill_9_under_load_loses_no_accepted_job_and_runs_none_twice(make_site, slurm, open_folder, kind):
    runs = gateway.writable(open_folder / "runs")
    config = gateway.site(queue=f'kind = "{kind}"\nmax_jobs = 12')
    site = make_site(config, env=slurm.env)
    client, accepted, dice = site.client(), [], random.Random(4)
    for _ in range(3):
        service, before, burst = site.pid("gateway"), len(accepted), dice.randint(5, 14)
        killer = threading.Timer(dice.uniform(0, 0.05), os.kill, [service, signal.SIGKILL])
        with contextlib.suppress(httpx.TransportError):
            while True:
                accepted.append(client.submit(shell_job(f"echo $GRID_GLOBAL_JOBID >> {runs}/all")))
                if len(accepted) == before + burst:
                    killer.start()
        killer.join()
        site.await_answer()
    known = [job["id"] for job in client.http.get("/jobs").json()["job"]]
    eventually(lambda: all(item["state"] in OVER for item in client.act("status", *known)))
    assert set(accepted) <= set(known)
    assert {client.end(job).get("Error") for job in known} == {None}
    assert Counter(url.rpartition("/")[2] for url in (runs / "all").read_text().split()) == Counter(known)
    if kind == "slurm":
        assert {submissions(slurm, job) for job in known} == {1}
