"""The [network] section: where the instance listens, and the name by which pilots reach it."""

import ipaddress
import itertools
import socket
from typing import Annotated, Self

from pydantic import Field, model_validator

from kuntur.core.errors import BadInputError
from kuntur.core.ports import is_free
from kuntur.core.section import ConfigPath, Section

LOOPBACK = "127.0.0.1"
PORTS = ("port", "web_port", "gateway_port", "gateway_condor_port")

Host = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9.-]*$")]
Port = Annotated[int, Field(ge=1024, le=65535)]


class NetworkConfig(Section):
    """Without it the instance listens on loopback only, and pilots must run on this host."""

    host: Host
    """This host's name or IPv4 address, as worker nodes reach it."""
    listen: Host | None = None
    """The address to listen on, where `host` is not this machine's own, as behind a port forward."""
    port: Port | None = None
    """HTCondor's one port. Default: a free one, kept across restarts."""
    web_port: Port | None = None
    """The port from which pilots download. Default: a free one, kept across restarts."""
    gateway_port: Annotated[int, Field(ge=1, le=65535)] | None = None
    """The gateway's port for ARC's clients, which expect 443. Default: a free one, kept across restarts."""
    gateway_condor_port: Port | None = None
    """The gateway's port for HTCondor's clients, which expect 9619. Default: a free one, kept across restarts."""
    certificate: ConfigPath | None = None
    """The gateway's host certificate, in PEM. Default: one from the gateway's own CA."""
    key: ConfigPath | None = None
    """Its private key. Only whoever starts the instance need be able to read it."""

    @model_validator(mode="after")
    def _usable(self) -> Self:
        for one, other in itertools.combinations(PORTS, 2):
            if getattr(self, one) and getattr(self, one) == getattr(self, other):
                raise ValueError(f"{one} and {other} must differ")
        if bool(self.certificate) != bool(self.key):
            raise ValueError("set both certificate and key, or neither")
        if "0.0.0.0" in (self.host, self.listen):
            raise ValueError("0.0.0.0 is no address that a node can reach; name one of this machine's")
        return self

    def addresses(self) -> tuple[str, str]:
        """The public address, and the one to listen on."""
        public = resolve(self.host, "network.host")
        own = resolve(self.listen, "network.listen") if self.listen else public
        if not is_own(own):
            key = "listen" if self.listen else "host"
            advice = "" if self.listen else "; if it is forwarded here, set network.listen too"
            raise BadInputError(f"network.{key}: {own} is not an address of this machine{advice}")
        return public, own


def resolve(host: str, key: str) -> str:
    try:
        return socket.gethostbyname(host)
    except (OSError, UnicodeError):
        raise BadInputError(f'{key}: the name "{host}" does not resolve') from None


def is_loopback(address: str) -> bool:
    return ipaddress.ip_address(address).is_loopback


def is_own(host: str) -> bool:
    return is_free(host, 0)
