"""Debian's ARC CE and Kuntur's gateway, each in front of the same Slurm, and the one client that drives both."""

import contextlib
import http.client
import json
import os
import ssl
import subprocess
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil

from bench.live import Grid
from kuntur.core.ports import free_port

JOB = '&(executable="/bin/true")'
CURVE = "prime256v1"  # the fastest that both can use; at its defaults ARC takes only the slow P-521
CONFIG = """
[network]
host = "localhost"
certificate = "{pki}/host.pem"
key = "{pki}/host.key"
[gateway.identity]
ca_dir = "{pki}/ca"
crls = "if-present"
map = [{{ subject = "/O=Lab/*", account = "nobody" }}]
[gateway.queues.main]
kind = "slurm"
"""


@dataclass
class Side:
    name: str
    port: int
    pki: Path
    roots: list[psutil.Process]
    key_exchange: str | None = CURVE  # None leaves it to this host's OpenSSL settings

    def __post_init__(self) -> None:
        self._tls = ssl.create_default_context(capath=self.pki / "ca")
        if self.key_exchange:
            self._tls.set_ecdh_curve(self.key_exchange)
        self._tls.load_cert_chain(self.pki / "proxy.pem")

    def post(self, action: str, body: str) -> list[dict[str, str]]:
        """Over a new TLS connection, as HTCondor's arc_gahp does."""
        with contextlib.closing(
            http.client.HTTPSConnection("localhost", self.port, context=self._tls)
        ) as link:
            headers = {"Accept": "application/json", "Content-Type": "application/json"}
            link.request("POST", f"/arex/rest/1.0/jobs?action={action}", body, headers)
            items = json.load(link.getresponse())["job"]
        return items if isinstance(items, list) else [items]

    def submit(self) -> str:
        (item,) = self.post("new", JOB)
        assert item["status-code"] == "201", item
        return item["id"]

    def states(self, jobs: list[str]) -> set[str]:
        return {
            item["state"] for item in self.post("status", json.dumps({"job": [{"id": job} for job in jobs]}))
        }

    def await_finished(self, jobs: list[str], pause: float) -> None:
        while (states := self.states(jobs)) != {"FINISHED"}:
            assert not states & {"FAILED", "KILLED"}, states
            time.sleep(pause)

    def family(self) -> set[psutil.Process]:
        return {each for root in self.roots for each in (root, *root.children(recursive=True))}

    def cpu_time(self) -> float:
        """Of all its processes, with the children that they have reaped."""
        total = 0.0
        for process in self.family():
            with contextlib.suppress(psutil.NoSuchProcess):
                total += sum(process.cpu_times()[:4])
        return total


@contextlib.contextmanager
def slurm(tools: Path, folder: Path) -> Iterator[None]:
    script, port = tools / "slurm-up.sh", {"PORT": str(free_port("127.0.0.1", set()))}
    os.environ["SLURM_CONF"] = str(folder / "slurm/slurm.conf")
    try:
        subprocess.run(
            ["bash", script, folder / "slurm"], env=os.environ | port, check=True, stdout=subprocess.DEVNULL
        )
        yield
    finally:
        subprocess.run(["bash", script, folder / "slurm", "down"], check=True)


@contextlib.contextmanager
def arc(tools: Path, folder: Path, mode: str) -> Iterator[Side]:
    home, port = folder / f"arc-{mode}", free_port("127.0.0.1", set())
    script, curve = (tools / "arc-up.sh").read_text(), None if mode == "default" else CURVE
    script = script.replace("\nwsurl=", f"\ntlscurve={curve}\nwsurl=") if curve else script
    command = ["bash", "-c", script, "arc-up", home, "slurm", str(port)]
    try:
        subprocess.run([*command, mode], check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        daemons = [psutil.Process(int((home / f"{name}.pid").read_text())) for name in ("arex", "ws")]
        yield Side(f"ARC CE, {mode}", port, folder / "pki", daemons, curve)
    finally:
        subprocess.run([*command, "down"], check=True)


@contextlib.contextmanager
def kuntur(folder: Path, name: str = "kuntur") -> Iterator[Side]:
    """At its defaults, and so with both doors. ARC's script has made the certificates."""
    grid = Grid(folder / name, CONFIG.format(pki=folder / "pki"))
    try:
        grid("up")
        port = grid.json("status")["ports"]["gateway_port"]
        yield Side("Kuntur", port, folder / "pki", [psutil.Process(grid.pid("gateway-master"))])
    finally:
        grid.close()
