"""Someone else's HTCondor, which sends jobs to a gateway: by its gridmanager, or with its tools."""

import itertools
import os
import shutil
import subprocess

from kuntur.condor.adfiles import parse_ads
from kuntur.core.files import write_atomically
from support.batch_pool import Daemons
from support.grid import PATIENCE, eventually

_CLIENT = """
DAEMON_LIST = MASTER SHARED_PORT COLLECTOR SCHEDD
SEC_CLIENT_AUTHENTICATION_METHODS = FS, SCITOKENS, SSL
AUTH_SSL_CLIENT_CADIR = $(LOCAL_DIR)/certificates
AUTH_SSL_USE_CLIENT_PROXY_ENV_VAR = true
C_GAHP_LOG = $(LOG)/CGahpLog
C_GAHP_LOCK = $(LOCK)/CGahpLock
C_GAHP_WORKER_THREAD_LOG = $(LOG)/CGahpWorkerLog
C_GAHP_WORKER_THREAD_LOCK = $(LOCK)/CGahpWorkerLock
ARC_GAHP_LOG = $(LOG)/ArcGahpLog
ARC_GAHP_LOCK = $(LOCK)/ArcGahpLock
SCHEDD_ENVIRONMENT = "X509_CERT_DIR=$(AUTH_SSL_CLIENT_CADIR)"
GRIDMANAGER_CHECKPROXY_INTERVAL = 1
GRIDMANAGER_PROXY_REFRESH_INTERVAL = 1
GRIDMANAGER_RESOURCE_PROBE_INTERVAL = 1
GRIDMANAGER_CONNECT_FAILURE_RETRY_INTERVAL = 1
GRIDMANAGER_JOB_PROBE_INTERVAL = 1
GRIDMANAGER_CONTACT_SCHEDD_DELAY = 1
C_GAHP_CONTACT_SCHEDD_DELAY = 1
CRED_MIN_TIME_LEFT = 1
SCHEDD_INTERVAL = 1
# With OpenSSL 3.5, as Debian 13 builds it, HTCondor 23.9 cannot receive a delegation. So copy proxies.
DELEGATE_JOB_GSI_CREDENTIALS = false
"""


class CondorClient(Daemons):
    def __init__(self, folder):
        super().__init__(folder, _CLIENT)
        self._numbers = itertools.count()
        (folder / "certificates").mkdir()
        for name in ("log", "lock"):  # the gridmanager's helpers write there as the user
            (folder / name).chmod(0o1777)
        self.home = self._own(folder / "user")

    def _own(self, folder):
        folder.mkdir()
        os.chown(folder, self.user.uid, self.user.gid)
        return folder

    def trust(self, ca_dir):
        shutil.copytree(ca_dir, self.folder / "certificates", dirs_exist_ok=True)

    def credential(self, text, file=None):
        """A token or a proxy, in a file of the user's."""
        kind = "proxy" if "BEGIN CERTIFICATE" in text else "token"
        file = file or self.home / f"{next(self._numbers)}.{kind}"
        write_atomically(file, text, owner=self.user.uid)
        return file

    def folder_with(self, script, lines, files):
        folder = self._own(self.home / f"job{next(self._numbers)}")
        description = f"executable = job.sh\noutput = out\nerror = err\n{lines}\n"
        description += "" if "\nqueue " in description else "queue\n"
        for name, text in {"job.sh": f"#!/bin/sh\n{script}\n", "job.sub": description, **files}.items():
            if not (folder / name).parent.exists():
                self._own((folder / name).parent)
            write_atomically(folder / name, text, 0o700, self.user.uid)
        return folder

    def tool(self, *words, credential=None, cwd=None):
        """Its exit status, and all that it said."""
        env = self.tools.environment() | {"X509_CERT_DIR": str(self.folder / "certificates")}
        if credential:
            env["X509_USER_PROXY" if credential.suffix == ".proxy" else "_CONDOR_SCITOKENS_FILE"] = str(
                credential
            )
        result = subprocess.run(
            [*self.user.prefix(), *map(str, words)],
            env=env,
            cwd=cwd or self.home,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=PATIENCE,
        )
        return result.returncode, result.stdout

    def submit(self, resource, credential, script="true", lines="", files={}):  # noqa: B006
        """In the grid universe."""
        use = "x509userproxy" if credential.suffix == ".proxy" else "scitokens_file"
        lines = f"universe = grid\ngrid_resource = {resource}\n{use} = {credential}\nleave_in_queue = true\n{lines}"
        folder = self.folder_with(script, lines, files)
        status, said = self.tool("condor_submit", "-terse", "job.sub", cwd=folder)
        assert status == 0, said
        return GridJob(self, said.split()[0], folder)


class GridJob:
    def __init__(self, client, job_id, folder):
        self.client, self.id, self.folder = client, job_id, folder

    @property
    def ad(self):
        return parse_ads(self.client("condor_q", "-allusers", self.id, "-json"))[0]

    def reach(self, status):
        """Its ad, having checked that it did not complete or get held instead."""
        ad = eventually(lambda: (ad := self.ad)["JobStatus"] in (status, 4, 5) and ad)
        assert ad["JobStatus"] == status, ad.get("HoldReason")
        return ad

    def do(self, tool):
        status, said = self.client.tool(tool, self.id)
        assert status == 0, said

    def read(self, name="out"):
        return (self.folder / name).read_text()


class Direct:
    """One identity's own use of a gateway's schedd, as with condor_ce_run."""

    def __init__(self, client, address, credential):
        self.client, self.credential = client, client.credential(credential)
        self.name, self.pool = address.split()

    def attempt(self, tool, *words, cwd=None):
        schedd = "-remote" if tool == "condor_submit" else "-name"
        words = (tool, "-pool", self.pool, schedd, self.name, *words)
        return self.client.tool(*words, credential=self.credential, cwd=cwd)

    def __call__(self, *words, **options):
        status, said = self.attempt(*words, **options)
        assert status == 0, said
        return said

    def refusal(self, *words, **options):
        status, said = self.attempt(*words, **options)
        assert status != 0, said
        return said

    def job(self, script="true", lines="", files={}):  # noqa: B006
        proxy = f"x509userproxy = {self.credential}\n" if self.credential.suffix == ".proxy" else ""
        return self.client.folder_with(script, proxy + lines, files)

    def submit(self, *arguments, **options):
        self.folder = self.job(*arguments, **options)
        return self("condor_submit", "-terse", "job.sub", cwd=self.folder).split()[0]

    def ad(self, job):
        return next(iter(parse_ads(self("condor_q", "-allusers", job, "-json"))), None)

    def reach(self, job, status):
        def arrived():
            ad = self.ad(job)
            return ad["JobStatus"] in (status, 4, 5) and ad.get("StageInFinish") and ad

        ad = eventually(arrived)
        assert ad["JobStatus"] == status, ad.get("HoldReason")
        return ad

    def output(self, job):
        self.reach(job, 4)
        self("condor_transfer_data", job)
        return (self.folder / "out").read_text()
