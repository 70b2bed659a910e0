"""Workers and cloud nodes on another host, which accepts no connection; and a worker for an existing pool."""

import contextlib
import subprocess
import tomllib

import pytest
from support.batch_pool import Daemons
from support.grid import COMMAND, Gate, eventually
from support.hosts import HUB, WORKER, refuse_inbound, two_hosts
from support.needs import needs_programs, needs_root
from support.workers import NO_WEB, Pool

from kuntur.auth.idtokens import PILOT_RIGHTS, SigningKey, read_token
from kuntur.pilot.knobs import ISOLATED, UPDATE_MARK, render
from kuntur.policy.worker.cloud import schedd_rule

OPEN_PORT = 9700
NODE = '[Worker]  # kept\ncpus = 2\nlimits = "none"\nbenchmark.hepspec = 12.5\n'
POOL = f'[pool]\n[network]\nhost = "{HUB}"\n[condor.settings]\nRECONNECT_BACKOFF_CEILING = 2\n'
WHERE = "cat /proc/net/fib_trie"
OPT_IN = "+WantExternalCloud = true"


@pytest.fixture(scope="module")
def hub(module_folder):
    needs_root("to make network namespaces")
    needs_programs("ip", "nft", "nsenter")
    with two_hosts() as (on_hub, on_worker), contextlib.ExitStack() as stack:
        refuse_inbound(on_worker, OPEN_PORT)
        hub = Pool(module_folder / "hub", NO_WEB + POOL, [*on_hub, COMMAND])
        stack.callback(hub.close)

        def node(name, config=NODE):
            made = Pool(module_folder / name, config, [*on_worker, COMMAND])
            stack.callback(made.close)
            return made

        hub.node, hub.on_worker = node, on_worker
        hub("worker", "token", "sky", "--cloud")
        yield hub


@pytest.fixture
def as_cloud_node(hub, tmp_path):
    """HTCondor's tools on the other host, with the cloud node's token."""
    (tmp_path / "tokens").mkdir()
    (tmp_path / "tokens/sky").touch(0o600)
    (tmp_path / "tokens/sky").write_text(read_token(hub.folder / "sky.token"))
    settings = {"SEC_TOKEN_DIRECTORY": tmp_path / "tokens", "NETWORK_INTERFACE": WORKER}
    (tmp_path / "config").write_text(render(ISOLATED | settings))
    instance = hub.instance

    def run(tool, *words, ad="", socket="?sock=cloud-nodes"):
        pool = [] if "-address" in words else ["-pool", f"{HUB}:{instance.port}{socket}"]
        argv = [*hub.on_worker, instance.runtime.program(tool), *pool, *words]
        env = {"CONDOR_CONFIG": str(tmp_path / "config"), "PATH": "/usr/bin:/bin"}
        return subprocess.run(argv, env=env, input=ad, capture_output=True, text=True, timeout=60)

    return run


def may_not_read(run, *whom, **where):
    done = run("condor_ping", "-verbose", *whom, "READ", **where)
    return done.returncode != 0 and 'Received "DENIED"' in done.stdout + done.stderr


def test_a_node_joins_with_one_command_works_through_a_restart_and_is_revoked(hub, gate):
    first = hub.submit(WHERE)
    assert "no worker just now" in hub("why", first)
    hub("worker", "token", "Node1")
    node = hub.node("node1", f"{NODE}[condor.settings]\nUPDATE_INTERVAL = 2\nCCB_RECONNECT_TIME = 1\n")
    assert "has joined" in node("worker", "join", hub.folder / "Node1.token")
    text = (node.folder / "kuntur.toml").read_text()
    assert text.startswith(NODE) and tomllib.loads(text)["Worker"]["token_file"] == "worker.token"
    assert (node.folder / "worker.token").stat().st_mode & 0o777 == 0o600
    job = hub.finished(first)
    assert WORKER in hub.output(job) and "HEPSPEC = 12.5" in job["MachineAttrApelSpecs0"].text

    stays = hub.submit(gate.wait)
    eventually(lambda: gate.arrivals)
    hub("restart")
    eventually(lambda: "Reconnect SUCCESS" in (hub.instance.layout.logs / "ShadowLog").read_text())
    rows = eventually(lambda: [row for row in hub.json("worker", "list") if row["jobs"]])
    assert [(row["name"], row["kind"], row["cpus"]) for row in rows] == [("node1", "trusted", 2)]

    assert "1 job went back" in hub("worker", "revoke", "node1")
    assert hub.states(stays) == [1] and not hub.ads("condor_status")
    assert "refused the token" in node("worker", "check", status=1)
    hub.tool("condor_rm", stays)
    node("worker", "leave", "--now")


