"""Running a batch system's commands on a login host."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from kuntur.batch.kinds import shaped
from kuntur.core.section import ConfigPath, Section


class SshOptions(Section):
    """A `slurm` or `htcondor` entry with `ssh` runs the batch system's commands on that host."""

    ssh: Annotated[str, shaped(r"(\w[\w.@-]*@)?\w[\w.-]*", '"user@login.example.org"')] | None = None
    """`user@host`, or a `Host` of your ssh configuration. The entry's other paths are then that host's."""
    ssh_port: Annotated[int, Field(ge=1, le=65535)] | None = None
    """Default: that of your ssh configuration, or 22."""
    ssh_key: ConfigPath | None = None
    """A private key without a passphrase. Default: your ssh configuration's keys, and your agent's."""
    ssh_known_hosts: ConfigPath | None = None
    """The file that holds the host's public key. Default: your own. An unknown or changed key is refused."""
    ssh_jump: Annotated[str, shaped(r"(\w[\w.-]*@)?\w[\w.-]*(:\d+)?", '"user@host:port"')] | None = None
    """A host to go through, as `user@host:port`, with the same key and known hosts."""
    ssh_modules: tuple[Annotated[str, shaped(r"\w[\w./+-]*", '"slurm/24.05"')], ...] = ()
    """Environment modules to load after logging in, such as `["slurm"]`."""

    @model_validator(mode="after")
    def _has_a_host(self) -> Self:
        if not self.ssh and (keys := [key for key in SshOptions.model_fields if getattr(self, key)]):
            raise ValueError(f'{keys[0]} needs ssh, such as ssh = "user@login.example.org"')
        return self
