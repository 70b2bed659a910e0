"""The [accounting] section."""

import zoneinfo
from datetime import UTC, date, datetime
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from kuntur.core.benchmarks import benchmark_among
from kuntur.core.section import ConfigPath, Line, Name, Section, program_beside_the_file
from kuntur.core.spelling import unknown
from kuntur.core.units import Seconds

FORMS = ("jobs", "summaries", "normalised", "sync")


def _form(name: object) -> str:
    if (plain := str(name).lower().replace("normalized", "normalised")) not in FORMS:
        raise ValueError(unknown("kind of message", str(name), FORMS))
    return plain


def known_zone(name: str) -> str:
    try:
        zoneinfo.ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError(f'unknown time zone "{name}"; write it like "Europe/London"') from None
    return name


def _day(value: object) -> object:
    try:
        return value if isinstance(value, date) else date.fromisoformat(str(value).strip())
    except ValueError:
        raise ValueError("must be a day, written as 2026-01-31") from None


def _not_a_flag(value: object) -> object:
    return str(value) if isinstance(value, bool) else value


Level = Annotated[float, Field(ge=0.001, le=1000, allow_inf_nan=False), BeforeValidator(_not_a_flag)]
Command = Annotated[tuple[Line, ...], AfterValidator(program_beside_the_file)]


class Benchmark(Section):
    """A node of relative strength 1. A node of unknown strength counts as one."""

    type: Annotated[str, BeforeValidator(benchmark_among("hepscore23", "hepspec"))]
    """`"hepscore23"` or `"hepspec"` (HS06)."""
    per_core: Level
    """Its score for each core."""


class Schedd(Section):
    """A schedd that is asked for its history."""

    name: Line | None = None
    """Default: this host's."""
    pool: Line | None = None
    """The collector, as `host` or `host:port`. Default: that of the tools' configuration."""
    condor_bin: ConfigPath | None = None
    """The folder of the pool's `condor_history`. Default: the one on PATH."""
    condor_config: ConfigPath | None = None
    """The configuration file for it. Default: HTCondor's own."""


class AccountingConfig(Section):
    """Keeps the ledger of what jobs used, and publishes it to APEL. The instance's pool, gateway and pilots feed it."""

    site: Name
    """The site's name in GOCDB."""
    benchmark: Benchmark
    """As `{ type = "hepscore23", per_core = 14.5 }`."""
    outgoing: ConfigPath
    """The directory queue that `ssmsend` reads, usually `/var/spool/apel/outgoing`."""
    publish_from: Annotated[date, BeforeValidator(_day)]
    """Jobs that ended before this day, in UTC, are not published: an earlier client may have sent them."""
    files: tuple[ConfigPath, ...] = ()
    """More to take in: history files, folders of per-job files, Slurm's job completion file, `sacct` dumps."""
    schedds: tuple[Schedd, ...] = ()
    """Schedds to ask for their history, as `[{ name = "ce.example.org" }]`."""
    sacct: bool = False
    """Whether to ask Slurm's `sacct`."""
    slurm_conf: ConfigPath | None = None
    """For `sacct`. Default: `SLURM_CONF`, or else Slurm's own default."""
    timezone: Annotated[str, AfterValidator(known_zone)] | None = None
    """Of the times in Slurm's files, such as `"Europe/London"`. Default: this host's."""
    interval: Seconds = 300
    """How often the service takes in what is new."""
    nodes: dict[Line, Level] = Field(default_factory=dict)
    """Scores for each core by node name, as `{ "wn-a*" = 11.2 }`. The first match wins, even over the node's own."""
    vos: dict[Line, Line] = Field(default_factory=dict)
    """For jobs that name no VO: a VO or an FQAN, by a pattern for `ISSUER,SUBJECT`, `ISSUER` or the account."""
    own_entries: tuple[Name, ...] | None = None
    """The factory's entries that are this site. Default: those of kind `local`, `slurm` or `htcondor` without `ssh`."""
    messages: tuple[Annotated[str, BeforeValidator(_form)], ...] = Field(default=("jobs",), min_length=1)
    """One of `"jobs"`, `"summaries"` and `"normalised"`, and `"sync"` if wanted."""
    message_version: Literal["0.3", "0.4"] = "0.3"
    """`"0.4"` is APEL's newer format, with the benchmark's name and score in one field."""
    submit_host: Line | None = None
    """APEL's `SubmitHost`. Default: this host's name."""
    max_records: int = Field(default=1000, ge=1, le=5000)
    """In one message."""
    max_bytes: int = Field(default=700_000, ge=4000, le=10**8)
    """Of one message. Signing and encoding add a third, and the messaging service takes 1 MB."""
    publish_every: Seconds | None = None
    """How often the service publishes. Default: only `kuntur accounting publish` does."""
    send: Command = ()
    """Run after publishing, such as `["ssmsend"]`."""
    timeout: Seconds = 600
    """How long `sacct`, `condor_history` or `send` may take."""

    @field_validator("messages")
    @classmethod
    def _one_form(cls, forms: tuple[str, ...]) -> tuple[str, ...]:
        if len(counted := sorted(set(forms) - {"sync"})) > 1:
            raise ValueError(f"the server would count both {' and '.join(counted)}; keep one")
        return tuple(form for form in FORMS if form in forms)

    @model_validator(mode="after")
    def _a_site_that_apel_reads(self) -> Self:
        if self.site.lower() in ("none", "null"):
            raise ValueError(f'APEL takes "{self.site}" for no site; give the name that is in GOCDB')
        return self

    @property
    def first_moment(self) -> int:
        day = self.publish_from
        return int(datetime(day.year, day.month, day.day, tzinfo=UTC).timestamp())
