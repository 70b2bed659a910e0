"""The service table of a site's description."""

from typing import Annotated

from pydantic import AfterValidator, Field

from kuntur.core.section import Line, Name, Section


def _absolute(path: str) -> str:
    if not path.startswith("/"):
        raise ValueError("must be a full path")
    return path


HostPath = Annotated[Line, AfterValidator(_absolute)]


class Service(Section):
    """How systemd runs Kuntur."""

    name: Name = "kuntur"
    """The unit's name."""
    program: HostPath = "/opt/kuntur/bin/kuntur"
    """The command, where the host has it installed."""
    config_file: HostPath = "/etc/kuntur/kuntur.toml"
    """Where the host's configuration goes. Its relative paths start there."""
    state: HostPath = "/var/lib/kuntur/main"
    """The instance's folder."""
    user: Name = "root"
    """Who starts it."""
    environment: dict[Annotated[str, Field(pattern=r"^[A-Za-z_]\w*$")], Line] = Field(default_factory=dict)
    """Variables for it, such as `SLURM_CONF`."""
    backups: HostPath | None = None
    """A folder that gets a backup every night, one for each day of the week."""
