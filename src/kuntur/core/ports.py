"""TCP ports to listen on."""

import random
import socket
from ipaddress import ip_address

from kuntur.core.errors import KunturError

_PORTS = range(20000, 32000)  # below those that Linux hands to outgoing connections


def is_free(address: str, port: int) -> bool:
    try:
        socket.create_server((address, port)).close()
    except OSError:
        return False
    return True


def free_port(address: str, but: set[int]) -> int:
    for port in random.sample(_PORTS, 200):
        if port not in but and is_free(address, port):
            return port
    raise KunturError(f"found no free port on {address}")


def names_loopback(host: str) -> bool:
    """By its spelling alone; no name is looked up."""
    try:
        return ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost"
