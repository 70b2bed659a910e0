"""What the benchmarks of a live instance share."""

import contextlib
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.grid import COMMAND, Grid, eventually

from kuntur.app.instance import Instance
from kuntur.app.layout import Layout
from kuntur.core.files import private_folder, write_atomically

__all__ = ["COMMAND", "Grid", "eventually", "instance", "judge", "node_by_hand", "verdict"]

_BY_HAND = """
RELEASE_DIR = {root}
LOCAL_DIR = {folder}
LOCK = $(LOCAL_DIR)/log
LOCAL_CONFIG_FILE =
DAEMON_LIST = MASTER STARTD
COLLECTOR_HOST = 127.0.0.1:{port}
CCB_ADDRESS = $(COLLECTOR_HOST)
NETWORK_INTERFACE = 127.0.0.1
BIND_ALL_INTERFACES = false
USE_SHARED_PORT = false
SEC_TOKEN_DIRECTORY = $(LOCAL_DIR)/tokens
SEC_CLIENT_AUTHENTICATION_METHODS = IDTOKENS
SEC_USE_FAMILY_SESSION = false
ALLOW_DAEMON = submit-side@matchsession, condor@*
RUNBENCHMARKS = false
BENCHMARKS_JOBLIST =
JAVA =
DOCKER =
SINGULARITY =
BASE_CGROUP =
START = {start}
"""


@contextlib.contextmanager
def instance(config: str | None = None) -> Iterator[Grid]:
    with tempfile.TemporaryDirectory(prefix="kuntur-bench-") as folder:
        grid = Grid(Path(folder), config)
        try:
            grid("up")
            yield grid
        finally:
            grid.close()


@contextlib.contextmanager
def node_by_hand(grid: Grid, daemon: str = "condor_startd", start: str = "true") -> Iterator[float]:
    """An execute node that is no pilot. Yields the time at which it was started."""
    ours = Instance.load(Layout(grid.state))
    account, folder = ours.services_account, grid.folder / "node"
    for name in ("log", "execute", "spool", "tokens"):
        private_folder(folder / name, account.uid)
    token = ours.issuer.token(f"{account.name}@{ours.domain}")
    write_atomically(folder / "tokens/token", token + "\n", owner=account.uid)
    (folder / "config").write_text(
        _BY_HAND.format(root=ours.runtime.root, folder=folder, port=ours.port, start=start)
    )
    argv = [*account.prefix(as_service=True), ours.runtime.program(daemon), "-f"]
    began = time.time()
    with subprocess.Popen(argv, env={"CONDOR_CONFIG": str(folder / "config")}) as node:
        try:
            yield began
        finally:
            node.send_signal(signal.SIGQUIT)


def verdict(met: bool) -> str:
    return "met" if met else "MISSED"


def judge(finding: str, met: bool) -> bool:
    print(f"{finding}: {verdict(met)}", flush=True)
    return met
