"""Debian's ZooKeeper, alone on loopback."""

import contextlib
import signal
import socket
import subprocess
from pathlib import Path

from kazoo.client import KazooClient

from kuntur.core.ports import free_port
from support.grid import eventually
from support.needs import lacking, needs_programs

JAR = Path("/usr/share/java/zookeeper.jar")
_CONFIG = """
dataDir={folder}/data
clientPort={port}
clientPortAddress=127.0.0.1
tickTime=200
maxSessionTimeout=60000
admin.enableServer=false
forceSync=no
"""
_JAVA = ["-Xmx256m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData", "-Xshare:auto"]
_JAVA += ["-Dzookeeper.preAllocSize=1024", "-Dzookeeper.jmx.log4j.disable=true"]


class ZooKeeper:
    def __init__(self, folder):
        needs_programs("java")
        if not JAR.exists():
            lacking("needs ZooKeeper; `make test` installs it for root")
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.port = folder, free_port("127.0.0.1", set())
        self.address = f"127.0.0.1:{self.port}"
        (folder / "zoo.cfg").write_text(_CONFIG.format(folder=folder, port=self.port))

    def start(self):
        main = "org.apache.zookeeper.server.ZooKeeperServerMain"
        with (self.folder / "log").open("a") as log:
            argv = ["java", *_JAVA, "-cp", JAR, main, self.folder / "zoo.cfg"]
            self.process = subprocess.Popen(argv, stdout=log, stderr=log, cwd=self.folder)
        try:
            eventually(self._serves)
        except BaseException:
            self.stop()
            raise
        return self

    def _serves(self):
        assert self.process.poll() is None, (self.folder / "log").read_text()
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", self.port), 2) as line:
            line.sendall(b"srvr")
            return b"Mode:" in line.makefile("rb").read()
        return False

    def stop(self):
        self.process.kill()
        self.process.wait()

    @contextlib.contextmanager
    def hung(self):
        self.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    @contextlib.contextmanager
    def client(self):
        """Without credentials."""
        client = KazooClient(self.address)
        client.start(30)
        try:
            yield client
        finally:
            client.stop()
            client.close()

    __enter__ = start

    def __exit__(self, *_):
        self.stop()
