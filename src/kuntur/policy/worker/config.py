"""The [worker] section."""

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from kuntur.core.attributes import Attributes
from kuntur.core.section import ConfigPath, Count, Section
from kuntur.core.units import Megabytes

_HOST_AND_PORT = r"([A-Za-z0-9][\w.-]*)(?::(\d{1,5}))?(\?sock=[\w.-]+)?"


def _address(text: str) -> str:
    found = re.fullmatch(_HOST_AND_PORT, text.strip(), re.ASCII)
    if not found or not 0 < int(found[2] or 1) < 2**16:
        raise ValueError(f'"{text}" is not a collector\'s address; write it like "pool.example.org:9618"')
    return found[0]


Score = Annotated[float, Field(gt=0, lt=10**6, strict=True)]
Identities = Annotated[str, Field(pattern=r"^[\w.*-]+@[\w.*-]+$")]
Limits = Annotated[Literal["hard", "soft", "none"], BeforeValidator(lambda word: str(word).lower())]


class Benchmark(Section):
    """The power of one core, which accounting multiplies each job's time by."""

    hepscore23: Score | None = None
    """HEPscore23."""
    hepspec: Score | None = None
    """HEP-SPEC06."""
    si2k: Score | None = None
    """SPECint2000."""


class WorkerConfig(Section):
    """A permanent worker node on this host, with one partitionable slot."""

    collector: Annotated[str, AfterValidator(_address)] | None = None
    """The pool to join, as `HOST:PORT`. Default: the pool of this instance."""
    token_file: ConfigPath | None = None
    """The token that the admin of that pool issued for this node."""
    port: Annotated[int, Field(ge=1024, le=65535)] | None = None
    """A port on which that pool can reach this node. Default: none, and the collector brokers its connections."""
    uid_domain: Annotated[str, Field(pattern=r"^[\w.-]+$")] | None = None
    """That pool's `UID_DOMAIN`, to run jobs as their owners' accounts here. Default: as `accounts.pilots`."""
    cloud: bool = False
    """Be a cloud node: advertise `XBatch`, and take only jobs with `WantExternalCloud`."""
    cloud_identities: tuple[Identities, ...] = ()
    """For an existing pool's collector and schedds: whom to treat as cloud nodes, such as `["*@cloud.example.org"]`."""
    cpus: Annotated[Count, Field(gt=0)] | None = None
    """The cores to offer. Default: all."""
    memory: Megabytes | None = None
    """The memory to offer. Default: all."""
    disk: Megabytes | None = None
    """The scratch space to offer. Default: all that is free."""
    gpus: Annotated[Count, Field(le=1000)] | None = None
    """The number of GPUs to offer. Default: those that HTCondor finds."""
    attrs: Attributes = Field(default_factory=dict)
    """Attributes for the slot's ad, which jobs' requirements can use."""
    limits: Limits = "hard"
    """`hard`: a job gets the memory and cores that it asked for. `soft`: more, while they are spare. Or `none`."""
    benchmark: Benchmark = Field(default_factory=Benchmark)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        for key in ("token_file", "port", "uid_domain"):
            if getattr(self, key) and not self.collector:
                raise ValueError(f"{key} is for joining another host's pool; set collector too")
        if self.cloud and self.uid_domain:
            raise ValueError("a cloud node has none of the pool's accounts; drop uid_domain")
        for name in self.attrs:
            if own := {"apelspecs": "benchmark", "xbatch": "cloud"}.get(name.lower()):
                raise ValueError(f"attrs.{name} is set from {own}; use that key")
        return self