def test_a_cloud_node_gets_only_jobs_that_opt_in_whatever_it_says(hub, open_folder, as_cloud_node):
    """Its own settings accept any job, deny that it is in a cloud, and pose as a trusted worker."""
    lies = f"""[condor.settings]
START = true
XBatch = false
AuthenticatedIdentity = '"node1@workers.{hub.instance.domain}"'
STARTD_ATTRS = "$(STARTD_ATTRS) AuthenticatedIdentity"
"""
    plain = hub.submit(lines="priority = 5")
    with_ticket = hub.submit(lines=f"{OPT_IN}\n+SendCredential = true")
    willing = hub.submit(WHERE, f"{OPT_IN}\nrequirements = TARGET.XBatch =!= 0")
    node = hub.node("sky", NODE + lies)
    node("worker", "join", hub.folder / "sky.token")
    assert WORKER in hub.output(hub.finished(willing))
    # The schedd offered the rest of that node, and then the finished job's claim, to the jobs that were left.
    gate = Gate(open_folder)
    last = hub.submit(gate.wait, OPT_IN)
    eventually(lambda: gate.arrivals)
    assert [
        ad["NumShadowStarts"] for ad in hub.ads("condor_q", plain, with_ticket) if "NumShadowStarts" in ad
    ] == []
    assert hub.states(plain) + hub.states(with_ticket) == [1, 1]
    (slot,) = hub.ads("condor_status", "-constraint", "PartitionableSlot")
    assert slot["XBatch"] is True and slot["Machine"].endswith(".cloud-node.invalid")
    assert "@cloud." in slot["AuthenticatedIdentity"] and slot["KunturIdentity"].startswith(
        "sky@cloud-nodes."
    )
    assert "+WantExternalCloud = true" in hub("why", plain)
    (schedd,) = hub.ads("condor_status", "-schedd")
    assert may_not_read(as_cloud_node, "-address", schedd["MyAddress"]), "even while it runs a job"

    leaving = node.start("worker", "leave")
    assert "Waiting for 1 running job" in leaving.stdout.readline()
    late = hub.submit(lines=OPT_IN)
    gate.open()
    assert "has left" in leaving.communicate(timeout=60)[0]
    assert hub.finished(last)["ExitCode"] == 0 and hub.states(late) == [1]
    assert hub.finished(last)["MachineAttrNegotiatorMatchExprKunturNode0"] == "sky", "by which it is revoked"
    hub.tool("condor_rm", "-all")


