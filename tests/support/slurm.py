"""A private Slurm with one node, from the packages that are installed."""

import contextlib
import getpass
import os
import re
import secrets
import shutil
import socket
import subprocess

from kuntur.core.ports import free_port
from support.grid import eventually

PROGRAMS = ("slurmctld", "slurmd", "sbatch", "munged")


def find(program):
    return shutil.which(program, path=f"{os.environ['PATH']}:/usr/sbin:/sbin")


class Slurm:
    """`controller` and `node` are each an address, and the words that run a command on that host."""

    def __init__(self, folder, controller=("127.0.0.1", ()), node=("127.0.0.1", ()), more=None):
        self.folder = folder
        self.conf = folder / "slurm.conf"
        self.env = {"SLURM_CONF": str(self.conf)}
        self._on_controller, self._on_node = list(controller[1]), list(node[1])
        self._daemons = {}
        for name in ("state", "spool"):
            (folder / name).mkdir(parents=True)
        (folder / "munge.key").touch(0o600)
        (folder / "munge.key").write_bytes(secrets.token_bytes(128))
        (folder / "plugstack.conf").touch()
        port = free_port("127.0.0.1", set())
        settings = {
            "ClusterName": "test",
            "SlurmctldHost": f"{socket.gethostname().split('.')[0]}({controller[0]})",
            "SlurmctldPort": port,
            "SlurmdPort": free_port("127.0.0.1", {port}),
            "SlurmUser": getpass.getuser(),
            "SlurmdUser": getpass.getuser(),
            "AuthInfo": f"socket={folder}/munge.sock",
            "StateSaveLocation": folder / "state",
            "SlurmdSpoolDir": folder / "spool",
            "SlurmctldPidFile": folder / "slurmctld.pid",
            "SlurmdPidFile": folder / "slurmd.pid",
            "SlurmctldLogFile": folder / "slurmctld.log",
            "SlurmdLogFile": folder / "slurmd.log",
            "PlugStackConfig": folder / "plugstack.conf",
            "ProctrackType": "proctrack/linuxproc",
            "TaskPlugin": "task/none",
            "MpiDefault": "none",
            "MailProg": "/bin/true",
            "SelectType": "select/cons_tres",
            "SelectTypeParameters": "CR_CPU",
            "SlurmdParameters": "config_overrides",
            "SchedulerParameters": "batch_sched_delay=0,sched_min_interval=0,sched_interval=1",
            "GresTypes": "gpu,localtmp",
            "MaxJobCount": 100_000,
            "ReturnToService": 2,
            "MessageTimeout": 5,
            # A test's own network namespaces are private; outside them, only loopback.
            **({} if controller[1] else {"CommunicationParameters": "NoCtldInAddrAny,NoInAddrAny"}),
            **(more or {}),
        }
        self.conf.write_text(
            "".join(f"{key}={value}\n" for key, value in settings.items())
            + f"NodeName=node NodeAddr={node[0]} CPUs=16 RealMemory=64000 State=UNKNOWN"
            + " Features=grid,cvmfs Gres=gpu:2,localtmp:500\n"
            + "PartitionName=main Nodes=ALL Default=YES MaxTime=INFINITE State=UP\n"
            + "PartitionName=short Nodes=ALL MaxTime=10 State=UP\n"
            + "PartitionName=closed Nodes=ALL MaxTime=INFINITE State=DOWN\n"
        )
        gpus = "".join(f"Name=gpu File=/dev/{device}\n" for device in ("null", "zero"))
        (folder / "gres.conf").write_text(f"{gpus}Name=localtmp Count=500\n")
        (folder / "cgroup.conf").write_text("CgroupPlugin=disabled\n" if self._major_version() >= 23 else "")

    def _major_version(self):
        return int(self("sinfo", "--version").split()[1].split(".")[0])

    def __enter__(self):
        files = {
            "socket": "munge.sock",
            "key-file": "munge.key",
            "pid-file": "munge.pid",
            "seed-file": "munge.seed",
        }
        try:
            self._start(
                [],
                "munged",
                "--foreground",
                "--force",
                *(f"--{k}={self.folder / v}" for k, v in files.items()),
            )
            eventually((self.folder / "munge.sock").exists)
            self._before_controller()
            self._start(self._on_controller, "slurmctld", "-D", "-c")
            self._start(self._on_node, "slurmd", "-D", "-N", "node")
            eventually(self._node_is_idle, 60)
        except BaseException:
            self._stop()
            raise
        return self

    def _before_controller(self):
        pass

    def _node_is_idle(self):
        dead = [name for name, daemon in self._daemons.items() if daemon.poll() is not None]
        assert not dead, (self.folder / f"{dead[0]}.out").read_text()
        with contextlib.suppress(subprocess.SubprocessError):
            return self("sinfo", "-h", "-p", "main", "-o", "%t").strip() == "idle"

    def _start(self, prefix, program, *arguments):
        with (self.folder / f"{program}.out").open("ab") as log:
            argv = [*prefix, find(program), *arguments]
            self._daemons[program] = subprocess.Popen(argv, env=os.environ | self.env, stdout=log, stderr=log)

    def __call__(self, *words):
        argv = [*self._on_controller, *words]
        return subprocess.run(
            argv, env=os.environ | self.env, capture_output=True, text=True, check=True, timeout=30
        ).stdout

    def jobs(self, states="PENDING,RUNNING,COMPLETING"):
        return self("squeue", "--all", "--array", "--noheader", f"--states={states}", "--format=%i").split()

    def facts(self, job):
        return dict(re.findall(r"(\S+?)=(\S*)", self("scontrol", "--oneliner", "show", "job", job)))

    def names(self):
        """Of all jobs, lately ended ones too."""
        return self("squeue", "--all", "--noheader", "--states=all", "--format=%j").split()

    @contextlib.contextmanager
    def down(self):
        self.controller.terminate()
        self.controller.wait(60)
        try:
            yield
        finally:
            self._start(self._on_controller, "slurmctld", "-D")

    @property
    def controller(self):
        return self._daemons["slurmctld"]

    def __exit__(self, *_):
        try:
            if jobs := self.jobs():
                self("scancel", *jobs)
                eventually(lambda: not self.jobs())
        finally:
            self._stop()

    def _stop(self):
        for daemon in reversed(self._daemons.values()):
            daemon.terminate()
            daemon.wait(60)
