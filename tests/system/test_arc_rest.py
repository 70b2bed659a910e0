"""ARC's door, request by request."""

import os
import re
import socket
import ssl
import subprocess
import zlib
from pathlib import Path
from xml.etree import ElementTree

import httpx
import psutil
import pytest
from support import gateway
from support.gateway import GUEST, Client, Site, is_gone, shell_job
from support.grid import eventually
from support.needs import needs_root

from kuntur.gateway.rest.application import ROUTES

ROUTES_AND_QUEUES = """
[gateway.queues.small]
kind = "local"
max_cpus = 2
max_walltime = "1h"
max_jobs = 1

[gateway.routes.narrow]
requirements = 'remote_queue =?= "narrow"'
queue = "main"
max_jobs = 1

[gateway.routes.usual]
requirements = 'remote_queue =!= "narrow" && RequestGpus is undefined'
environment = { SITE = "example" }
"""


@pytest.fixture(scope="module")
def data(module_folder):
    return gateway.writable(module_folder / "data")


@pytest.fixture(scope="module")
def site(module_folder, data):
    rest = f'{ROUTES_AND_QUEUES}[gateway.staging]\nallow_files = ["{data}"]'
    with Site(
        module_folder / "a site", gateway.site('max_upload = "4MB"\nmax_jobs = 999', rest=rest)
    ) as running:
        yield running


@pytest.fixture(scope="module")
def client(site):
    return site.client()


def test_a_job_with_only_a_token_runs_as_the_mapped_account(site, client):
    job = client.run(
        shell_job("id -un; echo $SITE; grep CapEff /proc/self/status", '(runtimeenvironment="ENV/PROXY")')
    )
    assert client.read(job).split() == [GUEST, "example", "CapEff:", "0" * 16]
    assert (Path(site.show(job)["session_dir"]) / "out").owner() == GUEST
    events = [line["event"] for line in site.audit() if line.get("job") == job]
    assert events == ["accepted", "submitted", "ended"]


def test_only_htcondor_and_the_helper_keep_root(site, client):
    needs_root("to have something to give up")
    service = psutil.Process(site.pid("gateway"))
    assert (service.username(), len(set(service.uids()))) == ("kuntur-gateway", 1)
    for thread in Path(f"/proc/{service.pid}/task").iterdir():
        assert re.findall(r"Cap(?:Prm|Eff|Amb):\s*(\w+)", (thread / "status").read_text()) == ["0" * 16] * 3
    job = client.run(
        shell_job(f"ls '{site.home}/state' '{site.home}/trial' '{site.home}/secrets/keys' || true")
    )
    assert client.read(job, "err").count("Permission denied") == 3


def test_no_route_answers_a_stranger(site):
    stranger = Client(site.url, site.variables["X509_CERT_DIR"])
    forger = site.client(site.token("someone")[:-6] + "AAAAAA")
    for path, methods in ROUTES.items():
        url = f"{site.url}/rest" + re.sub(r"\{\w+(:path)?\}", "x", path.replace("{version}", "1.0"))
        for method in methods:
            assert stranger.http.request(method, url).status_code == 403
            assert forger.http.request(method, url).status_code == 401
    assert "denied" in {line["event"] for line in site.audit()}


def test_a_client_sees_and_touches_only_its_own_jobs(site, client, gate):
    delegation = client.http.post(
        "/delegations?action=new&type=jwt", headers={"x-token-delegation": "secret"}
    )
    name = delegation.headers["location"].rpartition("/")[2]
    job = client.submit(shell_job(f"echo private; {gate.wait}"))
    client.reach(job, "RUNNING")
    for other in (site.client(site.token("other")), site.client(proxy=site.proxy("guest"))):
        assert job not in other.http.get("/jobs").text
        for action in ("status", "info", "kill", "clean", "restart", "delegations"):
            assert other.act(action, job)[0]["status-code"] == "404"
        for method in ("GET", "PUT", "DELETE", "PROPFIND"):
            assert other.http.request(method, f"/jobs/{job}/session/out").status_code == 404
        assert other.http.get(f"/jobs/{job}/diagnose/description").status_code == 404
        assert other.http.post(f"/delegations/{name}?action=delete").status_code == 404
        assert "no delegation" in other.refusal(shell_job("true", f'(delegationid="{name}")'))
    assert "secret" not in client.http.post(f"/delegations/{name}?action=get").text
    gate.open()
    assert client.end(job)["state"] == "FINISHED"