def test_a_cloud_nodes_token_adds_its_own_slots_and_touches_no_other(hub, as_cloud_node):
    def ad(name, **more):
        facts = {"MyType": '"Machine"', "Name": name, "MyAddress": f'"<{WORKER}:1>"', UPDATE_MARK: "true"}
        return render(facts | more)

    def names():
        return {
            each["Name"]: each.get("Whose")
            for each in hub.ads("condor_status", "-any", "-constraint", "Whose > 0")
        }

    trusted, other = "slot1@node2@host", "slot1@other@host.cloud-node.invalid"
    for name in (trusted, other):
        (hub.folder / "ad").write_text(ad(f'"{name}"', Whose=1, ClassAdLifetime=600))
        hub.tool("condor_advertise", "UPDATE_STARTD_AD", "ad")
    for socket in ("", "?sock=cloud-nodes"):
        assert as_cloud_node("condor_status", "-any", socket=socket).stdout == ""
        assert may_not_read(as_cloud_node, "-type", "collector", socket=socket)
        for name in (trusted, other):
            as_cloud_node("condor_advertise", "UPDATE_STARTD_AD", ad=ad(f'"{name}"', Whose=2), socket=socket)
            as_cloud_node("condor_advertise", "INVALIDATE_STARTD_ADS", ad=ad(f'"{name}"'), socket=socket)
        every = f'MyType = "Query"\nTargetType = "Machine"\nRequirements = true\n{UPDATE_MARK} = true\n'
        as_cloud_node("condor_advertise", "INVALIDATE_STARTD_ADS", ad=every, socket=socket)
    own = "slot1@sky@host.cloud-node.invalid"
    for refused in (
        ad(f'strcat("{own}", "")', Whose=2),
        ad(f'"x{own}"', Whose=2),
        ad(f'"{own}"', Whose=2, MyType='"KunturOffer"'),
    ):
        as_cloud_node("condor_advertise", "UPDATE_STARTD_AD", ad=refused)
    as_cloud_node("condor_advertise", "UPDATE_STARTD_AD", ad=ad(f'"slot2@{own[6:]}"', Whose=2))
    eventually(lambda: f"slot2@{own[6:]}" in names())
    assert names() == {trusted: 1, other: 1, f"slot2@{own[6:]}": 2}


def test_a_node_with_an_open_port_needs_no_broker(hub):
    hub("worker", "token", "node3")
    hub.node("node3", f"{NODE}port = {OPEN_PORT}\n")("worker", "join", hub.folder / "node3.token")
    job = hub.finished(hub.submit(WHERE))
    assert WORKER in hub.output(job)
    (slot,) = hub.ads("condor_status", "-constraint", 'PartitionableSlot && regexp("node3", Name)')
    assert slot["MyAddress"].startswith(f"<{WORKER}:{OPEN_PORT}?") and "CCBID" not in slot["MyAddress"]


EXISTING = """
DAEMON_LIST = MASTER SHARED_PORT COLLECTOR NEGOTIATOR SCHEDD
TRUST_DOMAIN = site
SEC_DEFAULT_AUTHENTICATION_METHODS = FS, IDTOKENS
ALLOW_ADVERTISE_STARTD = node@site
NEGOTIATOR_INTERVAL = 1
NEGOTIATOR_CYCLE_DELAY = 1
"""


def test_a_node_joins_an_existing_pool_or_says_why_not(open_folder):
    node = Pool(open_folder / "node")
    as_cloud = render(schedd_rule(["no*@site"]))
    with Daemons(open_folder / "site", EXISTING + as_cloud) as site, contextlib.closing(node):
        here = f"127.0.0.1:{site.port}"

        def join(token, collector=here, status=1):
            (node.folder / "given").write_text(f"\ufeff{token.strip()}\r\n\r\n")
            return node("worker", "join", "given", "--collector", collector, status=status)

        def issued(name, right="ADVERTISE_STARTD"):
            return site("condor_token_create", "-identity", f"{name}@site", "-authz", right)

        (open_folder / "POOL").write_text("another pool's key")
        assert "refused the token" in join(
            SigningKey(open_folder / "POOL", "site").token("node@site", PILOT_RIGHTS)
        )
        assert "ALLOW_ADVERTISE_STARTD leaves out stranger@site" in join(issued("stranger"))
        assert "grants only READ" in join(issued("node", "READ"), status=2)
        assert "Connection refused" in join(issued("node"), "127.0.0.1:1")
        assert [file.name for file in node.folder.iterdir()] == ["given"]
        assert "has joined" in join(issued("node"), status=0)
        work = open_folder / "work"
        work.mkdir()
        work.chmod(0o777)
        job = ["executable=/bin/true", f"initialdir={work}", "-queue", "1"]
        for opt_in in ([], ["MY.WantExternalCloud=true"]):
            site("condor_submit", *opt_in, *job, account=site.user)
        done = eventually(lambda: site("condor_history", "-af", "ClusterId", "LastRemoteHost")).split()
        assert done[0] == "2" and "@node@" in done[1]
        assert site("condor_q", "-allusers", "-af", "JobStatus").split() == ["1"], (
            "the node itself would take it"
        )
