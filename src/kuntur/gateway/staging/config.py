"""[gateway.staging]"""

import ipaddress
import re
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field

from kuntur.core.section import ConfigPath, Count, Section
from kuntur.core.units import Megabytes, Seconds


def _host_or_network(text: str) -> str:
    name = text.strip().lower().rstrip(".")
    if re.fullmatch(r"(\*\.)?([a-z0-9_-]+\.)*[a-z][a-z0-9_-]*", name):
        return name
    try:
        return str(ipaddress.ip_network(name, strict=False))
    except ValueError:
        raise ValueError(
            f'"{text}" is neither a host nor a network; write it like "se.example.org" or "10.1.0.0/16"'
        ) from None


_Hosts = tuple[Annotated[str, AfterValidator(_host_or_network)], ...]


class StagingConfig(Section):
    tries: Annotated[Count, Field(ge=1)] = 10
    """How often a transfer is tried, if what stops it may pass."""
    backoff: Seconds = 5
    """The wait before the second try. It doubles with each further one, up to 10 minutes."""
    transfers: Annotated[Count, Field(ge=1)] = 20
    """How many run at once. Clients get equal shares."""
    stall_timeout: Seconds = 120
    """A try ends when it has moved less than 64 KB in this time."""
    largest_file: Megabytes = 100 * 1024
    """A larger input or output fails its job."""
    allow: _Hosts = ()
    """Internal hosts and networks that jobs' URLs may reach, such as "*.example.org" or "10.1.0.0/16"."""
    allow_files: tuple[ConfigPath, ...] = ()
    """Folders that file: URLs may reach, with the rights of the job's account."""
    token_hosts: _Hosts = ()
    """Hosts that a job's token may follow a redirect to. Otherwise only the host that the job names gets it."""
    ca_dir: ConfigPath | None = None
    """The CAs of storage servers. By default those that clients are checked against, and the system's."""
    cache: bool = True
    """Whether inputs are kept for later jobs."""
    cache_dir: ConfigPath | None = None
    """A folder that only the service uses. By default it is in the gateway's state."""
    cache_size: Megabytes = 10 * 1024
    """Above this, the files that were used longest ago go."""
    cache_lifetime: Seconds = 7 * 86400
    """A file that no job has used for this long goes."""

    def paths(self) -> dict[str, Path]:
        """What the service must be able to read, by key."""
        named = {"ca_dir": self.ca_dir, "cache_dir": self.cache_dir}
        return {key: path for key, path in named.items() if path}