def test_scopes_limit_what_a_token_may_do(site):
    job = site.client(site.token("scoped")).run(shell_job("true"))
    reader = site.client(site.token("scoped", "--scope", "compute.read"))
    assert (reader.state(job), reader.read(job)) == ("FINISHED", "")
    for action in ("new", "kill", "clean", "restart"):
        reply = reader.http.post(f"/jobs?action={action}", json={"job": [{"id": job}]})
        assert (reply.status_code, "compute." in reply.json()["error"]["message"]) == (403, True)
    assert reader.http.delete(f"/jobs/{job}/session/out").status_code == 403
    creator = site.client(site.token("scoped", "--scope", "compute.create"))
    assert creator.http.get(f"/jobs/{job}/session/out").status_code == 403


def test_paths_and_links_do_not_leave_the_session_directory(site, client, open_folder, gate):
    outside = gateway.writable(open_folder / "outside")
    (outside / "file").write_text("kept")
    (outside / "file").chmod(0o666)
    links = f"ln -s {outside} dir; ln -s {outside}/file link; ln -s .. up"
    links += "; echo in > real; ln -s real inner; mkfifo pipe"
    job = client.submit(shell_job(f"{links}; {gate.wait}", '(outputfiles=("inner" "")("dir/" ""))'))
    eventually(lambda: gate.arrivals)
    for name in ("dir/file", "link", "up/other", "%2e%2e/other", "a/%2E%2E/%2E%2E/other", "pipe", "a%00b"):
        for method in ("GET", "PUT"):
            reply = client.http.request(
                method, f"/jobs/{job}/session/{name}", content="changed" * (method == "PUT")
            )
            assert reply.status_code in (400, 403), (method, name)
    assert client.http.delete(f"/jobs/{job}/session/dir/file").status_code == 403
    assert client.http.get(f"/jobs/{job}/session").json() == {
        "file": ["err", "inner", "out", "real"],
        "dir": [],
        "dirs": [],
    }
    assert "leads out" in client.refusal(shell_job("true", '(inputfiles=("../x" ""))'))
    gate.open()
    client.end(job)
    assert client.read(job, "inner") == "in\n"
    client.act("clean", job)
    eventually(lambda: site.show(job)["status"] == "WIPED")
    assert [(path.name, path.read_text()) for path in outside.iterdir()] == [("file", "kept")]


def test_job_text_stays_text(client):
    nasty = "$(touch x) `id` ; ' \\ <b>&amp; é\n#SBATCH --uid=0"
    job = client.run(
        f'&(executable="/usr/bin/printf")(arguments="%s" "{nasty}")(stdout="out")(jobname="<b>&")'
    )
    assert client.read(job) == nasty
    reply = client.http.post(
        "/jobs?action=info", content=f"<jobs><job><id>{job}</id></job></jobs>", headers={"accept": "text/xml"}
    )
    assert ElementTree.fromstring(reply.text).findtext("job/info_document/ComputingActivity/Name") == "<b>&"
    page = client.http.post("/jobs?action=info", json={"job": {"id": job}}, headers={"accept": "*/*"})
    assert "<b>" not in page.text and "&lt;b&gt;" in page.text


