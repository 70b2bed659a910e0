"""A private Slurm that keeps accounts: with slurmdbd, its database, and a job completion file."""

import contextlib
import getpass
import os
import subprocess

from kuntur.core.ports import free_port
from support import slurm
from support.conda_forge import from_conda_forge
from support.grid import eventually

PROGRAMS = (*slurm.PROGRAMS, "slurmdbd", "sacct", "sacctmgr", "mariadbd")


class AccountedSlurm(slurm.Slurm):
    def __init__(self, folder):
        self.completions = folder / "completions"
        self._port = free_port("127.0.0.1", set())
        self._database_port = free_port("127.0.0.1", {self._port})
        more = {
            "AccountingStorageType": "accounting_storage/slurmdbd",
            "AccountingStorageHost": "127.0.0.1",
            "AccountingStoragePort": self._port,
            "AccountingStoragePass": folder / "munge.sock",
            "JobAcctGatherType": "jobacct_gather/linux",
            "JobCompType": "jobcomp/filetxt",
            "JobCompLoc": self.completions,
        }
        super().__init__(folder, more=more)

    def _before_controller(self):
        folder, user = self.folder, getpass.getuser()
        (folder / "database").mkdir()
        options = {
            "user": user,
            "datadir": folder / "database",
            "socket": folder / "database.sock",
            "bind-address": "127.0.0.1",
            "port": self._database_port,
            "innodb-log-file-size": "8M",
            "innodb-flush-log-at-trx-commit": 0,
        }
        flags = [f"--{name}={value}" for name, value in options.items()]
        self._start([], "mariadbd", "--no-defaults", "--skip-grant-tables", *flags)
        eventually((folder / "database.sock").exists)
        settings = {
            "AuthInfo": f"socket={folder}/munge.sock",
            "DbdHost": "localhost",
            "DbdAddr": "127.0.0.1",
            "DbdPort": self._port,
            "CommunicationParameters": "NoInAddrAny",
            "SlurmUser": user,
            "PidFile": folder / "slurmdbd.pid",
            "LogFile": folder / "slurmdbd.log",
            "StorageType": "accounting_storage/mysql",
            "StorageHost": "127.0.0.1",
            "StoragePort": self._database_port,
        }
        (folder / "slurmdbd.conf").touch(0o600)
        (folder / "slurmdbd.conf").write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
        self._start([], "slurmdbd", "-D")
        eventually(self._registered)

    def _registered(self):
        said = self.folder / "slurmdbd.out"
        if self._daemons["slurmdbd"].poll() is not None and "number of columns (=0)" in said.read_text():
            # Debian 13's client library, 11.8.9, refuses slurmdbd every result.
            library = next(from_conda_forge("mariadb-connector-c", "==3.4.8").rglob("libmariadb.so.3"))
            said.unlink()
            self._start(["env", f"LD_PRELOAD={library}"], "slurmdbd", "-D")
        assert self._daemons["slurmdbd"].poll() is None, said.read_text()
        with contextlib.suppress(subprocess.SubprocessError):
            return self("sacctmgr", "--immediate", "add", "cluster", "test") is not None

    def sacct(self, *words, **variables):
        argv = ["sacct", "--allusers", "--starttime=now-1days", *words]
        env = os.environ | self.env | variables
        return subprocess.run(argv, env=env, capture_output=True, text=True, check=True, timeout=30).stdout
