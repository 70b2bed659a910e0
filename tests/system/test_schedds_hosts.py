"""Schedd assignment on an existing pool with ZooKeeper: its schedds' host, and a login host with no master."""

from types import SimpleNamespace

import pytest
from kazoo.exceptions import NoAuthError
from support.batch_pool import Daemons
from support.grid import Grid, eventually
from support.needs import needs_root
from support.schedd_users import HELD, User
from support.zookeeper import ZooKeeper

from kuntur.core.accounts import AccountsConfig, accounts_for
from kuntur.core.files import write_atomically

POOL = """
LOCAL_CONFIG_DIR = $(LOCAL_DIR)/config.d
DAEMON_LIST = MASTER SHARED_PORT COLLECTOR SCHEDD SECOND CREDD
DC_DAEMON_LIST = + SECOND
NETWORK_HOSTNAME = 127.0.0.1
SCHEDD_NAME = one@
SECOND = $(SCHEDD)
SECOND_ARGS = -local-name SECOND
SECOND.SCHEDD_NAME = two@
SECOND.SPOOL = $(LOCAL_DIR)/execute2
SECOND.SCHEDD_LOG = $(LOG)/SecondLog
SECOND.SCHEDD_ADDRESS_FILE = $(LOG)/second_address
SECOND.SCHEDD_DAEMON_AD_FILE = $(LOG)/second_ad
CREDD.SEC_CREDENTIAL_DIRECTORY_KRB = $(LOCAL_DIR)/credentials
SEC_DEFAULT_ENCRYPTION = REQUIRED
CREDD_POLLING_TIMEOUT = 0
"""
LOGIN = """
include : {pool}
LOCAL_DIR = {folder}
NETWORK_HOSTNAME = login.invalid
DAEMON_LIST =
SCHEDD_NAME =
"""
CONFIG = """
[schedds]
timeout = 8
[schedds.zookeeper]
servers = "{address}"
password_file = "../password"
"""


@pytest.fixture(scope="module")
def site(module_folder):
    needs_root("to have several users")
    (account,) = accounts_for(AccountsConfig(), "services")
    write_atomically(module_folder / "password", "a test's own\n", owner=account.uid)
    pool = Daemons(module_folder / "pool", POOL)
    (pool.folder / "credentials").mkdir(0o700)
    login_config = module_folder / "login/config"
    for folder in (pool.folder, login_config.parent):
        (folder / "config.d").mkdir(parents=True)
    login_config.write_text(LOGIN.format(pool=pool.config, folder=login_config.parent))
    with ZooKeeper(module_folder / "zookeeper") as zookeeper:
        variables = [
            pool.tools.variables() | {"CONDOR_CONFIG": str(each)} for each in (pool.config, login_config)
        ]
        main, login = (
            Grid(module_folder / f"admin {n}", CONFIG.format(address=zookeeper.address), env=each)
            for n, each in enumerate(variables)
        )
        main("policy", "apply", "--yes")
        login("policy", "apply", "--yes")
        with pool:
            eventually(lambda: len(pool.is_ready().split()) == 2)
            site = SimpleNamespace(pool=pool, zookeeper=zookeeper, main=main, login=login, service=None)
            site.users = lambda role: [User(role, each, module_folder) for each in variables]
            try:
                serve(site)
                eventually(
                    lambda: all(each.attempt("schedd", "list").returncode == 0 for each in (main, login))
                )
                yield site
            finally:
                site.service.kill()
                site.service.communicate()


def serve(site):
    site.service = site.login.start("schedd", "serve")
    eventually(lambda: site.login.attempt("schedd", "show", "--all").returncode == 0)


def test_both_hosts_agree_and_a_move_reaches_the_other(site):
    there, here = site.users("analyst")
    here.hold("first")
    first = here.schedd
    assert there.schedd == first and there.labels() == ["first"]
    site.main("schedd", "move", here.name)
    (second,) = {"one@", "two@"} - {first}
    eventually(lambda: here.schedd == second, timeout=10)
    assert "first" in here.run("condor_q").stderr
    with site.zookeeper.client() as client:
        node = f"/htcondor/users/{here.name}"
        assert [client.get(f"{node}/{part}")[0].decode() for part in ("current", "old")] == [second, first]
        with pytest.raises(NoAuthError):
            client.set(f"{node}/current", first.encode())


def test_a_login_host_finds_the_credd_beside_the_schedd(site):
    _, here = site.users("student")
    eventually(lambda: site.pool("condor_status", "-any", "-constraint", 'MyType == "CredD"', "-af", "Name"))
    here.env |= {"_CONDOR_SEC_CREDENTIAL_PRODUCER": "/bin/date"}
    (site.pool.folder / f"credentials/{here.name}.cc").touch()  # as a monitor would
    here.hold("with a credential")
    assert here.run("condor_q", "-af", "SendCredential").stdout == "true\n"


def test_with_zookeeper_down_the_last_answer_serves_and_all_recovers(site):
    (_, known), (_, new) = site.users("visitor"), site.users("latecomer")
    site.main("schedd", "move", known.name, "--to", "two")
    eventually(lambda: site.login.json("schedd", "show", known.name)["current"])
    site.zookeeper.stop()
    site.service.terminate()
    site.service.communicate()
    known.hold("no store, no service")  # on a host that this user has never used
    serve(site)
    assert known.schedd == "two@"
    assert "ZooKeeper at 127.0.0.1" in new.run("condor_submit", "-", text=HELD.format("x"), status=1).stderr

    site.zookeeper.start()
    eventually(lambda: new.schedd in ("one@", "two@"))
    eventually(lambda: site.main.attempt("schedd", "move", known.name, "--to", "one").returncode == 0)
    eventually(lambda: known.schedd == "one@")