def test_version_1_0_collapses_lists_and_1_1_does_not(site):
    token = site.token("shapes")
    old, new = (
        Client(site.url, site.variables["X509_CERT_DIR"], token, version=each) for each in ("1.0", "1.1")
    )
    assert (old.http.get("/jobs").text, new.http.get("/jobs").json()) == ("", {"job": []})
    assert old.http.post("/jobs?action=status").status_code == 201
    job = old.offer(shell_job("exit 3"))["id"]
    info = new.end(job)
    assert (info["ExitCode"], info["Error"], info["State"][-1]) == ("3", "it exited with 3", "arcrest:FAILED")
    assert old.http.get("/jobs").json() == {"job": {"id": job}}
    assert new.http.get("/jobs?state=FAILED,RUNNING").json() == {"job": [{"id": job, "state": "FAILED"}]}
    assert new.http.get("/jobs?state=FINISHED").json() == {"job": []}
    assert new.http.get(f"{site.url}/rest/2.0/jobs").status_code == 404


def test_one_bad_job_of_several_stops_no_other(client):
    good, bad, also = client.offer(f"+({shell_job('true')})(&(stdout=x))({shell_job('true')})")
    assert [item["status-code"] for item in (good, bad, also)] == ["201", "500", "201"]
    assert "executable" in bad["reason"]
    copies = client.offer(shell_job("true"), instances=3, queue="small")
    assert [client.end(item["id"])["Queue"] for item in copies] == ["small"] * 3


@pytest.mark.parametrize(
    ("more", "reason"),
    [
        ('(queue="smal")', "choose from main, small"),
        ('(queue="small")(count=4)', "asks for 4 cores, and the queue small allows 2"),
        ('(queue="small")(walltime="2 hours")', "asks for 2 h of wall time"),
        ('(runtimeenvironment="ENV/PROXI")', '"ENV/PROXI"'),
        ('(inputfiles=("x" "http://127.0.0.1:1/"))', "127.0.0.1"),
        ('(outputfiles=("x" "gsiftp://se.invalid/x"))', "gsiftp"),
        ('(outputfiles=("x" "file:///elsewhere/x"))', "see gateway.staging.allow_files"),
    ],
)
def test_what_can_never_run_is_refused_at_once_with_the_cause(client, more, reason):
    assert reason in client.refusal(shell_job("true", more))


def test_input_past_a_limit_or_of_a_wrong_form_is_refused(site, client):
    assert client.http.post("/jobs?action=new", content=b"&" + b" " * 5 * 1024**2).status_code == 413
    entity = (
        '<!DOCTYPE a [<!ENTITY e SYSTEM "file:///etc/passwd">]><ActivityDescription>&e;</ActivityDescription>'
    )
    assert re.search("entit|DTD", client.refusal(entity))
    for body in (entity, "[1]", '{"job": [7]}', "[" * 100_000, b"\xff"):
        assert client.http.post("/jobs?action=status", content=body).status_code == 400
    context = ssl.create_default_context(capath=site.variables["X509_CERT_DIR"])
    address = ("127.0.0.1", httpx.URL(site.url).port)
    with context.wrap_socket(socket.create_connection(address), server_hostname="localhost") as connection:
        connection.sendall(b"GET /arex/rest HTTP/1.1\r\nX: " + b"x" * 270_000)
        assert connection.recv(100).startswith(b"HTTP/1.1 400")


def test_a_job_waits_for_whole_and_right_uploads(client):
    content = os.urandom(1000)
    crc = subprocess.run(["cksum"], input=content, capture_output=True).stdout.split()[0].decode()
    job = client.submit(shell_job("cat a b | wc -c", f'(inputfiles=("a" "1000.{crc}")("b" ""))'))
    eventually(lambda: "upload a and 1 more" in client.waits(job))
    assert "size is 999 bytes" in client.upload(job, "a", content[1:]).text
    assert "checksum" in client.upload(job, "a", content[::-1]).text
    assert client.upload(job, "b", b"x" * 5 * 1024**2).status_code == 413
    assert client.upload(job, "a", content).status_code == 200
    assert client.upload(job, "b", b"world", **{"content-range": "bytes 5-9/10"}).status_code == 200
    assert (client.state(job), client.waits(job)) == ("PREPARING", "It waits for its client to upload b")
    assert client.upload(job, "b", b"hello", **{"content-range": "bytes 0-4/10"}).status_code == 200
    client.reach(job, "FINISHED")
    assert client.read(job) == "1010\n"


