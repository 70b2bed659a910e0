"""A login host: a real sshd on loopback, whose logins are noisy and find a batch system only through a module."""

import getpass
import os
import shlex
import socket
import subprocess
from pathlib import Path

import psutil

from kuntur.core.accounts import Account
from kuntur.core.ports import free_port
from support.gateway import job_account
from support.grid import eventually
from support.slurm import find

_PROFILE = """\
echo "PATH=/of/the/day"; printf 'no line end'; echo "quota nearly full" >&2
module() {{ [ "$*" = "load batch" ] || {{ echo "no module $2" >&2; return 1; }}; {loaded}; }}
"""


class Sshd:
    """`folder` must be open to all accounts. Root's logins are another account's."""

    def __init__(self, folder, variables):
        self.folder, self.port = folder, free_port("127.0.0.1", set())
        self.user = Account.named(job_account("kuntur-login") if os.getuid() == 0 else getpass.getuser())
        self.home, self.client = folder / "home", folder / "my 100% keys"
        for each in (self.home, self.client):
            each.mkdir(parents=True)
        self.key, self.known_hosts = self.client / "key", self.client / "known hosts"
        for key in (self.key, folder / "host_key"):
            subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
        (folder / "authorized").write_text(self.key.with_suffix(".pub").read_text())
        self.known_hosts.write_text(f"[127.0.0.1]:{self.port} {(folder / 'host_key.pub').read_text()}")
        loaded = "export " + " ".join(
            f"{name}={shlex.quote(str(value))}" for name, value in variables.items()
        )
        (self.home / ".profile").write_text(_PROFILE.format(loaded=loaded))
        (folder / "banner").write_text("Authorised use only\n")
        (folder / "enter").write_text(
            'printf "Welcome"; echo "Last login: never" >&2\n'
            f'HOME={self.home} sh -c "$SSH_ORIGINAL_COMMAND"; echo Goodbye\n'
        )
        settings = {
            "ListenAddress": f"127.0.0.1:{self.port}",
            "HostKey": folder / "host_key",
            "AuthorizedKeysFile": folder / "authorized",
            "AllowUsers": self.user.name,
            "PermitOpen": f"127.0.0.1:{self.port}",
            "PidFile": "none",
            "StrictModes": "no",
            "UsePAM": "yes"
            if os.getuid() == 0
            else "no",  # without it, an account with no password is locked
            "PasswordAuthentication": "no",
            "KbdInteractiveAuthentication": "no",
            "Banner": folder / "banner",
            "ForceCommand": f"sh {folder}/enter",
        }
        (folder / "config").write_text("".join(f"{key} {value}\n" for key, value in settings.items()))
        self.options = {
            "ssh": f"{self.user.name}@127.0.0.1",
            "ssh_port": self.port,
            "ssh_key": str(self.key),
            "ssh_known_hosts": str(self.known_hosts),
            "ssh_modules": ["batch"],
        }

    def __enter__(self):
        if os.getuid() == 0:
            Path("/run/sshd").mkdir(exist_ok=True)
        argv = [find("sshd"), "-D", "-f", self.folder / "config", "-E", self.folder / "log"]
        self.process = psutil.Process(subprocess.Popen(argv).pid)
        eventually(self._listens)
        return self

    def _listens(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    @property
    def logins(self):
        return (self.folder / "log").read_text().count("Accepted publickey")

    def cut(self):
        """Ends every connection, and what runs on it."""
        family = self.process.children(recursive=True)
        for process in family:
            try:
                process.kill()
            except psutil.NoSuchProcess:
                continue

    def __exit__(self, *_):
        self.cut()
        self.process.terminate()
        self.process.wait(30)
