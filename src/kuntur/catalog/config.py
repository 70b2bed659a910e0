"""The [catalog] section, and what a gateway's admin says of the site."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from kuntur.batch.kinds import shaped
from kuntur.core.benchmarks import benchmark_among
from kuntur.core.section import ConfigPath, Count, Line, Name, OrWords, Section
from kuntur.core.units import Megabytes, Seconds

_Lower = BeforeValidator(lambda word: word.strip().lower() if isinstance(word, str) else word)
Positive = Annotated[Count, Field(ge=1)]
Vos = Annotated[tuple[Name, ...], OrWords]
Collector = Annotated[
    str, shaped(r"[A-Za-z0-9][A-Za-z0-9.-]*(:\d{1,5})?(\?sock=\w+)?", '"HOST" or "HOST:PORT?sock=catalog"')
]


class Benchmark(Section):
    """The strength of a core."""

    type: Annotated[str, BeforeValidator(benchmark_among("hepscore23", "hepspec", "si2k"))]
    """`hepscore23`, `hepspec` or `si2k`."""
    per_core: Annotated[float, Field(gt=0, allow_inf_nan=False)]
    """Its value for one core."""


class Nodes(Section):
    """Nodes of one shape."""

    cpus: Positive
    """The cores of one node."""
    memory: Megabytes
    """What its jobs may use together."""
    gpus: Count = 0
    """Its GPUs."""
    count: Positive = 1
    """How many such nodes there are."""


class Facts(Section):
    vos: Vos | None = None
    """The VOs that are welcome, or `[]` for all. It admits nobody. Default: the issuers', if only tokens are taken."""
    os: Line | None = None
    """The nodes' operating system and its version, such as `"AlmaLinux 9"`."""
    platform: Name | None = None
    """As `uname -m` prints it on the nodes. Default: this host's."""
    benchmark: Benchmark | None = None
    """Such as `{ type = "hepscore23", per_core = 14.5 }`. The other types are `hepspec` and `si2k`."""


class QueueFacts(Facts):
    """What is published of one queue. It also takes `vos`, `os`, `platform` and `benchmark`, as above."""

    nodes: Annotated[tuple[Nodes, ...], Field(max_length=50)] = ()
    """Default: the batch system's. With them, the batch system is not asked."""
    walltime: Seconds | None = None
    """The longest job. Default: the partition's limit. The queue's `max_walltime` caps it."""
    listed: bool = True
    """With false, the queue stays out of the catalog and the BDII."""


class SiteFacts(Facts):
    """What the gateway publishes of the site, beyond what its batch systems say. See [the catalog](catalog.md)."""

    resource: Line | None = None
    """This gateway's name within the site, as in OSG's topology. Default: the host's."""
    quality: Annotated[Literal["production", "pre-production", "testing", "development"], _Lower] = (
        "production"
    )
    """`production`, `pre-production`, `testing` or `development`."""
    refresh: Annotated[Seconds, Field(le=600)] = 120
    """How often the batch systems are asked and the catalog is told. After three silent rounds the site is absent."""


class Approved(Section):
    """What a resource offered when the entry of this name was approved. `kuntur catalog approve` writes it."""

    site: Line
    """The site's name in the catalog."""
    resource: Line
    """The resource's name there."""
    cpus: Count = 0
    """0 if the site did not say."""
    memory: Annotated[int, Field(ge=0)] = 0
    """In MB."""
    gpus: Count = 0
    """Of one node."""
    walltime: Annotated[int, Field(ge=0)] = 0
    """In seconds; 0 is no limit."""
    vos: tuple[Line, ...] = ()
    """Empty is all."""


class CatalogConfig(Section):
    """The catalog of what sites offer. Without `collector`, this host keeps one. See [the catalog](catalog.md)."""

    collector: Collector | None = None
    """The catalog to read, and for a gateway to tell. The usual port is 9619."""
    token_file: ConfigPath | None = None
    """The token from that catalog's admin. A public catalog can be read without one."""
    public: bool = False
    """Whether anyone who can reach this host's catalog may read it. Sites need a token all the same."""
    keep_absent: Seconds = 7 * 86400
    """This host's catalog forgets a site that has been silent this long, or at most twice as long."""
    ignore: Annotated[tuple[Line, ...], OrWords] = ()
    """Globs of the factory's entries that are not compared with the catalog."""
    approved: dict[Name, Approved] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _one_side(self) -> Self:
        if self.token_file and not self.collector:
            raise ValueError("token_file needs collector, the catalog that it is for")
        if self.public and self.collector:
            raise ValueError("public is for the host that keeps the catalog; remove it, or collector")
        return self

    @property
    def is_central(self) -> bool:
        """Whether this host runs it."""
        return self.collector is None
