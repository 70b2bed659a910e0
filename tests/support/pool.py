"""Somebody else's HTCondor pool, with two schedds, configured by hand as its admin would."""

import os
import secrets
import signal
import subprocess

from kuntur.condor.config import CondorConfig
from kuntur.condor.runtime import find_runtime
from kuntur.condor.tools import Tools
from kuntur.core.accounts import AccountsConfig, accounts_for
from kuntur.core.errors import KunturError
from kuntur.core.files import private_folder, write_atomically
from kuntur.core.ports import free_port
from support.grid import eventually

_CONFIG = """
RELEASE_DIR = {runtime.root}
LIBEXEC = {runtime.libexec}
LOCAL_DIR = {folder}
LOCK = $(LOCAL_DIR)/lock
LOCAL_CONFIG_FILE =
LOCAL_CONFIG_DIR =
NETWORK_INTERFACE = 127.0.0.1
NETWORK_HOSTNAME = localhost
BIND_ALL_INTERFACES = false
ENABLE_IPV6 = false
SHARED_PORT_PORT = {port}
COLLECTOR_HOST = 127.0.0.1:{port}
UID_DOMAIN = theirs
TRUST_DOMAIN = theirs
SEC_TOKEN_POOL_SIGNING_KEY_FILE = $(LOCAL_DIR)/key
SEC_TOKEN_DIRECTORY = $(LOCAL_DIR)/tokens
SEC_DEFAULT_AUTHENTICATION = REQUIRED
SEC_DEFAULT_AUTHENTICATION_METHODS = IDTOKENS
SEC_CLIENT_AUTHENTICATION_METHODS = IDTOKENS
ALLOW_ADMINISTRATOR = {user}@theirs, condor@*
ALLOW_DAEMON = $(ALLOW_ADMINISTRATOR)
ALLOW_NEGOTIATOR = $(ALLOW_ADMINISTRATOR)
ALLOW_READ = *@theirs
ALLOW_ADVERTISE_STARTD = pilot@theirs, guest@theirs, *@pilots.theirs
NEGOTIATOR_INTERVAL = 2
NEGOTIATOR_CYCLE_DELAY = 1
NEGOTIATOR_MIN_INTERVAL = 1
SCHEDD_MIN_INTERVAL = 1
BASE_CGROUP =
MAIL = /bin/true
SCHEDD_NAME = one@
SECOND = $(SCHEDD)
SECOND_ARGS = -local-name SECOND
SECOND.SCHEDD_NAME = two@
SECOND.SPOOL = $(LOCAL_DIR)/spool2
SECOND.SCHEDD_LOG = $(LOG)/SecondLog
SECOND.SCHEDD_ADDRESS_FILE = $(LOCAL_DIR)/spool2/address
SECOND.SCHEDD_DAEMON_AD_FILE = $(LOCAL_DIR)/spool2/ad
DAEMON_LIST = MASTER SHARED_PORT COLLECTOR NEGOTIATOR SCHEDD SECOND
DC_DAEMON_LIST = + SECOND
"""


class ExistingPool:
    def __init__(self, folder):
        self.folder = folder
        self.port = free_port("127.0.0.1", set())
        (self.account,) = accounts_for(AccountsConfig(), "services")
        runtime = find_runtime(CondorConfig(), lambda *_: None)
        for name in ("log", "lock", "spool", "spool2", "tokens"):
            private_folder(folder / name, self.account.uid)
        (folder / "config").write_text(
            _CONFIG.format(runtime=runtime, folder=folder, port=self.port, user=self.account.name)
        )
        write_atomically(folder / "key", secrets.token_hex(), owner=self.account.uid)
        self._tools = Tools(runtime, folder / "config")
        self._prefix = self.account.prefix(as_service=True)
        write_atomically(folder / "tokens/admin", self.token(self.account.name), owner=self.account.uid)

    def __call__(self, tool, *arguments):
        return self._tools.run(tool, *map(str, arguments), prefix=self._prefix)

    def token(self, name, *rights):
        return self(
            "condor_token_create", "-identity", f"{name}@theirs", *(w for r in rights for w in ("-authz", r))
        )

    def __enter__(self):
        argv = [*self._prefix, self._tools.runtime.program("condor_master"), "-f"]
        self.master = subprocess.Popen(
            argv, env=self._tools.environment(), cwd=self.folder, start_new_session=True
        )
        try:
            eventually(self._has_both_schedds)
        except BaseException:
            self.__exit__()
            raise
        return self

    def _has_both_schedds(self):
        try:
            return sorted(self("condor_status", "-schedd", "-af", "Name").split()) == ["one@", "two@"]
        except KunturError:
            return False

    def __exit__(self, *_):
        os.kill(self.master.pid, signal.SIGQUIT)
        self.master.wait(60)
