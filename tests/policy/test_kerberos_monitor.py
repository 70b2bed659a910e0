"""The producer and a submit host's monitor, against a real KDC. No schedd runs, so nothing is swept."""

import contextlib
import os
import random
import signal
import socket
import subprocess
import time
from pathlib import Path

import pytest
from pydantic import ValidationError
from support.grid import eventually
from support.kdc import PROGRAMS, REALM, SERVICE, Kdc
from support.needs import needs_programs

from kuntur.condor.runtime import Runtime
from kuntur.condor.tools import Tools
from kuntur.core.accounts import Account, provided_account
from kuntur.core.errors import BadInputError, KunturError
from kuntur.core.files import write_atomically
from kuntur.core.service import Alarm
from kuntur.policy.host import Host
from kuntur.policy.kerberos import tickets
from kuntur.policy.kerberos.config import KerberosConfig
from kuntur.policy.kerberos.desk import Desk, ask
from kuntur.policy.kerberos.fragment import check, fragment
from kuntur.policy.kerberos.gss import Context, Credential
from kuntur.policy.kerberos.service import role


@pytest.fixture(scope="module")
def realm(module_folder):
    needs_programs(*PROGRAMS)
    with Kdc(module_folder / "kdc") as kdc:
        kdc.add_user("colleague")
        yield kdc


@pytest.fixture
def user():
    return Account.current() if os.getuid() else provided_account("kuntur-test-analyst", "test")


@pytest.fixture
def kdc(realm, user, monkeypatch):
    monkeypatch.setenv("KRB5_CONFIG", str(realm.conf))
    realm.add_user(user.name)
    yield realm
    realm.admin("delprinc", user.name)


class Side:
    """The files of the fragment, and its monitor, which runs while `until` waits."""

    def __init__(self, folder, kdc, user, **keys):
        self.kdc, self.user, self.config = kdc, user, KerberosConfig(**kdc.section(**keys))
        tools, account = Tools(Runtime(folder), folder / "none"), Account("condor", 1, 1)
        host = Host(folder, tools, folder, folder, frozenset({"SCHEDD"}), account, True)
        fragment(self.config, host).write_files()
        self.producer, self.folder = folder / "kerberos-producer", folder / "kerberos-credentials"
        self.cache = self.folder / f"{user.name}.cc"
        self.monitor = role((folder / "kerberos.json").read_text(), Alarm())

    def produce(self, env):
        return subprocess.run([*self.user.prefix(), self.producer], env=env, capture_output=True, timeout=60)

    def submit(self, *options):
        self.store(self.produce(self.kdc.login(self.user.name, *options, account=self.user)).stdout)
        self.until(self.cache.exists)

    def store(self, blob, name=None):
        write_atomically(self.folder / f"{name or self.user.name}.cred", blob)

    def until(self, condition):
        return eventually(lambda: self.monitor.cycle() and condition())

    def trouble(self, name=None):
        holder = self.monitor.holders.get(name or self.user.name)
        return holder.trouble if holder else ""

    def next_ticket(self):
        old = self.cache.read_bytes()
        self.until(lambda: self.cache.exists() and self.cache.read_bytes() != old)


@pytest.fixture
def make_side(open_folder, kdc, user, monkeypatch):
    sides, handler = [], signal.getsignal(signal.SIGHUP)
    monkeypatch.chdir("/")

    def make(**keys):
        sides.append(Side(open_folder, kdc, user, **keys))
        return sides[-1]

    yield make
    for side in sides:
        eventually(lambda side=side: all(each.is_at_rest for each in side.monitor.holders.values()))
        if side.monitor.desk:
            side.monitor.desk.close()
    signal.signal(signal.SIGHUP, handler)


def blob_of(env, service=SERVICE):
    return Context(Credential.of_client(ccache=env["KRB5CCNAME"])).delegate(service)


def test_the_producer_prints_nothing_and_names_the_cause(make_side, kdc, user):
    side = make_side()
    logins = {
        "you have none": kdc.env | {"KRB5CCNAME": "FILE:/nonexistent"},
        f"kinit -f {user.name}@{REALM}": kdc.login("colleague", account=user),
        "not forwardable": kdc.login(user.name, "-F", account=user),
        "has expired": kdc.login(user.name, "-f", "-l", "1s", account=user),
    }
    eventually(lambda: subprocess.run(["klist", "-s"], env=logins["has expired"]).returncode)
    time.sleep(1 - time.time() % 1)  # klist and the library round differently
    for cause, env in logins.items():
        result = side.produce(env)
        assert (result.stdout, result.returncode) == (b"", 1)
        assert cause in result.stderr.decode()


