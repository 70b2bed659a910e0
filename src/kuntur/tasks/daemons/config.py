"""The [daemons] section."""

import ipaddress
import signal
from pathlib import PurePath
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from kuntur.core.attributes import Variables
from kuntur.core.section import ConfigPath, Name, Section
from kuntur.core.spelling import unknown
from kuntur.core.units import Seconds
from kuntur.tasks.probes.config import Command, Paths


def _signal(name: str, *others: str) -> str:
    if name.lower() in others:
        return name.lower()
    names = [each.name.removeprefix("SIG") for each in signal.Signals]
    if (plain := name.upper().removeprefix("SIG")) not in names:
        raise ValueError(unknown("signal", name, [*names, *others]))
    return plain


def _address(text: str) -> str:
    host, _, port = text.strip().rpartition(":")
    try:
        ipaddress.ip_address(host.strip("[]"))
    except ValueError:
        port = ""
    if not (port.isdecimal() and 0 < int(port) < 65536):
        raise ValueError(f'cannot read "{text}"; write an address and a port, like "127.0.0.1:1094"')
    return text.strip()


_Signal = Annotated[str, AfterValidator(lambda name: _signal(name))]


class DaemonConfig(Section):
    """A program that condor_master keeps running. See [daemons](daemons.md)."""

    command: Annotated[Command, Field(min_length=1)]
    """The program and its arguments. It must stay in the foreground. No shell reads it."""
    health: Command = ()
    """Exits with 0 while the daemon is healthy. Default: it is healthy as long as it runs."""
    health_interval: Seconds = 30
    """Between checks."""
    health_timeout: Seconds = 20
    """A check that takes longer has failed."""
    start_timeout: Seconds = 60
    """It is restarted if it has not become healthy by then."""
    hang_timeout: Seconds = 120
    """It is restarted once its checks have failed for this long."""
    reload: Annotated[str, AfterValidator(lambda name: _signal(name, "restart", "none"))] = "restart"
    """What a reload does: `restart`, `none`, or a signal to send, such as `HUP`."""
    stop_signal: _Signal = "TERM"
    """For a graceful stop."""
    stop_timeout: Annotated[Seconds, Field(le=1500)] = 60
    """Then a graceful stop becomes a fast one. At most 25 min."""
    fast_signal: _Signal = "TERM"
    """For a fast stop. All its processes are killed 5 s later."""
    files: Paths = ()
    """Copied into its folder, where it works, at each start and reload. A change to one reloads it."""
    watch: Paths = ()
    """Files besides the program that an upgrade replaces, such as libraries. A change to one restarts it."""
    listen: Annotated[str, AfterValidator(_address)] | None = None
    """An address and port, as `"127.0.0.1:1094"`. The daemon gets the listening socket as it would from systemd."""
    environment: Variables = Field(default_factory=dict)
    """Variables for the daemon and its health check."""
    account: Name | None = None
    """Under root, the account that runs both. Default: `kuntur-daemon`."""
    collector: Annotated[str, Field(pattern=r"^\w[\w.:?=&-]*$")] | None = None
    """A central collector that gets its ad too, as `host:port`."""
    token_file: ConfigPath | None = None
    """An IDTOKEN for that collector."""

    @model_validator(mode="after")
    def _whole(self) -> Self:
        if bool(self.collector) != bool(self.token_file):
            raise ValueError("set both collector and token_file, or neither")
        if len({PurePath(file).name for file in self.files}) < len(self.files):
            raise ValueError("files: two have the same name")
        return self
