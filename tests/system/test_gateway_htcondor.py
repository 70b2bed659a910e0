"""A gateway in front of an HTCondor pool, with HTCondor's gridmanager at both of its doors."""

from pathlib import Path
from urllib.parse import urlsplit

import pytest
from support.batch_pool import BatchPool
from support.condor_client import CondorClient, Direct
from support.gateway import GUEST, Site, shell_job, site
from support.grid import eventually

from kuntur.condor.adfiles import parse_ads

IDLE, RUNNING, REMOVED, COMPLETED, HELD = range(1, 6)
SLOT = 'cat "$_CONDOR_MACHINE_AD"; sleep 1'  # or the pool may run a smaller job under the same claim
ROUTES = """
[gateway.routes.cloud]
requirements = 'remote_queue =?= "externalcloud"'
queue = "main"
set.WantExternalCloud = true
set.Requirements = { expr = "TARGET.XBatch =?= True" }

[gateway.routes.on-site]
queue = "main"
set.Requirements = { expr = "TARGET.XBatch =!= True && MY.Stuck =!= True" }
"""


@pytest.fixture(scope="module")
def pool(module_folder):
    with BatchPool(module_folder / "pool") as pool:
        yield pool


@pytest.fixture(scope="module")
def gateway(module_folder, pool):
    config = site(queue=f'kind = "htcondor"\n{pool.toml}', rest=ROUTES, doors='["arc", "condor"]')
    gateway = Site(module_folder / "site", config)
    try:
        yield gateway.up()
    finally:
        gateway.close()


@pytest.fixture(scope="module")
def client(module_folder, gateway):
    with CondorClient(module_folder / "client") as client:
        client.trust(gateway.variables["X509_CERT_DIR"])
        yield client


@pytest.fixture
def guest(gateway, client):
    return Direct(
        client, gateway.variables["KUNTUR_GATEWAY_SCHEDD"], credential(gateway, "BEARER_TOKEN_FILE")
    )


@pytest.fixture(scope="module", autouse=True)
def arc_jobs(gateway, client):
    """Sent at the start, for a gridmanager takes its time."""
    lines = "arguments = word\ntransfer_input_files = in\ntransfer_output_files = made"
    return [
        client.submit(
            f"arc {urlsplit(gateway.url).netloc}",
            file,
            'echo "$1 $(id -un)"; cp in made',
            lines,
            {"in": "carried"},
        )
        for file in (
            client.credential(credential(gateway, name)) for name in ("BEARER_TOKEN_FILE", "X509_USER_PROXY")
        )
    ]


def credential(gateway, variable):
    return Path(gateway.variables[variable]).read_text()


def test_routes_and_requests_reach_the_right_slots(gateway, client, guest):
    resource = f"condor {gateway.variables['KUNTUR_GATEWAY_SCHEDD']}"
    requests = ['+remote_queue = "externalcloud"', "+xcount = 3\n+maxMemory = 1024", "request_gpus = 1"]
    jobs = [client.submit(resource, guest.credential, SLOT, lines) for lines in requests]
    jobs.append(client.submit(resource, guest.credential, SLOT, "+WantWholeNode = true"))
    slots = [job.reach(COMPLETED) and parse_ads(job.read())[0] for job in jobs]
    assert [(slot["XBatch"], slot["Cpus"], slot.get("GPUs", 0)) for slot in slots] == [
        (True, 1, 0),
        (False, 3, 0),
        (False, 1, 1),
        (False, 8, 0),
    ]
    assert slots[1]["Memory"] == 1024
    assert all(slot["RemoteUser"].startswith(f"{GUEST}@") for slot in slots)


def test_the_gridmanager_uses_the_arc_door_with_a_token_and_with_a_proxy(arc_jobs):
    for job in arc_jobs:
        assert job.reach(COMPLETED)["ExitCode"] == 0
        assert (job.read(), job.read("made")) == (f"word {GUEST}\n", "carried")


def test_only_new_files_come_back_from_a_node_with_no_shared_file_system(guest):
    job = guest.submit(
        "cat in/deep; echo new >new", "transfer_input_files = in, same", {"in/deep": "x", "same": ""}
    )
    before = (guest.folder / "same").stat().st_mtime_ns
    assert guest.output(job) == "x"
    assert (guest.folder / "new").read_text() == "new\n"
    assert (guest.folder / "same").stat().st_mtime_ns == before


def test_wall_time_is_enforced_at_both_doors(gateway, guest):
    arc = gateway.client()
    by_arc = arc.submit(shell_job("echo began; sleep 60", '(walltime="2 seconds")'))
    by_schedd = guest.submit("sleep 60", "+BatchRuntime = 2")
    assert "wall time" in guest.reach(by_schedd, HELD)["HoldReason"]
    assert "wall time" in str(arc.end(by_arc))
    assert arc.read(by_arc) == "began\n"


def test_a_waiting_job_says_why_and_one_that_the_pool_removed_is_not_submitted_again(pool, guest):
    job = guest.submit(lines="+Stuck = true")
    eventually(lambda: "its start in the batch system" in guest.ad(job).get("KunturWaitsFor", ""))
    pool("condor_rm", "-constraint", "Stuck", "-reason", "by the admin")
    assert "by the admin" in guest.reach(job, HELD)["HoldReason"]
    guest("condor_release", job)
    assert "by the admin" in guest.reach(job, HELD)["HoldReason"]
    eventually(lambda: not pool("condor_q", "-allusers", "-constraint", "Stuck", "-af", "ClusterId"))
