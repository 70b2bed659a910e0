"""The [factory] section."""

import hashlib
import platform
import re
from datetime import UTC, datetime
from typing import Annotated, Self

from pydantic import (
    AfterValidator,
    Field,
    PlainValidator,
    model_validator,
)

from kuntur.batch.backend import backend_class
from kuntur.batch.kinds import WITH_ALL_KEYS, OfKind, by_kind
from kuntur.condor.config import Knobs
from kuntur.core.messages import Offer, Scalar, Size
from kuntur.core.section import ConfigPath, Count, Line, Name, Section
from kuntur.core.units import Megabytes, Seconds
from kuntur.factory.obey import lifetime

_SCHEDULING = {"max_pilots", "max_queued", "priority", "downtimes"}  # they do not change what a pilot is
_SET_BY_THE_PILOT = re.compile(
    r"cpus|memory|disk|gpus|start|requirements|name|partitionable|my|target|true|false|undefined|error|is|isnt"
    r"|kuntur.*|glidein_(toretire|todie|entry_name)|glideclient_group",
    re.IGNORECASE,
)


def _attribute_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
        raise ValueError(f'"{name}" is not a ClassAd attribute name: use letters, digits and "_"')
    if _SET_BY_THE_PILOT.fullmatch(name):
        raise ValueError(
            f'"{name}" is reserved: the pilot sets it, from the entry\'s own keys where it has them'
        )
    return name


def _scalar(value: object) -> Scalar:
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        value = ",".join(value)
    if isinstance(value, str) and not value.isprintable():
        raise ValueError("must be one line, without control characters")
    if isinstance(value, int | float) and not abs(value) < 2**63:
        raise ValueError("is not a number that HTCondor can hold")
    if not isinstance(value, Scalar):
        raise ValueError("must be text, a number, true, false or a list of texts")
    return value


Moment = Annotated[
    datetime, AfterValidator(lambda moment: moment if moment.tzinfo else moment.replace(tzinfo=UTC))
]
Attributes = dict[Annotated[str, AfterValidator(_attribute_name)], Annotated[Scalar, PlainValidator(_scalar)]]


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


class Entry(OfKind):
    """A place to send pilots, and the size of one pilot there."""

    kind: str
    """The back end: `local`, `slurm`, `htcondor`, or one that another package registers."""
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
    """Queued and running. Default: 1000, or for `local` as many as the machine has cores for."""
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
    scripts: tuple[ConfigPath, ...] = ()
    """Programs that the pilot runs, in order, to validate the node. One that exits non-zero fails the pilot."""
    script_timeout: Seconds = 600
    """For each script."""
    connect_timeout: Seconds = 180
    """How long a pilot tries to reach the factory, and then the pool."""
    work_dir: Line | None = None
    """Where on the node the pilot works; may use the node's `$VARIABLES`. Default: its temporary folder."""
    proxy: Annotated[Line, Field(pattern=r"^http://")] | None = None
    """A web proxy for the pilot's downloads, as `http://host:port`. If it fails, the pilot goes direct."""
    python: Line | None = None
    """Python 3.9 or later on the node. Default: `/usr/bin/python3`, then `python3` on the PATH."""
    settings: Knobs = Field(default_factory=dict)
    """HTCondor settings for the pilot's startd. They override Kuntur's."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.retire_before and self.retire_before >= self.pilot_walltime:
            raise ValueError("retire_before must be shorter than walltime")
        for what, names in (
            ("attrs", [key.lower() for key in self.attrs]),
            ("scripts", [s.name for s in self.scripts]),
        ):
            if twice := sorted(name for name in names if names.count(name) > 1):
                raise ValueError(f'{what} has the name "{twice[0]}" twice')
        return self

    @property
    def pilot_walltime(self) -> int:
        return self.walltime or backend_class(self.kind).usual_walltime

    def offer(self, name: str, now: float) -> Offer:
        """With no pilots yet."""
        usual, usual_most = backend_class(self.kind).usual_size(self.cpus)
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
            queue_timeout=self.queue_timeout,
            revision=hashlib.sha256(self.model_dump_json(exclude=_SCHEDULING).encode()).hexdigest()[:12],
        )

    def downtime(self, now: float) -> str:
        return next((str(downtime) for downtime in self.downtimes if downtime.covers(now)), "")


class FactoryConfig(Section):
    """Keeps the pilots that frontends ask for."""

    entries: dict[Name, Annotated[Entry, by_kind(Entry, "[factory.entries.campus]"), WITH_ALL_KEYS]] = Field(
        default_factory=dict
    )
    keep_records: Seconds = 30 * 86400
    """How long the record of a pilot that has ended is kept."""
