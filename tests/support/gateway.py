"""A gateway, and a client of its ARC door that speaks plain HTTP."""

import contextlib
import getpass
import json
import os
import shutil
import signal
import ssl
import subprocess
from pathlib import Path

import httpx
import psutil

from kuntur.core.accounts import account_exists
from support.grid import PATIENCE, Grid, eventually

OVER = ("FINISHED", "FAILED", "KILLED")
GUEST = "kuntur-guest" if os.getuid() == 0 else getpass.getuser()


def site(gateway="", queue="", rest="", doors='["arc"]'):
    queue = (
        queue
        if "kind" in queue
        else f'kind = "local"\n{"" if "max_jobs" in queue else "max_jobs = 50"}\n{queue}'
    )
    disk = "" if "min_free_disk" in gateway else 'min_free_disk = "10MB"'
    return f"[gateway]\ndoors = {doors}\n{disk}\n{gateway}\n[gateway.queues.main]\n{queue}\n{rest}\n"


def job_account(name):
    """Made once on this machine. Only for root."""
    add = ["/usr/sbin/useradd", "--no-create-home", "--user-group", name]
    eventually(lambda: account_exists(name) or subprocess.run(add, capture_output=True).returncode == 0)
    return name


def shell_job(script, more=""):
    quoted = script.replace('"', '""')
    return f'&(executable="/bin/sh")(arguments="-c" "{quoted}")(stdout="out")(stderr="err"){more}'


class Site(Grid):
    """Root's accounts can reach its folder only if that is an open one; otherwise the gateway's goes outside."""

    def up(self):
        self("up")
        self.variables = self.json("env")
        self.url = self.variables.get("KUNTUR_GATEWAY_URL")
        return self

    @property
    def home(self):
        return (self.state / "gateway").resolve()

    def client(self, token=None, proxy=None):
        if not token and not proxy:
            token = Path(self.variables["BEARER_TOKEN_FILE"]).read_text().strip()
        return Client(self.url, self.variables["X509_CERT_DIR"], token, proxy)

    def token(self, subject, *options):
        return self("gateway", "token", subject, *options).strip()

    def proxy(self, name, *options):
        file = self.folder / f"{name}.proxy"
        file.touch(0o600)
        file.write_text(self("gateway", "proxy", name, *options))
        return file

    def show(self, job):
        return self.json("gateway", "show", job)

    def timeline(self, job):
        return [line["text"] for line in self.show(job)["timeline"]]

    def arc(self, *words, status=0, env=None):
        """One of ARC's commands, with the trial's proxy unless `env` says otherwise."""
        variables = {key: value for key, value in self.variables.items() if key != "BEARER_TOKEN_FILE"}
        result = subprocess.run(
            [*map(str, words)],
            cwd=self.folder,
            env=os.environ | variables | {"HOME": str(self.folder), "LC_ALL": "C"} | (env or {}),
            capture_output=True,
            text=True,
            timeout=PATIENCE,
        )
        assert status is None or result.returncode == status, result.stdout + result.stderr
        return result.stdout + result.stderr

    def __enter__(self):
        return self.up()

    def __exit__(self, *_):
        self.close()

    def crash(self):
        """kill -9 of the service. Returns once the next one answers."""
        os.kill(former := self.pid("gateway"), signal.SIGKILL)
        eventually(lambda: self.pid("gateway") not in (None, former))
        self.await_answer()

    def await_answer(self):
        def answers():
            with contextlib.suppress(httpx.TransportError):
                return self.client().http.get("/jobs")

        eventually(answers)

    def audit(self):
        return [json.loads(line) for line in (self.home / "state/audit.log").read_text().splitlines()]

    def close(self):
        """A gateway's jobs outlive `down`, so they are ended first."""
        try:
            if self.pid("gateway"):
                self("gateway", "kill", "--client", "*")
                eventually(lambda: not self.json("gateway", "list"))
        finally:
            super().close()
            if (self.state / "gateway").is_symlink():
                shutil.rmtree(self.home)


def script(file, text):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text if text.startswith("#") else f"#!/bin/sh\n{text}\n")
    file.chmod(0o755)
    return file


def is_gone(pid):
    with contextlib.suppress(psutil.NoSuchProcess):
        return psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
    return True


def writable(folder):
    folder.mkdir()
    folder.chmod(0o777)
    return folder


class Client:
    def __init__(self, url, ca_dir, token=None, proxy=None, version="1.1"):
        context = ssl.create_default_context(capath=ca_dir)
        if proxy:
            context.load_cert_chain(proxy)
        headers = {"accept": "application/json"} | ({"authorization": f"Bearer {token}"} if token else {})
        # A connection for each request, so that none goes stale when a test restarts the gateway.
        limits = httpx.Limits(max_keepalive_connections=0)
        self.http = httpx.Client(
            base_url=f"{url}/rest/{version}",
            verify=context,
            headers=headers,
            trust_env=False,
            timeout=PATIENCE,
            limits=limits,
        )

    def offer(self, description, **query):
        reply = self.http.post("/jobs", params={"action": "new", **query}, content=description)
        assert reply.status_code == 201, reply.text
        return reply.json()["job"]

    def submit(self, description, **query):
        (item,) = self.offer(description, **query)
        assert item["status-code"] == "201", item
        return item["id"]

    def refusal(self, description):
        (item,) = self.offer(description)
        assert item["status-code"] != "201" and "id" not in item, item
        return item["reason"]

    def act(self, action, *jobs):
        reply = self.http.post(
            "/jobs", params={"action": action}, json={"job": [{"id": job} for job in jobs]}
        )
        assert reply.status_code == 201, reply.text
        return reply.json()["job"]

    def state(self, job):
        return self.act("status", job)[0]["state"]

    def info(self, job):
        return self.act("info", job)[0]["info_document"]["ComputingActivity"]

    def waits(self, job):
        return self.info(job).get("OtherMessages", "")

    def reach(self, job, state):
        eventually(lambda: self.state(job) in (state, *OVER))
        assert self.state(job) == state, self.info(job)

    def end(self, job):
        """What it says of the job once that is over."""
        eventually(lambda: self.state(job) in OVER)
        return self.info(job) | {"state": self.state(job)}

    def run(self, description, **query):
        job = self.submit(description, **query)
        self.reach(job, "FINISHED")
        return job

    def read(self, job, name="out"):
        reply = self.http.get(f"/jobs/{job}/session/{name}")
        assert reply.status_code == 200, reply.text
        return reply.text

    def upload(self, job, name, content, **headers):
        return self.http.put(f"/jobs/{job}/session/{name}", content=content, headers=headers)
