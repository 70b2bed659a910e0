"""The gateway's schedd door, as HTCondor's own clients use it."""

import os
import select
import signal
import socket
import time
from datetime import timedelta
from pathlib import Path

import pytest
from asn1crypto import keys
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    load_der_private_key,
)
from support.condor_client import CondorClient, Direct
from support.credentials import HOUR, Ca, Issuer, Voms, proxy_of
from support.gateway import GUEST, Site, job_account, site
from support.grid import eventually
from support.needs import needs_root

from kuntur.auth import minting
from kuntur.auth.asn1 import LIMITED
from kuntur.gateway.script.body import GNU_TIME

IDLE, RUNNING, REMOVED, COMPLETED, HELD = range(1, 6)
PILOTS, ANALYSTS = (job_account(f"kuntur-{n}") if os.getuid() == 0 else GUEST for n in ("prod", "ana"))


class World:
    """A site that trusts one issuer and one CA, and a client."""

    def __init__(self, folder, issuer, client):
        self.issuer, self.client = issuer, client
        self.ca = Ca(folder / "certificates")
        self.voms = Voms(self.ca, folder / "vomsdir", "astro")
        self.bans = folder / "bans"
        self.bans.write_text("")
        (folder / "grid-mapfile").write_text(f'"/O=Example/CN=listed" {ANALYSTS}\n')
        (folder / "voms-mapfile").write_text(f'"/astro/Role=pilot" {PILOTS}\n"/astro/users" {ANALYSTS}\n')
        identity = f"""
            [gateway.identity]
            trial = true
            ca_dir = "{folder}/certificates"
            voms_dir = "{folder}/vomsdir"
            ban_files = "{self.bans}"
            grid_mapfile = "{folder}/grid-mapfile"
            voms_mapfile = "{folder}/voms-mapfile"
            issuers.astro = {{ url = "{issuer.url}", ca_file = "{issuer.ca_file}" }}
            """
        self.site = Site(folder / "a site", site(queue="max_cpus = 4", rest=identity, doors='["condor"]'))

    def up(self):
        self.address = self.site.up().variables["KUNTUR_GATEWAY_SCHEDD"]
        self.client.trust(self.site.home / "trust/certificates")

    def token(self, subject, groups=("/astro/users",), **options):
        return self.issuer.token(subject, groups=groups, **{"audience": self.address.split()[1], **options})

    def direct(self, credential):
        return Direct(self.client, self.address, credential)

    def send(self, script, lines="", credential=None, **options):
        credential = credential or self.analyst.credential
        return self.client.submit(f"condor {self.address}", credential, script, lines, **options)


@pytest.fixture(scope="module")
def world(module_folder):
    with Issuer(module_folder / "issuer") as issuer, CondorClient(module_folder / "client") as client:
        world = World(module_folder, issuer, client)
        try:
            world.up()
            world.analyst = world.direct(world.token("analyst"))
            # It waits for ever, and so spares each test the seconds that a gridmanager takes to start.
            client.submit(f"condor absent 127.0.0.1:{client.port}", world.analyst.credential)
            yield world
        finally:
            world.site.close()


