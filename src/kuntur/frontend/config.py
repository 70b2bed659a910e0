"""The [frontend] section."""

from typing import Annotated, Self

from pydantic import BeforeValidator, Field, ValidationInfo, model_validator

from kuntur.condor.old_syntax import from_old
from kuntur.core.section import ConfigPath, Count, Line, Name, Section
from kuntur.core.units import Seconds


def _expression(source: object, info: ValidationInfo) -> str:
    if isinstance(source, bool) or source in ("true", "false"):
        return str(source).lower()
    if not isinstance(source, str):
        raise ValueError("must be a ClassAd expression, in quotes")
    from kuntur.condor.expr import checked  # HTCondor's bindings are slow to import, and most files need none

    # People write strings as they do in submit files. A saved configuration has been through this already.
    return checked(from_old(source.strip()) if info.context else source)


Expression = Annotated[str, BeforeValidator(_expression)]

DEFAULT_GROUP = "main"


class PoolConfig(Section):
    """An existing pool to serve, in place of the built-in one."""

    collector: Line = Field(pattern=r"^[\w.:\[\]?=&-]+$")
    """Its collector, as `host` or `host:port`. Pilots join there, and use it as their connection broker."""
    token_file: ConfigPath
    """A token from the pool's admin that may READ."""
    pilot_token_file: ConfigPath
    """A token from the pool's admin that may ADVERTISE_STARTD. Pilots carry it."""
    schedds: tuple[Line, ...] = ()
    """The names of the schedds to serve. Default: all."""


class GroupConfig(Section):
    """Jobs that get pilots of their own. A job belongs to the first group whose `query` it meets."""

    query: Expression = "true"
    """A ClassAd expression over the job alone."""
    match: Expression = "true"
    """Must hold as well as the frontend's `match`."""
    max_pilots: Count | None = None
    """The most pilots of this group, queued and running, over all entries."""
    min_pilots: Count = 0
    """Pilots of this group to keep warm, even with no jobs."""
    pilot_token_file: ConfigPath | None = None
    """The token that this group's pilots join with. Default: the pool's."""


class FrontendConfig(Section):
    """Reads the queue and asks for pilots."""

    vo: Name = "local"
    """The name that factories know this frontend by."""
    match: Expression = "true"
    """A ClassAd expression that says which jobs may run where. MY is the job and TARGET the slot."""
    max_pilots: Count | None = None
    """The most pilots in the pool, queued and running."""
    min_pilots: Count = 0
    """Pilots to keep warm, even with no jobs. With groups, set it on a group."""
    idle_timeout: Seconds | None = None
    """How long a pilot waits for a job before it leaves. Default: 30s, or 10m with an existing pool."""
    look_ahead: bool = True
    """Where pilots are slow to start, act on a forecast of jobs that will come and end."""
    request_lifetime: Seconds = 60
    """How long a factory obeys a request that is not refreshed."""
    query_timeout: Seconds = 60
    """How long a schedd or the collector may take to answer."""
    groups: dict[Name, GroupConfig] = Field(default_factory=dict)
    pool: PoolConfig | None = None

    @model_validator(mode="after")
    def _warm_pilots_belong_to_a_group(self) -> Self:
        if self.groups and self.min_pilots:
            raise ValueError("with groups, set min_pilots on a group")
        return self

    @property
    def all_groups(self) -> dict[str, GroupConfig]:
        return self.groups or {DEFAULT_GROUP: GroupConfig(min_pilots=self.min_pilots)}

    @property
    def pilot_idle_timeout(self) -> int:
        # The built-in negotiator runs every second or two; another pool's may take minutes.
        return self.idle_timeout or (600 if self.pool else 30)
