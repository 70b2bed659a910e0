"""URLs, and which of them a job may reach."""

import contextlib
import os
import re
import socket
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from pathlib import Path
from typing import Self
from urllib.parse import unquote, urlsplit

import psutil

from kuntur.gateway.staging.config import StagingConfig
from kuntur.gateway.staging.errors import ForbiddenError, TransferError
from kuntur.gateway.staging.streams import in_thread

Address = IPv4Address | IPv6Address
_PORTS = {"http": 80, "https": 443, "root": 1094, "roots": 1094, "file": 0}
_ALIASES = {"dav": "http", "davs": "https", "xroot": "root", "xroots": "roots"}
_GLOBAL_V6, _NAT64 = ip_network("2000::/3"), ip_network("64:ff9b::/96")
# Protocol assignments, which old Pythons take for global, and the one public address that a cloud keeps for itself.
_ALSO_INTERNAL = (ip_network("192.0.0.0/24"), ip_network("168.63.129.16/32"))


def shown(url: str) -> str:
    """Without a password or a query, which may be a secret."""
    return re.sub(r"(?<=//)[^/]*@", "", re.sub(r"(?s)[?#].*", "", url), count=1)[:500]


@dataclass(frozen=True)
class Place:
    scheme: str
    host: str
    port: int
    path: str
    query: str = ""
    user: str = ""  # with its password

    @classmethod
    def of(cls, url: str) -> Self:
        try:
            parts = urlsplit(url)
            scheme = _ALIASES.get(parts.scheme, parts.scheme)
            if scheme not in _PORTS:
                raise ForbiddenError("this site stages only by http(s), dav(s) and root(s)")
            host = (parts.hostname or "").encode("idna").decode().rstrip(".")
            port = parts.port or _PORTS[scheme]
        except ValueError:
            raise TransferError("it is not a valid URL") from None
        if not url.isprintable() or not (scheme == "file" or re.fullmatch(r"[a-z0-9_.:-]+", host)):
            raise TransferError("it is not a valid URL")
        return cls(scheme, host, port, parts.path or "/", parts.query, parts.netloc.rpartition("@")[0])

    @property
    def is_secure(self) -> bool:
        return self.scheme in ("https", "roots")

    @property
    def authority(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return (
            host
            if self.scheme.startswith("http") and self.port == _PORTS[self.scheme]
            else f"{host}:{self.port}"
        )

    @property
    def target(self) -> str:
        return f"{self.path}?{self.query}" if self.query else self.path

    @property
    def url(self) -> str:
        return f"{self.scheme}://{self.authority}{self.target}"


def plain(address: Address) -> Address:
    return (address.ipv4_mapped or IPv6Address(int(address))) if isinstance(address, IPv6Address) else address


def is_internal(address: Address, own: Collection[Address] = ()) -> bool:
    address = plain(address)
    if isinstance(address, IPv6Address) and address not in own:
        if address in _NAT64:
            return is_internal(IPv4Address(int(address) & 0xFFFFFFFF), own)
        if address not in _GLOBAL_V6 or address.sixtofour or address.teredo:
            return True
    special = address.is_multicast or any(address in network for network in _ALSO_INTERNAL)
    return address in own or special or not address.is_global


def literal(host: str) -> Address | None:
    """The address that it spells, as 127.1 and 0x7f000001 do."""
    with contextlib.suppress(ValueError):
        return plain(ip_address(host))
    with contextlib.suppress(OSError):
        return IPv4Address(socket.inet_aton(host))
    return None


def is_listed(host: str, listed: Sequence[str]) -> bool:
    if address := literal(host):
        return any(address in ip_network(entry) for entry in listed if "/" in entry)
    return any(fnmatchcase(host, entry) for entry in listed if "/" not in entry)


class Guard:
    def __init__(self, config: StagingConfig) -> None:
        self._config = config
        self._folders = [(folder, Path(os.path.realpath(folder))) for folder in config.allow_files]

    def check(self, place: Place) -> None:
        """What can be told without asking anyone."""
        if place.scheme == "file":
            self.folder_of(place)
            return
        if place.scheme.startswith("root") and re.search(r"(^|[&?])xrd(cl)?\.(?!wantprot=)", place.query):
            raise ForbiddenError("a URL may not set the options of the gateway's XRootD client")
        if not is_listed(place.host, self._config.allow):
            is_local = re.fullmatch(r"(.*\.)?localhost", place.host)
            spelled = [ip_address("127.0.0.1"), ip_address("::1")] if is_local else [literal(place.host)]
            if all(address and not self._allows(address, ()) for address in spelled):
                raise _internal(place)

    async def addresses(self, place: Place, *, every: bool = False) -> list[Address]:
        """Those of its host that may be connected to. With `every`, one that may not is enough to refuse."""
        self.check(place)
        found, own = await in_thread(_look_up, place)
        by_name = is_listed(place.host, self._config.allow)
        allowed = [address for address in found if by_name or self._allows(address, own)]
        if not allowed or (every and allowed != found):
            raise _internal(place)
        return allowed

    def may_have_token(self, place: Place, named: Place) -> bool:
        return place.host == named.host or is_listed(place.host, self._config.token_hosts)

    def folder_of(self, place: Place) -> tuple[Path, str]:
        """The allowed folder that holds it, and its name there."""
        path = Path("/", unquote(place.path).lstrip("/"))
        if place.host in ("", "localhost") and ".." not in path.parts and str(path).isprintable():
            for named, real in self._folders:
                if named in path.parents:
                    return real, str(path.relative_to(named))
        raise ForbiddenError("this site does not let jobs reach that file; see gateway.staging.allow_files")

    def _allows(self, address: Address, own: Collection[Address]) -> bool:
        return not is_internal(address, own) or is_listed(str(address), self._config.allow)


def _internal(place: Place) -> ForbiddenError:
    return ForbiddenError(f"{place.host} is an internal address; see gateway.staging.allow")


def _look_up(place: Place) -> tuple[list[Address], set[Address]]:
    try:
        found = socket.getaddrinfo(place.host, place.port, type=socket.SOCK_STREAM)
    except socket.gaierror as error:
        lasting = error.errno in (socket.EAI_NONAME, socket.EAI_NODATA)
        raise TransferError(f"cannot find {place.host}: {error.strerror}", transient=not lasting) from None
    own = [each for card in psutil.net_if_addrs().values() for each in card]
    return (
        list(dict.fromkeys(plain(ip_address(entry[4][0])) for entry in found)),
        {plain(ip_address(each.address)) for each in own if each.family in (socket.AF_INET, socket.AF_INET6)},
    )