def test_a_grid_job_with_only_a_token_gets_its_arguments_files_and_account(world):
    script = """
        printf '[%s]' "$@" "$COLOUR" "$EMPTY" "$(cat)" "$(cat data/deep)" "$(id -un)"; echo moaned >&2
        mkdir -p results made; echo a >results/a; echo b >made/b; echo c >plain; echo d >unwanted
        cd /; cp "$BEARER_TOKEN_FILE" "$HOME/results/token"; exit 137"""
    lines = f"""arguments = "one 'two words' 'it''s' '' ""q"" $(DOLLAR)HOME;id"
        environment = "COLOUR='deep red' EMPTY=''"
        input = in
        transfer_input_files = data, {world.analyst.credential}
        transfer_output_files = results, made/b, plain
        transfer_output_remaps = "plain = renamed" """
    named = world.send(script, lines, files={"in": "typed", "data/deep": "deep"})
    old_lines = 'arguments = a b\\"c\nenvironment = A=x y;B=z\ntransfer_input_files = same, changed'
    script = 'echo "$1|$2|$A|$B"; echo new >.new; echo more >>changed'
    default = world.send(script, old_lines, files={"same": "", "changed": "old\n"})
    unchanged = (default.folder / "same").stat().st_mtime_ns
    killed = world.send("kill -9 $$")

    ad = named.reach(COMPLETED)
    assert (ad["ExitCode"], ad["ExitBySignal"], ad["NumJobStarts"]) == (137, False, 1)
    assert ad["MemoryUsage"] >= 0 and ad["RemoteWallClockTime"] < 60
    assert named.read() == f'[one][two words][it\'s][]["q"][$HOME;id][deep red][][typed][deep][{ANALYSTS}]'
    assert [named.read(name) for name in ("err", "results/a", "b", "renamed")] == [
        "moaned\n",
        "a\n",
        "b\n",
        "c\n",
    ]
    assert named.read("results/token").strip() == world.analyst.credential.read_text()
    assert not (named.folder / "unwanted").exists()
    default.reach(COMPLETED)
    assert [default.read(name) for name in ("out", ".new", "changed")] == [
        'a|b"c|x y|z\n',
        "new\n",
        "old\nmore\n",
    ]
    assert (default.folder / "same").stat().st_mtime_ns == unchanged
    assert len(list(default.folder.iterdir())) == 7
    ad = killed.reach(COMPLETED)
    assert (ad.get("ExitSignal"), ad.get("ExitCode")) == (
        (9, None) if os.path.exists(GNU_TIME) else (None, 137)
    )
    eventually(lambda: not list((world.site.home / "condor/spool").glob("*/*/cluster*")))


def test_a_voms_proxy_is_mapped_reaches_the_job_and_is_renewed(world, gate):
    user = world.ca.issue("pilot, with a comma")
    first, second = (
        proxy_of(user, world.voms.attributes(user, "/astro/Role=pilot"), lifetime=hours * HOUR)
        for hours in (2, 4)
    )
    file = world.client.credential(first.pem)
    script = f'id -un; cp "$X509_USER_PROXY" before; {gate.wait}; cp "$X509_USER_PROXY" after'
    job = world.send(script, credential=file)
    job.reach(RUNNING)
    world.client.credential(second.pem, file)
    (running,) = world.site.json("gateway", "list")
    eventually(lambda: "its proxy was renewed" in world.site.timeline(running["id"]))
    gate.open()
    job.reach(COMPLETED)
    assert [job.read(name) for name in ("out", "before", "after")] == [f"{PILOTS}\n", first.pem, second.pem]


def test_a_listed_certificate_gets_in_at_its_first_try_until_it_is_revoked(world):
    user = world.ca.issue("listed")
    listed = world.direct(proxy_of(user).pem)
    assert listed.output(listed.submit("id -un")) == f"{ANALYSTS}\n"
    other = world.client.credential(proxy_of(world.ca.issue("other")).pem)
    borrowed = listed.submit(lines=f"x509userproxy = {other}")
    assert "/O=Example/CN=other, who did not submit it" in listed.reach(borrowed, HELD)["HoldReason"]
    world.ca.revoke(user)
    eventually(
        lambda: "has-been-revoked" in listed.attempt("condor_ping", "-type", "schedd", "-verbose", "READ")[1]
    )
    world.site("gateway", "unban", user.dn)
    eventually(lambda: listed.attempt("condor_q")[0] == 0)
    assert "revoked" in world.analyst.reach(listed.submit(), HELD)["HoldReason"]
    eventually(lambda: listed.attempt("condor_q")[0])
    world.site("gateway", "unban", user.dn)


def hollow(key):
    """The same public half, and no secret."""
    numbers = keys.PrivateKeyInfo.load(key.private_bytes(Encoding.DER, PrivateFormat.PKCS8, NoEncryption()))[
        "private_key"
    ].parsed
    for name in ("private_exponent", "prime1", "prime2", "exponent1", "exponent2", "coefficient"):
        numbers[name] = 3
    return load_der_private_key(numbers.dump(), None, unsafe_skip_rsa_key_validation=True)