def test_only_a_users_own_proof_is_taken(kdc, user):
    config = KerberosConfig(**kdc.section())
    own = kdc.login(user.name)
    good = blob_of(own)
    assert tickets.proven(config, user.name, good).describe()[0] == f"{user.name}@{REALM}"
    others = ["colleague", f"{user.name}/admin", f"host/{user.name}", user.name.upper()]
    for name in others[1:]:
        kdc.add_user(name)
    chance = random.Random(7)
    blobs = [blob_of(kdc.login(name)) for name in others]
    blobs += [b"", b"\0", chance.randbytes(2000), good[:-1], good[:-40] + chance.randbytes(40)]
    blobs += [blob_of(own, "storage/localhost"), Path(own["KRB5CCNAME"][5:]).read_bytes()]
    blobs += [Context(Credential.of_client(ccache=own["KRB5CCNAME"])).greet(SERVICE)]  # nothing forwarded
    for blob in blobs:
        with pytest.raises(tickets.RefusedError):
            tickets.proven(config, user.name, blob)


def test_a_namesake_from_a_trusted_realm_is_refused(kdc, user, open_folder, monkeypatch):
    with Kdc(open_folder / "other", "OTHER.TEST") as other:
        for each in (kdc, other):
            each.admin("addprinc", "-pw", "shared", f"krbtgt/{REALM}@OTHER.TEST")
        other.add_user(user.name)
        monkeypatch.setenv("KRB5_CONFIG", f"{kdc.conf}:{other.conf}")
        with pytest.raises(tickets.RefusedError, match=f"is for '{user.name}@OTHER.TEST'"):
            tickets.proven(KerberosConfig(**kdc.section()), user.name, blob_of(other.login(user.name)))


def test_an_old_proof_is_refused(kdc, user, tmp_path, monkeypatch):
    blob, config = blob_of(kdc.login(user.name)), KerberosConfig(**kdc.section())
    (tmp_path / "strict").write_text("[libdefaults]\nclockskew = 1\n")  # in place of five minutes
    monkeypatch.setenv("KRB5_CONFIG", f"{tmp_path}/strict:{kdc.conf}")
    with pytest.raises(tickets.RefusedError, match="skew"):
        eventually(lambda: not tickets.proven(config, user.name, blob))


def test_an_issued_ticket_cannot_prolong_itself_nor_change_a_password(make_side, kdc, user):
    before = kdc.admin("getprinc", user.name).partition("Number of keys")[2]
    side = make_side(max_life=6, ticket_life=4)
    side.submit()
    assert kdc.visitor(side.cache) == f"{user.name}@{REALM}"
    assert (side.cache.stat().st_mode & 0o777, side.folder.stat().st_mode & 0o777) == (0o600, 0o700)
    env = kdc.env | {"KRB5CCNAME": f"FILE:{side.cache}"}
    assert blob_of(env) is None
    for service in ("kadmin/changepw", "kadmin/admin"):
        assert b"KDC policy rejects" in subprocess.run(["kvno", service], env=env, capture_output=True).stderr
    side.until(
        lambda: "tickets end 6 s after your last submission" in side.trouble() and not side.cache.exists()
    )
    side.submit()  # with the same password
    assert kdc.admin("getprinc", user.name).partition("Number of keys")[2] == before


def test_the_ca_serves_only_for_principals_that_the_kdc_marks(kdc, tmp_path):
    config = KerberosConfig(**kdc.section())
    kdc.add_user("operator", pkinit=False)
    with pytest.raises(KunturError, match=r"kinit failed|wants a password"):
        tickets.Issuer(config.ca_certificate, config.ca_key, REALM).issue("operator", 60, tmp_path / "ticket")
    assert not (tmp_path / "ticket").exists()


def test_without_a_ca_a_ticket_is_renewed_to_its_limit_and_a_shorter_one_does_not_replace_it(
    make_side, kdc, user
):
    side = make_side(ca=False)
    assert "ends with the renewable life" in check(side.config)[0]
    began = time.time()
    side.submit("-f", "-l", "5s", "-r", "10s")
    side.submit("-f", "-l", "2s", "-r", "2s")
    side.until(lambda: time.time() > began + 6)
    assert kdc.visitor(side.cache) == f"{user.name}@{REALM}"
    side.until(lambda: "end of its renewable life" in side.trouble() and not side.cache.exists())
    assert "Failed password attempts: 0" in kdc.admin("getprinc", user.name)


