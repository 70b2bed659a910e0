"""A private Squid on loopback, from the package that is installed."""

import contextlib
import os
import socket
import subprocess

from kuntur.core.ports import free_port
from support.grid import eventually
from support.needs import needs_programs
from support.slurm import find

_CONFIG = """
http_port 127.0.0.1:{port}
acl loopback dst 127.0.0.1
http_access allow loopback
http_access deny all
dns_nameservers 127.0.0.1
visible_hostname localhost
pinger_enable off
pid_filename none
netdb_filename none
shutdown_lifetime 0 seconds
maximum_object_size 100 MB
maximum_object_size_in_memory 100 MB
logformat short %Ss %ru
access_log stdio:{folder}/access.log short
cache_log {folder}/cache.log
"""


class Squid:
    def __init__(self, folder):
        needs_programs("squid")
        self._folder, self._port = folder, free_port("127.0.0.1", set())
        self.url = f"http://127.0.0.1:{self._port}"
        folder.mkdir()
        folder.chmod(0o777)  # root's Squid changes to an account of its own
        (folder / "squid.conf").write_text(_CONFIG.format(port=self._port, folder=folder))

    def __enter__(self):
        argv = [find("squid"), "-N", "-n", f"kuntur{os.getpid()}", "-f", self._folder / "squid.conf"]
        self._process = subprocess.Popen(argv)
        try:
            eventually(self._listens)
        except BaseException:
            self.__exit__()
            raise
        return self

    def _listens(self):
        assert self._process.poll() is None
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", self._port)):
            return True

    def requests(self):
        """Each download's outcome, such as TCP_MISS, and its URL."""
        lines = (self._folder / "access.log").read_text().splitlines()
        return [tuple(line.split()) for line in lines if "/files/" in line]

    def __exit__(self, *_):
        self._process.terminate()
        self._process.wait(60)