def test_a_limited_proxy_submits_only_if_it_was_delegated_for_the_job(world, monkeypatch):
    user = world.ca.issue("listed")
    full, listed = proxy_of(user), world.direct(proxy_of(user).pem)
    eventually(lambda: listed.attempt("condor_q")[0] == 0)
    delegated = proxy_of(full, policy=LIMITED)
    with monkeypatch.context() as patch:
        patch.setattr(
            minting,
            "_period",
            lambda _: (
                delegated.certificate.not_valid_before_utc - timedelta(hours=1),
                delegated.certificate.not_valid_after_utc,
            ),
        )
        from_a_node = proxy_of(full, policy=LIMITED)
    refused = [
        (proxy_of(user, policy=LIMITED), "a limited one"),
        (from_a_node, "a limited one"),
        (proxy_of(delegated, policy=LIMITED), "a limited one"),
        (minting.Credential(hollow(delegated.key), delegated.chain), "is not that proxy's"),
    ]
    lines = (
        f"x509userproxy = {world.client.credential(proxy.pem)}"
        for proxy in (delegated, *(each for each, _ in refused))
    )
    good, *bad = (listed.submit(lines=line) for line in lines)
    listed.reach(good, COMPLETED)
    for job, (_, reason) in zip(bad, refused, strict=True):
        assert reason in listed.reach(job, HELD)["HoldReason"]


def test_strangers_are_told_why_they_are_refused_and_cause_no_fetch(world, tmp_path):
    def refusal(credential):
        stranger = world.direct(credential)
        stranger.refusal("condor_q", "-allusers")
        stranger.refusal("condor_submit", "job.sub", cwd=stranger.job())
        return stranger.refusal("condor_ping", "-type", "schedd", "-verbose", "WRITE")

    assert "is-not-mapped-to-an-account" in refusal(world.token("stranger", groups=["/other"]))
    assert "audience" in refusal(world.token("analyst", audience="elsewhere.invalid:9619"))
    refusal(world.token("analyst", lifetime=-HOUR))
    refusal(proxy_of(Ca(tmp_path / "ca", title="Other").issue("listed")).pem)
    unmapped = proxy_of(world.ca.issue("stranger")).pem
    eventually(lambda: "is-not-mapped-to-an-account" in refusal(unmapped))
    with socket.create_server(("127.0.0.1", 0)) as unknown:
        refusal(world.token("analyst", claims={"iss": f"https://127.0.0.1:{unknown.getsockname()[1]}"}))
        assert select.select([unknown], [], [], 0)[0] == []
    reader = world.direct(world.token("reader", scopes=["compute.read"]))
    reader("condor_q")
    reader.refusal("condor_submit", "job.sub", cwd=reader.job())


def test_a_new_key_of_the_issuer_is_picked_up(world):
    world.issuer.rotate(rsa=True)
    client = world.direct(world.token("analyst"))
    eventually(lambda: client.attempt("condor_q")[0] == 0)


def test_a_ban_acts_at_once(world):
    client = world.direct(world.token("abuser"))
    waiting = client.submit(lines="+xcount = 64")
    client.reach(waiting, HELD)
    client("condor_qedit", waiting, "xcount", 1)
    world.bans.write_text(f'"{world.issuer.url},abuser"\n"/O=Example/CN=listed"\n')
    try:
        assert "is-banned" in client.refusal("condor_ping", "-type", "schedd", "-verbose", "WRITE")
        world.site("exec", "--", "condor_release", waiting)
        assert "is banned" in world.analyst.reach(waiting, HELD)["HoldReason"]
        listed = world.direct(proxy_of(world.ca.issue("listed")).pem)
        eventually(lambda: listed.attempt("condor_q")[0], timeout=5)
    finally:
        world.bans.write_text("")