@pytest.mark.parametrize("ca", [True, False])
def test_a_disabled_or_expired_principal_gets_no_more_tickets(make_side, kdc, user, ca):
    side = make_side(ca=ca)
    side.submit()
    holder, ticket = side.monitor.holders[user.name], side.cache.read_bytes()
    for cause, change in (("revoked", ["-allow_tix"]), ("expired", ["+allow_tix", "-expire", "yesterday"])):
        kdc.admin("modprinc", *change, user.name)
        side.until(lambda: holder.is_at_rest)
        holder.due = time.time()
        side.until(lambda cause=cause: cause in side.trouble())
        assert side.cache.read_bytes() == ticket


def test_tickets_come_again_after_the_kdc_was_down(make_side, kdc):
    side = make_side(ticket_life=3)
    side.submit()
    kdc.stop()
    try:
        side.until(lambda: "Cannot contact any KDC" in side.trouble() and not side.cache.exists())
    finally:
        kdc.start()
    side.until(lambda: side.cache.exists() and not side.trouble())


def test_bad_credentials_stop_nobody_else(make_side, kdc, user, open_folder):
    side = make_side(ticket_life=4)
    kdc.add_user("root")
    for name in ("root", "-rf", "no such account", "line\nbreak"):
        side.store(blob_of(kdc.login("root")), name)
    (side.folder / "folder.cred").mkdir()
    (open_folder / "elsewhere").write_bytes(blob_of(kdc.login(user.name)))
    (side.folder / f"{user.name}.cred").symlink_to(open_folder / "elsewhere")
    side.until(lambda: "symbolic links" in side.trouble() and "gets no tickets" in side.trouble("root"))
    assert not list(side.folder.glob("*.cc"))
    side.submit()
    side.store(bytes(10**6))  # nor does it take away what the user has proved
    side.next_ticket()
    side.next_ticket()
    assert list(side.folder.glob("*.cc")) == [side.cache]


def test_a_hook_that_hangs_is_killed_and_deleting_the_credential_ends_all(
    make_side, user, open_folder, caplog
):
    notes = open_folder / "notes"
    notes.touch()
    notes.chmod(0o666)
    hook = ["sh", "-c", f"klist -s && id -un >> {notes}; sleep 600"]
    side = make_side(hook=hook, end_hook=["sh", "-c", f"echo end >> {notes}"], hook_timeout=2)
    side.submit()
    assert "did not answer within 2 s" in caplog.text
    (side.folder / f"{user.name}.cred").unlink()
    side.until(lambda: not side.monitor.holders)
    assert notes.read_text().split() == [user.name, "end"]
    assert not list(side.folder.glob(f"{user.name}.*"))


def test_the_desk_outlasts_nonsense_and_a_worker_knows_an_impostor(kdc):
    keytab = kdc.add_key("host/worker")
    worker = Credential.of_client(client_keytab=str(keytab), ccache="MEMORY:desk")
    config = KerberosConfig(**kdc.section())
    desk = Desk(config, lambda machine, user: f"{user} on {machine}".encode())
    try:
        assert desk.server_address[0] == "127.0.0.1"
        for nonsense in (b"GET / HTTP/1.0\r\n\r\n", b"\0\0\0\1x", b"\xff" * 4):
            with (
                socket.create_connection(desk.server_address, 30) as line,
                contextlib.suppress(ConnectionError),
            ):
                line.sendall(nonsense)
                assert line.recv(100) == b""
        assert ask(config, "127.0.0.1", worker, "analyst") == b"analyst on worker"
        with pytest.raises(KunturError, match="cannot listen on"):
            Desk(config, bytes)
    finally:
        desk.close()
    impostor = Desk(config.model_copy(update={"keytab": keytab}), lambda *_: b"forged")
    try:
        with pytest.raises(OSError):
            ask(config, "127.0.0.1", worker, "analyst")
    finally:
        impostor.close()


def test_unsafe_settings_are_refused(tmp_path):
    needs_programs("kinit")
    for keys in (
        {"service": f"host/submit@{REALM}"},
        {"service": SERVICE, "ca_key": "key"},
        {"service": "batch"},
    ):
        with pytest.raises(ValidationError):
            KerberosConfig(**keys)
    (tmp_path / "keytab").touch(0o644)
    with pytest.raises(BadInputError, match="every account can read"):
        check(KerberosConfig(service=SERVICE, keytab=tmp_path / "keytab"))


def test_a_personal_pool_is_refused(make_grid):
    needs_programs("kinit")
    grid = make_grid(f'[kerberos]\nservice = "{SERVICE}"\n')
    assert "only where it runs as root" in grid("up", status=2)
