"""The [factory] section."""

import hashlib
import platform
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    Field,
    model_validator,
)

from kuntur.batch.backend import backend_class
from kuntur.batch.kinds import WITH_ALL_KEYS, OfKind, by_kind
from kuntur.core.attributes import Attributes, Scalar
from kuntur.core.messages import Offer, Size
from kuntur.core.section import Count, Line, Name, Section
from kuntur.core.units import Megabytes, Seconds
from kuntur.factory.obey import lifetime
from kuntur.factory.pilot_config import FactoryPilotConfig, PilotConfig
from kuntur.factory.templates import with_templates

# They do not change what a pilot is.
_SCHEDULING = {
    "max_pilots",
    "max_queued",
    "priority",
    "downtimes",
    "held_timeout",
    "overdue_after",
    "keep_logs",
    "black_hole_jobs",
    "bar_nodes_for",
}

Moment = Annotated[
    datetime, AfterValidator(lambda moment: moment if moment.tzinfo else moment.replace(tzinfo=UTC))
]


class Downtime(Section):
    """A time in which an entry gets no pilots. Its queued pilots are cancelled; running ones finish."""

    start: Moment | None = None
    """UTC unless it has an offset. Default: already."""
    end: Moment | None = None
    """Default: until further notice."""
    reason: Line = "scheduled downtime"
    """Shown by `plan` and `why`."""

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.start and self.end and self.end <= self.start:
            raise ValueError("end must come after start")
        return self

    def covers(self, now: float) -> bool:
        return (not self.start or self.start.timestamp() <= now) and (
            not self.end or now < self.end.timestamp()
        )

    def __str__(self) -> str:
        return f"{self.reason}, until {self.end:%Y-%m-%d %H:%M %Z}" if self.end else self.reason