def test_clients_run_nothing_in_the_schedd_and_get_nothing_from_it(world):
    client = world.analyst
    for universe in ("local", "scheduler", "grid\ngrid_resource = batch slurm"):
        assert "only vanilla" in client.refusal(
            "condor_submit", "job.sub", cwd=client.job(lines=f"universe = {universe}")
        )
    job = client.submit(lines='+KunturClient = "root@x.client"')
    assert client.ad(job)["KunturClient"] == client.ad(job)["User"]
    for name, value in (
        ("JobUniverse", 12),
        ("KunturClient", '"x"'),
        ("KunturAttempt", 3),
        ("Managed", '"External"'),
    ):
        client.refusal("condor_qedit", job, name, value)
    client.refusal("condor_token_fetch", "-type", "schedd")
    client.refusal("condor_token_fetch", "-type", "schedd", "-key", "POOL")
    (client.folder / "ad").write_text(
        'MyType = "Scheduler"\nName = "impostor"\nMyAddress = "<127.0.0.1:1>"\n'
    )
    words = ("condor_advertise", "-pool", client.pool, "UPDATE_SCHEDD_AD", client.folder / "ad")
    world.client.tool(*words, credential=client.credential)
    names = world.client.tool("condor_status", "-pool", client.pool, "-any", "-af", "Name")[1]
    assert client.name in names and "impostor" not in names and ".client" not in names
    client("condor_rm", job)


def test_files_are_touched_only_as_the_account(world, open_folder):
    needs_root("for accounts")
    secret = open_folder / "secret"
    secret.write_text("hush")
    secret.chmod(0o600)
    client = world.analyst
    job = client.submit()
    client.reach(job, COMPLETED)
    client("condor_qedit", job, "SpooledOutputFiles", f'"{secret}"')
    assert "Permission denied" in client.refusal("condor_transfer_data", job)
    assert not any(b"hush" in file.read_bytes() for file in client.folder.iterdir())


def test_identities_that_share_an_account_cannot_touch_each_others_jobs(world, gate):
    owner, colleague = world.analyst, world.direct(world.token("colleague"))
    colleague.output(colleague.submit())
    job = owner.submit(f"{gate.wait}; echo private")
    owner.reach(job, RUNNING)
    for _ in ("before a restart", "after one"):
        for words in (
            ("condor_rm",),
            ("condor_hold",),
            ("condor_qedit", "Note", "1"),
            ("condor_transfer_data",),
        ):
            colleague.attempt(words[0], job, *words[1:])
        assert (owner.ad(job)["JobStatus"], owner.ad(job).get("Note")) == (RUNNING, None)
        assert not (owner.folder / "out").exists()
        owner("condor_qedit", job, "Mine", "1")
        if _ == "before a restart":
            os.kill(world.site.pid("gateway-schedd"), signal.SIGKILL)
            eventually(lambda: owner.attempt("condor_q")[0] == 0)
    gate.open()
    assert owner.output(job) == "private\n"
    owner("condor_rm", job)
    assert gate.arrivals == 1


def test_other_clients_do_not_see_a_jobs_arguments_environment_and_inputs(world, gate):
    owner, other = world.analyst, world.direct(world.token("onlooker"))
    lines = 'arguments = "hush-1"\nenvironment = "WORD=hush-2"\ntransfer_input_files = hush-input'
    job = owner.submit(f'{gate.wait}; echo "$1 $WORD"; cat hush-input', lines, {"hush-input": "there\n"})
    for attempt in (1, 2):
        eventually(lambda attempt=attempt: gate.arrivals == attempt)
        other.reach(job, RUNNING)
        assert "hush" not in other("condor_q", "-allusers", "-long", job)
        if attempt == 1:
            owner("condor_hold", job)
            eventually(lambda: not world.site.json("gateway", "list"))
            owner("condor_qedit", job, "Arguments", '"hush-3"')
            owner("condor_release", job)
    gate.open()
    assert owner.output(job) == "hush-3 hush-2\nthere\n"
    owner("condor_rm", job)


