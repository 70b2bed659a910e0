"""The [schedds] section."""

import re
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from kuntur.core.section import ConfigPath, Line, Name, OrWords, Section
from kuntur.core.units import Seconds


def _pattern(text: str) -> str:
    if not re.fullmatch(r"[\w.@+*-]+", text, re.ASCII):
        raise ValueError(f'"{text}" may hold only letters, digits, "*" and the characters _ . @ + -')
    return text


def _server(text: str) -> str:
    found = re.fullmatch(r"([\w.-]+|\[[0-9a-fA-F:]+\])(?::(\d{1,5}))?", text.strip(), re.ASCII)
    if not found or not 0 < int(found[2] or 2181) < 2**16:
        raise ValueError(f'cannot read "{text}"; write it like "zk1.example.org:2181"')
    return f"{found[1]}:{found[2] or 2181}"


def _node(path: str) -> str:
    if not re.fullmatch(r"(/\w[\w.-]*)+/?", path, re.ASCII):
        raise ValueError(f'cannot read "{path}"; write it like "/htcondor"')
    return path.rstrip("/")


Patterns = Annotated[tuple[Annotated[str, AfterValidator(_pattern)], ...], OrWords]
Servers = Annotated[tuple[Annotated[str, AfterValidator(_server)], ...], OrWords]


class ZooKeeperConfig(Section):
    """Keeps the assignments in ZooKeeper, for many hosts."""

    servers: Servers = Field(min_length=1)
    """The ensemble, such as `["zk1.example.org:2181", "zk2.example.org:2181"]`."""
    root: Annotated[Line, AfterValidator(_node)] = "/htcondor"
    """A user's nodes are `ROOT/users/NAME/current` and `old`."""
    user: Name = "kuntur"
    """The name that goes with the password."""
    password_file: ConfigPath | None = None
    """With it, all may read the nodes and only its holders may write them. HTCondor's account must own it."""


class ScheddsConfig(Section):
    """Gives each user a schedd, which HTCondor's tools then find by themselves."""

    names: Patterns = Field(default=("*",), min_length=1)
    """The schedds to hand out, such as `["bigbird*"]`. Default: all that the collector knows."""
    exempt: Patterns = ()
    """Accounts whose tools are left alone, such as `["nagios", "pilot*"]`, besides root and HTCondor's own."""
    users_may_move: bool = True
    """Whether users may move themselves."""
    file: ConfigPath | None = None
    """Holds the assignments. HTCondor's account must be able to write to its folder. Default: one of the host's own."""
    zookeeper: ZooKeeperConfig | None = None
    """In place of the file."""
    interval: Seconds = 60
    """How often the old schedds of moved users are checked for their jobs."""
    timeout: Seconds = Field(default=10, le=300)
    """The longest that a new user's tool waits for an assignment."""

    @model_validator(mode="after")
    def _one_store(self) -> Self:
        if self.file and self.zookeeper:
            raise ValueError("set file or zookeeper, not both")
        return self