class Entry(PilotConfig, OfKind):
    """A place to send pilots, and the size of one pilot there."""

    kind: str
    """The back end: `local`, `slurm`, `htcondor`, `htcondor-ce`, `arc`, `ec2`, `gce`, or a plug-in's."""
    cpus: Annotated[Count, Field(ge=1)] | None = None
    """Default: 1, or for `local` all of the machine's."""
    memory: Megabytes | None = None
    """Default: 2GB a core, or for `local` the cores' share of the machine's."""
    disk: Megabytes | None = None
    """The slot offers this, or what is free if that is less. Default: 20GB a core, or for `local` a share."""
    gpus: Count = 0
    """A pilot that finds fewer fails validation."""
    walltime: Annotated[Seconds, Field(ge=10)] | None = None
    """How long a pilot may run. Default: 24h, or for `local` 30d."""
    retire_before: Seconds | None = None
    """A pilot takes no new job this close to its wall time. Default: a quarter of it."""
    max_pilots: Count | None = None
    """Queued and running. Default: 1000; in a cloud 10; for `local`, as many as the machine has cores for."""
    max_queued: Count = 200
    """The most pilots waiting in the batch system."""
    queue_timeout: Seconds = 14 * 86400
    """A pilot that has waited this long is cancelled, and replaced if it is still needed."""
    priority: int = 0
    """Entries with a higher priority get pilots first."""
    attrs: Attributes = Field(default_factory=dict)
    """Attributes of the slot, for `match` and for jobs' Requirements. A list is joined with commas."""
    downtimes: tuple[Downtime, ...] = ()
    """See below."""
    held_timeout: Seconds = 3600
    """A pilot that its batch system has held this long is cancelled, and counts as a failure."""
    overdue_after: Seconds = 3600
    """A pilot that still runs this long after its wall time is removed."""
    black_hole_jobs: Annotated[Count, Field(le=200)] = 10
    """A node is barred after this many jobs in a row fared far worse than their like elsewhere. 0 is never."""
    bar_nodes_for: Seconds = 86400
    """How long such a node gets no jobs. It doubles each time, up to 30 days."""
    keep_logs: Seconds = 7 * 86400
    """How long the log of a pilot that has ended is kept."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.retire_before and self.retire_before >= self.pilot_walltime:
            raise ValueError("retire_before must be shorter than walltime")
        names = [key.lower() for key in self.attrs]
        if twice := sorted(name for name in names if names.count(name) > 1):
            raise ValueError(f'attrs has the name "{twice[0]}" twice')
        return self

    @property
    def pilot_walltime(self) -> int:
        return self.walltime or backend_class(self.kind).usual_walltime

    def offer(self, name: str, now: float) -> Offer:
        """With no pilots yet."""
        backend = backend_class(self.kind)
        usual, usual_most = backend.usual_size(self.cpus)
        size = Size(usual.cpus, self.memory or usual.memory, self.disk or usual.disk, self.gpus)
        defaults: dict[str, Scalar] = {
            "GLIDEIN_Entry_Name": name,
            "GLIDEIN_Site": name,
            "GLIDEIN_CPUS": size.cpus,
            "GLIDEIN_MaxMemMBs": size.memory,
            "GLIDEIN_Max_Walltime": self.pilot_walltime,
            # Pilots carry this host's HTCondor.
            "Arch": {"x86_64": "X86_64"}.get(platform.machine(), platform.machine()),
        }
        defaults |= self.advertised()
        declared = {key.lower() for key in self.attrs}
        return Offer(
            name,
            size,
            *lifetime(self.pilot_walltime, self.retire_before),
            max_pilots=usual_most if self.max_pilots is None else self.max_pilots,
            max_queued=self.max_queued,
            priority=self.priority,
            attrs={key: value for key, value in defaults.items() if key.lower() not in declared} | self.attrs,
            down=self.downtime(now),
            needs=backend.needs,
            audience=backend.audience(self.options),
            cloud=backend.is_cloud,
            revision=hashlib.sha256(self.model_dump_json(exclude=_SCHEDULING).encode()).hexdigest()[:12],
        )

    def downtime(self, now: float) -> str:
        return next((str(downtime) for downtime in self.downtimes if downtime.covers(now)), "")


class Served(Section):
    """A frontend on another host that the factory serves. NAME is its `vo`."""

    entries: tuple[Line, ...] = ("*",)
    """Globs of the entries that it may see and use. Default: all."""
    max_pilots: Count | None = None
    """Its pilots, queued and running, over all entries."""
    max_pilots_per_entry: Count | None = None
    """The same at any one entry."""
    max_queued_per_entry: Count | None = None
    """Its pilots that wait at any one entry."""
    account: Name | None = None
    """For root: the account that holds its credentials and runs its pilots. Default: `kuntur-vo-NAME`, created."""

    @property
    def limits(self) -> tuple[int | None, ...]:
        return self.max_pilots, self.max_pilots_per_entry, self.max_queued_per_entry

    def may_use(self, entry: str) -> bool:
        return any(fnmatchcase(entry, glob) for glob in self.entries)


class FactoryConfig(FactoryPilotConfig):
    """Keeps the pilots that frontends ask for."""

    entries: dict[Name, Annotated[Entry, by_kind(Entry, "[factory.entries.campus]"), WITH_ALL_KEYS]] = Field(
        default_factory=dict
    )
    frontends: dict[Name, Served] = Field(default_factory=dict)
    defaults: dict[str, Any] = Field(default_factory=dict, exclude=True)
    """Keys for every entry that does not set them."""
    templates: dict[Name, dict[str, Any]] = Field(default_factory=dict, exclude=True)
    """Named sets of keys. An entry takes them with `use = "NAME"` or a list; the last wins, and tables merge."""
    keep_records: Seconds = 30 * 86400
    """How long the record of a pilot that has ended is kept."""
    max_logs: Megabytes = 1024
    """When pilots' logs take more, the oldest go. Default: 1GB."""
    rotate_key_after: Seconds = 86400
    """How often the key that credentials are sealed to is replaced."""

    @model_validator(mode="before")
    @classmethod
    def _expanded(cls, table: Any) -> Any:
        return with_templates(table)

    @model_validator(mode="after")
    def _frontends_differ(self) -> Self:
        accounts = [served.account for served in self.frontends.values() if served.account]
        for what, names in (("name", [name.lower() for name in self.frontends]), ("account", accounts)):
            if twice := [name for name in names if names.count(name) > 1]:
                raise ValueError(f'frontends: two have the {what} "{twice[0]}"')
        return self