def test_the_client_can_remove_hold_and_release_and_a_lease_runs_out(world, gate):
    removed, held = world.send(gate.wait), world.send(gate.wait)
    leased = world.analyst.submit(gate.wait)
    eventually(lambda: gate.arrivals == 3)
    held.reach(RUNNING)
    removed.do("condor_rm")
    held.do("condor_hold")
    world.analyst("condor_qedit", leased, "TimerRemove", int(time.time()))
    eventually(lambda: not world.site.json("gateway", "list"))
    eventually(lambda: world.analyst.ad(leased) is None)
    gate.open()
    held.do("condor_release")
    assert held.reach(COMPLETED)["ExitCode"] == 0
    assert gate.arrivals == 4


def test_a_job_that_is_refused_or_fails_says_why_and_never_runs_again(world, gate):
    client = world.analyst
    too_wide = world.send("true", "+xcount = 64")
    no_output = world.send("echo said", "transfer_output_files = absent")
    ended = client.submit(gate.wait)
    eventually(lambda: gate.arrivals)
    assert "64" in too_wide.reach(HELD)["HoldReason"]
    assert "it did not make absent" in no_output.reach(HELD)["HoldReason"]
    world.site("gateway", "kill", "--client", "*")
    reason = client.reach(ended, HELD)["HoldReason"]
    client("condor_release", ended)
    assert client.reach(ended, HELD)["HoldReason"] == reason
    assert gate.arrivals == 1


def test_killing_the_service_and_the_schedd_loses_no_job_and_runs_none_twice(world, open_folder):
    runs = open_folder / "runs"
    runs.touch()
    runs.chmod(0o666)
    client = world.analyst
    cluster = client.submit(
        f"echo $1 >>{runs}; echo $1", "arguments = $(Process)\noutput = $(Process).out\nqueue 30"
    )
    cluster = cluster.split(".")[0]
    for name, progress in (
        ("gateway", 0),
        ("gateway-schedd", 1),
        ("gateway", 10),
        ("gateway-schedd", 30),
        ("gateway", 30),
    ):
        eventually(lambda: len(runs.read_text().split()) >= progress)  # noqa: B023
        os.kill(eventually(lambda: world.site.pid(name)), signal.SIGKILL)  # noqa: B023
    eventually(lambda: client.attempt("condor_q", cluster, "-af", "JobStatus") == (0, "4\n" * 30))
    client("condor_transfer_data", cluster)
    assert sorted(map(int, runs.read_text().split())) == list(range(30))
    assert [int((client.folder / f"{index}.out").read_text()) for index in range(30)] == list(range(30))


def test_pool_accounts_a_forbidden_url_a_downtime_and_expiry(world, open_folder):
    needs_root("for pool accounts")
    accounts = {job_account(f"kunturpool00{number}") for number in (1, 2)}
    rest = '[[gateway.identity.map]]\nvo = "trial"\naccount = ".kunturpool"\n'
    other = Site(open_folder / "site", site('keep_sessions = "3s"', rest=rest, doors='["condor"]'))
    try:
        address = other.up().variables["KUNTUR_GATEWAY_SCHEDD"]
        world.client.trust(other.home / "trust/certificates")
        variables = ("BEARER_TOKEN_FILE", "X509_USER_PROXY")
        clients = [
            Direct(world.client, address, Path(other.variables[name]).read_text()) for name in variables
        ]
        eventually(lambda: clients[1].attempt("condor_q")[0] == 0)
        jobs = [client.submit("id -un") for client in clients]
        assert {client.output(job).strip() for client, job in zip(clients, jobs, strict=True)} == accounts
        client = clients[0]
        inward = client.submit(lines=f"transfer_input_files = https://127.0.0.1:{world.issuer.port}/jwks")
        assert "127.0.0.1" in client.reach(inward, HELD)["HoldReason"]
        other("gateway", "drain")
        waiting = client.submit()
        eventually(lambda: "draining" in client.ad(waiting).get("KunturWaitsFor", ""))
        eventually(lambda: client("condor_q", "-allusers", "-af", "JobStatus") == f"{IDLE}\n")
    finally:
        other.close()
