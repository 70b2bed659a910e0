"""The [gateway] section."""

import shlex
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, ValidationInfo, model_validator

from kuntur.auth.config import IdentityConfig
from kuntur.batch.backend import backend_class
from kuntur.batch.kinds import WITH_ALL_KEYS, OfKind, by_kind
from kuntur.catalog.config import QueueFacts, SiteFacts
from kuntur.core.section import ConfigPath, Count, Line, Name, Section, plain_key, program_beside_the_file
from kuntur.core.spelling import unknown
from kuntur.core.units import Megabytes, Seconds
from kuntur.gateway.routes.config import RouteConfig
from kuntur.gateway.rte.config import RteConfig
from kuntur.gateway.staging.config import StagingConfig

_DAY = 86400
_Lower = BeforeValidator(lambda word: word.strip().lower() if isinstance(word, str) else word)
_Upper = BeforeValidator(lambda word: word.strip().upper() if isinstance(word, str) else word)
Action = Annotated[Literal["pass", "log", "fail"], _Lower]
Positive = Annotated[Count, Field(ge=1)]


class QueueConfig(OfKind):
    """A way into a batch system. Clients may ask for it by its name."""

    kind: str
    """The back end: `local`, `slurm`, `htcondor`, or one that another package registers."""
    max_jobs: Positive | None = None
    """The most jobs in the batch system at once; the rest wait. Default: no limit, or for `local` one a core."""
    max_cpus: Positive | None = None
    """A job that asks for more cores is refused."""
    max_memory: Megabytes | None = None
    """A job that asks for more is refused."""
    max_walltime: Seconds | None = None
    """A job that asks for more is refused."""
    default_walltime: Seconds | None = None
    """Default: `max_walltime`, or else the Slurm partition's default; 24 h for `htcondor`, 30 d for `local`."""
    default_memory: Megabytes | None = None
    """For each core. Default: the batch system's."""
    min_memory: Megabytes | None = None
    """For each core. A smaller request is raised to it."""
    default_disk: Megabytes | None = None
    """For a job that asks for none."""
    projects: dict[Line, Line] = Field(default_factory=dict)
    """The project to charge, by the job's account or a glob of it: `{ gridana = "atlas-ana", "*" = "grid" }`."""
    scratch: Line | None = None
    """A folder on the nodes to run jobs in, such as `"$TMPDIR"`. Default: the job's session directory."""
    describe: QueueFacts = Field(default_factory=QueueFacts)

    @model_validator(mode="before")
    @classmethod
    def _is_at_this_site(cls, table: Any) -> Any:
        """First, or the message would be about the keys that such a kind needs."""
        keys = {plain_key(key): value for key, value in table.items()}
        if backend_class(keys["kind"]).needs:
            raise ValueError(
                f'the kind "{keys["kind"]}" is for a factory\'s entries; a queue is local, slurm or htcondor'
            )
        if keys.get("ssh"):
            raise ValueError("a queue cannot use ssh, for each job runs as its own account on this host")
        return table


class Callout(Section):
    """A program to run as a job enters a state. It runs as the gateway's account."""

    state: Annotated[Literal["ACCEPTED", "PREPARING", "SUBMIT", "FINISHING", "FINISHED", "DELETED"], _Upper]
    """`ACCEPTED`, `PREPARING`, `SUBMIT`, `FINISHING`, `FINISHED` or `DELETED`."""
    command: Annotated[
        tuple[Line, ...],
        Field(min_length=1),
        BeforeValidator(lambda words: shlex.split(words) if isinstance(words, str) else words),
    ]
    """The program and its arguments, with ARC's `%` substitutions. No shell reads it."""
    timeout: Seconds = 60
    """After this it is ended, with all that it started."""
    onsuccess: Action = "pass"
    """`pass`, `log` or `fail`."""
    onfailure: Action = "fail"
    """After an exit status other than 0."""
    ontimeout: Action = "fail"
    """After the timeout."""

    @model_validator(mode="after")
    def _beside_the_file(self, info: ValidationInfo) -> Self:
        return self.model_copy(update={"command": program_beside_the_file(self.command, info)})


class GatewayConfig(Section):
    """Takes jobs from ARC's and HTCondor's clients, and runs them in the site's batch system."""

    name: Line | None = None
    """The site's name, as clients see it. Default: the host's."""
    doors: Annotated[tuple[Annotated[Literal["arc", "condor"], _Lower], ...], Field(min_length=1)] = (
        "arc",
        "condor",
    )
    """`arc` is ARC's REST interface, and `condor` a schedd as HTCondor-CE has. Default: both."""
    session_dir: ConfigPath | None = None
    """For the jobs' files. Slurm's nodes must see it under the same path. Default: in the instance's folder."""
    lowest_uid: Positive = 1000
    """Jobs never run as an account below it."""
    max_jobs: Positive = 100_000
    """The most unfinished jobs. Further ones are refused."""
    max_upload: Megabytes = 10 * 1024
    """The most that a client may upload for one job. Default: 10GB."""
    min_free_disk: Megabytes = 512
    """With less free for sessions or for the gateway's state, new jobs and uploads are refused. Default: 512MB."""
    upload_timeout: Seconds = 1800
    """A job fails if its client leaves files to upload, and sends nothing for this long."""
    wait_timeout: Seconds = 7 * _DAY
    """A job fails once it has waited this long for any one thing: a route, a batch system, or its start there."""
    keep_sessions: Seconds = 7 * _DAY
    """How long an ended job's files wait to be fetched."""
    keep_records: Seconds = 30 * _DAY
    """How long its record is kept after that."""
    identity: IdentityConfig = Field(default_factory=IdentityConfig)
    queues: dict[
        Name, Annotated[QueueConfig, by_kind(QueueConfig, "[gateway.queues.grid]"), WITH_ALL_KEYS]
    ] = Field(default={"local": {"kind": "local"}}, validate_default=True, min_length=1)
    routes: dict[Name, RouteConfig] = Field(default_factory=dict)
    rte: RteConfig = Field(default_factory=RteConfig)
    callouts: tuple[Callout, ...] = ()
    staging: StagingConfig = Field(default_factory=StagingConfig)
    describe: SiteFacts = Field(default_factory=SiteFacts)

    @model_validator(mode="after")
    def _routes_lead_somewhere(self) -> Self:
        for name, route in self.routes.items():
            if route.queue is not None and route.queue not in self.queues:
                raise ValueError(f"routes.{name}: {unknown('queue', route.queue, self.queues)}")
        return self

    def paths(self) -> dict[str, Path]:
        """What the service must be able to read, by its key."""
        parts = {"identity": self.identity.paths(), "rte": self.rte.paths(), "staging": self.staging.paths()}
        return {f"{part}.{key}": path for part, paths in parts.items() for key, path in paths.items()}