def test_an_allowed_file_url_is_staged_and_any_other_source_is_the_clients_own(site, client, data):
    (data / "in").write_text("the site's, ")
    files = (
        f'(inputfiles=("a" "file://{data}/in")("b" "file:///etc/passwd"))(outputfiles=("c" "file:{data}/c"))'
    )
    job = client.submit(shell_job("cat a b > c", files))
    eventually(lambda: client.waits(job) == "It waits for its client to upload b")
    client.upload(job, "b", "the client's")
    client.reach(job, "FINISHED")
    assert (data / "c").read_text() == "the site's, the client's"
    assert "allow_files" in client.http.get(f"/jobs/{job}/diagnose/errors").text


@pytest.mark.parametrize(("outputs", "left"), [("", set()), ('("/" "")', {"junk"})])
def test_a_job_whose_delivery_fails_keeps_its_outputs_and_no_credential(client, data, outputs, left):
    made = client.http.post("/delegations?action=new&type=jwt", headers={"x-token-delegation": "secret"})
    more = f'(outputfiles=("result" "file://{data}/taken"){outputs})'
    (data / "taken").touch()
    # As ENV/PROXY leaves it when the job is ended by force.
    job = client.submit(
        shell_job("touch result junk user.token", more),
        delegation_id=made.headers["location"].rpartition("/")[2],
    )
    assert "it exists already" in client.end(job)["Error"]
    assert set(client.http.get(f"/jobs/{job}/session").json()["file"]) == {"out", "err", "result"} | left


def test_one_client_cannot_fill_the_gateways_memory_or_disk(site, client):
    greedy = site.client(site.token("greedy"))
    large = (
        "<ActivityDescription><Application><Executable><Path>a</Path></Executable></Application><DataStaging>"
    )
    large += f"<InputFile><Name>a</Name></InputFile></DataStaging></ActivityDescription>{' ' * 4_500_000}"
    jobs = [greedy.submit(large) for _ in range(4)]
    assert "one client's unfinished jobs may take 20 MB" in greedy.refusal(large)
    client.run(shell_job("true"))
    assert "repeats ids" in greedy.http.post("/jobs?action=info", json={"job": [{"id": jobs[0]}] * 2000}).text
    long = greedy.http.post("/delegations?action=new&type=jwt", headers={"x-token-delegation": "x" * 20_000})
    assert long.status_code == 413
    greedy.act("clean", *jobs)
    (again,) = eventually(lambda: [item["id"] for item in greedy.offer(large) if "id" in item])
    greedy.act("clean", again)


def test_downloads_come_in_ranges(client):
    job = client.run(shell_job("seq 1000000"))
    whole, url = client.read(job).encode(), f"/jobs/{job}/session//out"
    assert zlib.crc32(whole) == zlib.crc32("".join(f"{n}\n" for n in range(1, 1000001)).encode())
    assert client.http.head(url).headers["content-length"] == str(len(whole))
    for asked, part in (("2-5", whole[2:6]), ("-3", whole[-3:]), ("6888890-9999999", whole[6888890:])):
        reply = client.http.get(url, headers={"range": f"bytes={asked}"})
        assert (reply.status_code, reply.content) == (206, part)
    assert client.http.get(url, headers={"range": "bytes=9999999-"}).status_code == 416


def test_jobs_wait_in_order_for_a_full_route_or_queue_and_say_so(site, client, gate, open_folder):
    order = gateway.writable(open_folder / "order")
    for queue, reason in (("narrow", "route narrow is full"), ("small", "room in the queue small")):
        first, *rest = (
            client.submit(shell_job(f"echo {n} >> {order}/{queue}; {gate.wait}", f'(queue="{queue}")'))
            for n in range(4)
        )
        client.reach(first, "RUNNING")
        eventually(lambda: all(reason in client.waits(job) for job in rest))  # noqa: B023
        eventually(lambda: reason in site("gateway", "list"))  # noqa: B023
        client.act("kill", rest[0])
        assert client.end(rest[0])["state"] == "KILLED"
    gate.open()
    eventually(lambda: [file.read_text().split() for file in order.iterdir()] == [["0", "2", "3"]] * 2)


