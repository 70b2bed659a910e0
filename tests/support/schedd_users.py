"""Ordinary accounts that run HTCondor's tools."""

import os
import subprocess

from kuntur.core.accounts import provided_account
from support.grid import COMMAND

HELD = "executable = /bin/true\nhold = true\nbatch_name = {}\nqueue\n"


class User:
    """With no HOME, and a USER that lies."""

    def __init__(self, role, variables, folder):
        self.account = provided_account(f"kuntur-test-{role}", role)
        self.name, self.env = self.account.name, variables | {"USER": "root"}
        self.folder = folder / role
        self.folder.mkdir(exist_ok=True)
        os.chown(self.folder, self.account.uid, -1)

    def run(self, *words, text="", status=0, reads_all=False):
        """With `reads_all` it can run a Python that lies in root's home."""
        prefix = self.account.prefix()
        if reads_all:
            prefix = [word.replace("=-all", "=-all,+dac_read_search") for word in prefix]
        result = subprocess.run(
            [*prefix, *map(str, words)],
            env=self.env,
            cwd=self.folder,
            input=text,
            capture_output=True,
            text=True,
            timeout=60,
        )
        assert result.returncode == status, result.stdout + result.stderr
        return result

    def kuntur(self, *words, status=0):
        result = self.run(
            "env", f"HOME={self.folder}", COMMAND, "schedd", *words, status=status, reads_all=True
        )
        return result.stdout + result.stderr

    @property
    def schedd(self):
        return self.run("condor_config_val", "SCHEDD_HOST").stdout.strip()

    def hold(self, label, *words):
        self.run("condor_submit", *words, "-", text=HELD.format(label))

    def labels(self, *words):
        return self.run("condor_q", *words, "-af", "JobBatchName").stdout.split()
