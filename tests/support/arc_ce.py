"""Debian's ARC CE on loopback. It trusts one issuer's tokens, and runs jobs on this machine as nobody."""

import contextlib
import os
import shutil
import socket
import subprocess
from pathlib import Path

import pytest

from kuntur.core.ports import free_port
from support.credentials import Ca, save
from support.grid import eventually
from support.needs import needs_programs, needs_root

CONFIG = """\
[common]
hostname = localhost
x509_host_cert = {home}/host.pem
x509_host_key = {home}/host.key
x509_cert_dir = {home}/trust/certificates
[authtokens]
[authgroup:vo]
authtokens = * {issuer} * * *
[mapping]
map_to_user = vo nobody:nogroup
[lrms]
lrms = fork
[arex]
controldir = {home}/control
sessiondir = {home}/sessions
tmpdir = {home}/tmp
logfile = {home}/arex.log
helperlog = {home}/helper.log
pidfile = {home}/arex.pid
wakeupperiod = 2
[arex/data-staging]
[arex/ws]
wsurl = https://localhost:{port}/arex
logfile = {home}/ws.log
pidfile = {home}/ws.pid
[arex/ws/jobs]
allowaccess = vo
[infosys]
logfile = {home}/info.log
[infosys/glue2]
[infosys/cluster]
[queue:fork]
"""
EDITS = {
    "<tcp:Listen>": "<tcp:Listen><tcp:Interface>127.0.0.1</tcp:Interface><tcp:Version>4</tcp:Version>",
    "<arex:gmconfig>": "<arex:InfoproviderWakeupPeriod>20</arex:InfoproviderWakeupPeriod><arex:gmconfig>",
    "\nvalidate >>": "\ntrue >>",  # the validator may ask a public time server
    "ulimit -c unlimited": "true",
}
# ARC 6 looks for an issuer's CA only in the standard place. The namespaces also end all that it starts.
APART = ["unshare", "--mount", "--pid", "--kill-child", "--mount-proc"]
START = "mount --bind trust /etc/grid-security && bash arc-arex-start && bash arc-arex-ws-start && exec sleep infinity"


def _answers(port):
    with socket.socket() as line:
        return line.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def arc_ce(home, issuer):
    """Gives its `host:port`, and the folder of its CA."""
    needs_root("to run ARC CE")
    needs_programs("arched", "unshare", "openssl")
    if subprocess.run([*APART, "true"]).returncode:
        pytest.skip("needs mount and process namespaces")
    ca, port = Ca(home / "trust/certificates"), free_port("127.0.0.1", set())
    shutil.copytree(issuer.ca_file.parent, ca.ca_dir, dirs_exist_ok=True)
    save(ca.issue("localhost", hosts=["localhost"]), home / "host")
    for name, mode in {"control": 0o755, "sessions": 0o755, "tmp": 0o1777}.items():
        (home / name).mkdir()
        (home / name).chmod(mode)
    known_group = ["openssl", "genpkey", "-genparam", "-algorithm", "DH", "-pkeyopt", "group:ffdhe2048"]
    (home / "control/dhparam.pem").write_bytes(subprocess.check_output(known_group))  # or it makes one
    (home / "arc.conf").write_text(CONFIG.format(home=home, port=port, issuer=issuer.url))
    for name in ("arc-arex-start", "arc-arex-ws-start"):
        text = Path("/usr/share/arc", name).read_text()
        assert "\nvalidate >>" in text and ("<tcp:Listen>" in text or "ws" not in name)
        for old, new in EDITS.items():
            text = text.replace(old, new)
        (home / name).write_text(text)
    variables = {"PATH": os.defpath + ":/usr/sbin", "ARC_CONFIG": str(home / "arc.conf")}
    with subprocess.Popen([*APART, "sh", "-c", START], cwd=home, env=variables) as keeper:
        try:
            eventually(lambda: keeper.poll() or ((home / "control/info.xml").exists() and _answers(port)))
            assert keeper.poll() is None
            yield f"localhost:{port}", ca.ca_dir
        finally:
            keeper.kill()