def test_the_dry_run_says_which_route_takes_a_job_and_why_the_others_do_not(site):
    (site.folder / "job.xrsl").write_text(shell_job("true", '(queue="small")'))
    said = site("gateway", "route", "job.xrsl")
    assert "route usual sends it to queue small" in said
    assert re.search(r'narrow +no +remote_queue =\?= "narrow" is false, as remote_queue is "small"', said)
    (site.folder / "job.ad").write_text('Owner = "analyst"\nCmd = "a"\nRequestGPUs = 1\n')
    assert "no route takes this job" in site("gateway", "route", "job.ad", status=1)
    (site.folder / "job.ad").write_text("\n")
    assert "holds no job" in site("gateway", "route", "job.ad", status=2)


def test_wall_time_is_enforced_and_nothing_of_the_job_is_left(client):
    job = client.submit(shell_job("sleep 987 & echo $!; wait", '(walltime="2 seconds")'))
    info = client.end(job)
    assert (info["state"], info["Error"]) == ("FAILED", "it ran past its wall time of 2 s")
    assert "ExitCode" not in info
    eventually(lambda: is_gone(client.read(job)))


def test_a_missing_executable_is_named(client):
    assert "/no/such" in client.end(client.submit('&(executable="/no/such")'))["Error"]


def test_the_admin_kills_a_job_and_its_owner_reads_why(site, client, gate):
    job = client.submit(shell_job(gate.wait))
    client.reach(job, "RUNNING")
    eventually(lambda: site.json("status")["gateway"]["jobs"] == {"running": 1})
    site("gateway", "kill", job, "--reason", "it fills the disk")
    assert client.end(job)["Error"] == "the site's admin killed it: it fills the disk"
    eventually(
        lambda: [each["id"] for each in site.json("gateway", "list", "--status", "killed")][-1:] == [job]
    )
    assert re.search(
        r"accepted at the arc door.*running.*killed it.*state FINISHED", site("gateway", "show", job), re.S
    )
    assert "no record of a job" in site("gateway", "show", "nonsense", status=2)


def test_a_ban_acts_on_the_next_request_and_on_jobs_that_wait(site, gate):
    suspect = site.client(site.token("suspect", "--group", "/astro/pilots"))
    running = suspect.submit(shell_job(f"touch scratch; {gate.wait}"))
    waiting = suspect.submit(shell_job("true", '(inputfiles=("in" ""))'))
    suspect.reach(running, "RUNNING")
    eventually(lambda: site.show(running)["status"] == "RUNNING")
    assert "fits 2 unfinished jobs" in site("gateway", "ban", "/astro/*", "--reason", "a leaked token")
    reply = suspect.http.get("/jobs")
    assert (reply.status_code, "a leaked token" in reply.text) == (403, True)
    eventually(lambda: site.show(waiting)["status"] == "KILLED")
    assert site.show(running)["status"] == "RUNNING"
    site("gateway", "ban", "/astro/*", "--kill")
    eventually(lambda: site.show(running)["status"] == "KILLED")
    assert [each["pattern"] for each in site.json("gateway", "ban")] == ["/astro/*"]
    site("gateway", "unban", "/astro/*")
    assert suspect.state(running) == "KILLED"
    assert suspect.http.get(f"/jobs/{running}/session").json()["file"] == ["err", "out"]


def test_a_drain_refuses_only_jobs_that_would_run_into_the_downtime(site, client):
    site("gateway", "drain", "--start", "2h", "--until", "5h", "--reason", "new disks")
    try:
        assert "new disks" in client.refusal(shell_job("true", '(walltime="3 hours")'))
        job = client.submit(shell_job("true", '(walltime="1 hour")'))
        assert "draining" in client.http.get("/info").text and "new disks" in site("status")
        assert "Drained." in site("gateway", "drain", "--wait")
        assert client.state(job) == "FINISHED"
        assert "draining" in client.refusal(shell_job("true", '(walltime="1 minute")'))
    finally:
        site("gateway", "resume")
    client.run(shell_job("true"))
