"""A site's HTCondor pool. Root's runs jobs as their owners; anyone else's is a personal one."""

import os
import shutil
import signal
import subprocess

from kuntur.condor.config import CondorConfig
from kuntur.condor.runtime import Runtime, find_runtime
from kuntur.condor.tools import Tools
from kuntur.core.accounts import AccountsConfig, accounts_for
from kuntur.core.errors import KunturError
from kuntur.core.ports import free_port
from kuntur.core.privilege import closed_ancestor
from support.grid import eventually

_BASE = """
RELEASE_DIR = {runtime.root}
LIBEXEC = {runtime.libexec}
LOCAL_DIR = {folder}
LOCK = $(LOCAL_DIR)/lock
LOCAL_DISK_LOCK_DIR = $(LOCK)
LOCAL_CONFIG_FILE =
LOCAL_CONFIG_DIR =
USER_CONFIG_FILE =
CONDOR_IDS = {account.uid}.{account.gid}
NETWORK_INTERFACE = 127.0.0.1
NETWORK_HOSTNAME = localhost
BIND_ALL_INTERFACES = false
ENABLE_IPV6 = false
SHARED_PORT_PORT = {port}
COLLECTOR_HOST = 127.0.0.1:{port}
UID_DOMAIN = localhost
TRUST_UID_DOMAIN = true
SEC_PASSWORD_DIRECTORY = $(LOCAL_DIR)/spool
SEC_TOKEN_POOL_SIGNING_KEY_FILE = $(LOCAL_DIR)/spool/key
SEC_DEFAULT_AUTHENTICATION_METHODS = FS
COLLECTOR_BOOTSTRAP_SSL_CERTIFICATE = false
ALLOW_READ = *
ALLOW_WRITE = *@localhost
ALLOW_ADMINISTRATOR = {account.name}@*, root@*, condor@*
ALLOW_DAEMON = $(ALLOW_ADMINISTRATOR)
ALLOW_NEGOTIATOR = $(ALLOW_ADMINISTRATOR)
SCHEDD_MIN_INTERVAL = 1
PERIODIC_EXPR_INTERVAL = 1
BASE_CGROUP =
MAIL = /bin/true
ENABLE_KERNEL_TUNING = false
DISCARD_SESSION_KEYRING_ON_STARTUP = false
"""

_POOL = """
DAEMON_LIST = MASTER SHARED_PORT COLLECTOR NEGOTIATOR SCHEDD STARTD CLOUD
DC_DAEMON_LIST = + CLOUD
SCHEDD_NAME = batch@
NEGOTIATOR_INTERVAL = 1
NEGOTIATOR_CYCLE_DELAY = 1
NEGOTIATOR_MIN_INTERVAL = 1
UPDATE_INTERVAL = 2
CLAIM_WORKLIFE = 0
SHADOW_WORKLIFE = 0
RUNBENCHMARKS = false
BENCHMARKS_JOBLIST =
MOUNT_UNDER_SCRATCH =
DOCKER =
SINGULARITY =
JAVA =
STARTD_DETECT_GPUS =
STARTD_NAME = local@
NUM_CPUS = 8
MEMORY = 32000
MACHINE_RESOURCE_GPUs = GPU-a, GPU-b
ENVIRONMENT_FOR_AssignedGPUs = CUDA_VISIBLE_DEVICES
RalScaling = 1.25
XBatch = false
STARTD_ATTRS = RalScaling XBatch
CLOUD = $(STARTD)
CLOUD_ARGS = -local-name CLOUD
CLOUD.STARTD_NAME = cloud@
CLOUD.STARTD_LOG = $(LOG)/CloudLog
CLOUD.STARTD_ADDRESS_FILE = $(LOG)/.cloud_address
CLOUD.EXECUTE = $(LOCAL_DIR)/execute2
CLOUD.NUM_CPUS = 2
CLOUD.MACHINE_RESOURCE_GPUs = 0
CLOUD.XBatch = true
CLOUD.START = TARGET.WantExternalCloud =?= true
"""


def open_runtime(folder):
    """HTCondor where every account can reach it."""
    runtime = find_runtime(CondorConfig(), lambda *_: None)
    if os.getuid() != 0 or not closed_ancestor(runtime.root):
        return runtime
    if not (folder / "htcondor").exists():
        shutil.copytree(runtime.root, folder / "htcondor")
    return Runtime(folder / "htcondor")


class Daemons:
    """A condor_master on loopback. `folder` must be open to all accounts."""

    def __init__(self, folder, settings):
        self.folder = folder
        self.port = free_port("127.0.0.1", set())
        self.runtime = open_runtime(folder.parent)
        account, self.user = accounts_for(AccountsConfig(), "services", "pilots")
        for name in ("log", "lock", "spool", "execute", "execute2"):
            (folder / name).mkdir(parents=True)
            os.chown(folder / name, account.uid, account.gid)
        self.config = folder / "config"
        base = _BASE.format(runtime=self.runtime, folder=folder, port=self.port, account=account)
        self.config.write_text(base + settings)
        self.tools = Tools(self.runtime, self.config)

    def __call__(self, tool, *arguments, account=None):
        return self.tools.run(tool, *map(str, arguments), prefix=account.prefix() if account else ())

    def is_ready(self):
        return self("condor_status", "-schedd", "-af", "Name")

    def _answers(self):
        try:
            return self.is_ready()
        except KunturError:
            return False

    def __enter__(self):
        argv = [self.runtime.program("condor_master"), "-f"]
        self.master = subprocess.Popen(argv, env=self.tools.environment(), cwd="/", start_new_session=True)
        try:
            eventually(self._answers)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.master.send_signal(signal.SIGQUIT)
        self.master.wait(60)


class BatchPool(Daemons):
    """Two nodes: local@, with 8 cores and 2 pretended GPUs, and cloud@, with XBatch, for jobs that want it."""

    def __init__(self, folder):
        super().__init__(folder, _POOL)
        self.options = {"condor_bin": str(self.runtime.root / "bin"), "condor_config": str(self.config)}
        self.toml = "".join(f'{key} = "{value}"\n' for key, value in self.options.items())

    def is_ready(self):
        return super().is_ready() and len(self("condor_status", "-af", "Name").split()) == 2
