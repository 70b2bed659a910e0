"""The [frontend] section."""

from typing import Annotated, Literal, Self

from pydantic import Field, ValidationInfo, model_validator

from kuntur.condor.expression import Expression
from kuntur.core.section import ConfigPath, Count, Line, Name, Section, program_beside_the_file
from kuntur.core.spelling import unknown
from kuntur.core.units import Seconds
from kuntur.frontend.payload_config import PayloadConfig

DEFAULT_GROUP = "main"


Address = Annotated[Line, Field(pattern=r"^[\w.:\[\]?=&-]+$")]


class PoolConfig(Section):
    """An existing pool to serve, in place of the built-in one."""

    collector: Address
    """Its collector, as `host` or `host:port`. Pilots join there, and use it as their connection broker."""
    token_file: ConfigPath
    """A token from the pool's admin that may READ."""
    pilot_token_file: ConfigPath | None = None
    """A token from the pool's admin that may ADVERTISE_STARTD. Pilots carry it, and get each new one."""
    signing_key_file: ConfigPath | None = None
    """In its place: one of the pool's signing keys, under its own name. Each entry then gets short-lived tokens."""
    cloud_token_file: ConfigPath | None = None
    """With `pilot_token_file`: the token for pilots in clouds, of an identity that the pool trusts less."""
    trust_domain: Line | None = None
    """With `signing_key_file`: the pool's TRUST_DOMAIN. Default: the issuer of `token_file`."""
    schedds: tuple[Line, ...] = ()
    """The names of the schedds to serve. Default: all."""

    @model_validator(mode="after")
    def _pilots_can_join(self) -> Self:
        if bool(self.pilot_token_file) == bool(self.signing_key_file):
            raise ValueError("set one of pilot_token_file and signing_key_file")
        return self


class FactoryLink(Section):
    """A factory on another host. `kuntur vo invite` there prints this table."""

    collector: Address
    """The collector that the factory keeps for this frontend."""
    token_file: ConfigPath
    """The token from the factory's admin."""


class Credential(Section):
    """What the factory needs to submit this frontend's pilots to a site. The first that fits an entry is used."""

    kind: Literal["token", "proxy", "access_key", "secret_key", "auth_file"]
    """`token` or `proxy` for a gateway, `access_key` and `secret_key` for EC2, `auth_file` for GCE."""
    file: ConfigPath | None = None
    """Holds it. A replaced one is noticed."""
    generator: tuple[Line, ...] = ()
    """In its place: a program that prints it, run again before it expires. See [factories](factories.md)."""
    entries: tuple[Line, ...] = ("*",)
    """Globs of the entries that it is for. Default: all."""
    groups: tuple[Name, ...] = ()
    """The groups that it is for. Default: all."""

    @model_validator(mode="after")
    def _one_source(self, info: ValidationInfo) -> Self:
        if bool(self.file) == bool(self.generator):
            raise ValueError("set one of file and generator")
        return self.model_copy(update={"generator": program_beside_the_file(self.generator, info)})


class GroupConfig(PayloadConfig):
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


class FrontendConfig(PayloadConfig):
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
    standby: bool = False
    """Ask for pilots only while no other frontend of this `vo` does."""
    token_lifetime: Annotated[Seconds, Field(ge=4)] = 86400
    """Of the tokens that it signs for pilots. They are renewed, in queued and running pilots too."""
    factories: dict[Name, FactoryLink] = Field(default_factory=dict)
    credentials: dict[Name, Credential] = Field(default_factory=dict)
    groups: dict[Name, GroupConfig] = Field(default_factory=dict)
    pool: PoolConfig | None = None

    @model_validator(mode="after")
    def _warm_pilots_belong_to_a_group(self) -> Self:
        if self.groups and self.min_pilots:
            raise ValueError("with groups, set min_pilots on a group")
        for name, credential in self.credentials.items():
            if wrong := sorted(set(credential.groups) - self.all_groups.keys()):
                raise ValueError(f"credentials.{name}: {unknown('group', wrong[0], self.all_groups)}")
        return self

    @property
    def all_groups(self) -> dict[str, GroupConfig]:
        return self.groups or {DEFAULT_GROUP: GroupConfig(min_pilots=self.min_pilots)}

    @property
    def pilot_idle_timeout(self) -> int:
        # The built-in negotiator runs every second or two; another pool's may take minutes.
        return self.idle_timeout or (600 if self.pool else 30)
