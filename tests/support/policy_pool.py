"""A site's own HTCondor with a config.d, which gets its policy from the installed command."""

import json
import os

from kuntur.core.accounts import Account, provided_account
from kuntur.pilot.script import run_script
from support.batch_pool import Daemons
from support.grid import Grid

QUEUE_ONLY = "DAEMON_LIST = MASTER SHARED_PORT COLLECTOR SCHEDD\n"
WITH_NODE = """
DAEMON_LIST = MASTER SHARED_PORT COLLECTOR NEGOTIATOR SCHEDD STARTD
NEGOTIATOR_INTERVAL = 1
NEGOTIATOR_CYCLE_DELAY = 1
NEGOTIATOR_MIN_INTERVAL = 1
NEGOTIATOR_CONSIDER_PREEMPTION = false
SCHEDD_INTERVAL = 2
CLAIM_WORKLIFE = 0
RUNBENCHMARKS = false
BENCHMARKS_JOBLIST =
MOUNT_UNDER_SCRATCH =
DOCKER =
SINGULARITY =
JAVA =
STARTD_DETECT_GPUS =
NUM_CPUS = 8
MEMORY = 64000
DAGMAN_USE_STRICT = 0
DAGMAN_USER_LOG_SCAN_INTERVAL = 1
MASTER_BACKOFF_CONSTANT = 1
"""


def account_for(role):
    """Anyone but root plays every role."""
    return provided_account(f"kuntur-test-{role}", role) if os.getuid() == 0 else Account.current()


class Queue:
    """A schedd as one account sees it."""

    def __init__(self, tools, account, folder):
        self.tools, self.account, self.folder = tools, account, folder
        folder.mkdir(exist_ok=True)
        os.chown(folder, account.uid, account.gid)

    def attempt(self, tool, *words, stdin=""):
        return self.run(self.tools.runtime.program(tool), *words, stdin=stdin)

    def run(self, *words, stdin=""):
        argv = ["env", "-C", self.folder, *words]
        argv = [*self.account.prefix(), *map(str, argv)]
        return run_script(argv, timeout=60, env=self.tools.environment(), stdin=stdin)

    def __call__(self, tool, *words):
        result = self.attempt(tool, *words)
        assert result.status == 0, result.stderr
        return result.stdout

    def offer(self, lines, queue="queue", *words):
        text = f"executable = /bin/sleep\narguments = 600\ntransfer_executable = false\n{lines}\n{queue}\n"
        return self.attempt("condor_submit", "-terse", *words, "-", stdin=text)

    def submit(self, lines="", queue="queue", *words):
        result = self.offer(lines, queue, *words)
        assert result.status == 0, result.stderr
        return int(result.stdout.partition(".")[0])

    def refusal(self, lines, queue="queue", *words):
        result = self.offer(lines, queue, *words)
        assert result.status != 0, f"accepted: {lines}"
        return " ".join(result.stderr.split())

    def values(self, cluster, expression, tool="condor_q"):
        """For each job of the cluster."""
        rows = (
            line.split(" ", 1) for line in self(tool, cluster, "-af:V", "ProcId", expression).splitlines()
        )
        return [None if text == "undefined" else json.loads(text) for _, text in sorted(rows)]

    def can_edit(self, job, attribute, value):
        return self.attempt("condor_qedit", job, attribute, value).status == 0


class PolicyPool(Daemons):
    def __init__(self, folder, settings):
        self.config_d = folder / "config.d"
        super().__init__(
            folder, f"SEC_DEFAULT_AUTHENTICATION = REQUIRED\n{settings}\nLOCAL_CONFIG_DIR = {self.config_d}\n"
        )
        self.config_d.mkdir()
        self.kuntur = Grid(folder / "admin", env=self.tools.variables())

    def apply(self, policy, *words):
        self.kuntur.configure(policy)
        return self.kuntur("policy", "apply", "--yes", *words)

    def queue(self, role="analyst"):
        return Queue(self.tools, account_for(role), self.folder / role)
