"""The [worker] section."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from kuntur.core.attributes import Attributes
from kuntur.core.section import ConfigPath, Count, Section
from kuntur.core.units import Megabytes

Address = Annotated[str, Field(pattern=r"^[\w.:\[\]?=&-]+$")]


class WorkerConfig(Section):
    """A permanent worker node on this host, with one partitionable slot."""

    collector: Address | None = None
    """The pool to join, as `HOST:PORT`. Default: the pool of this instance."""
    token_file: ConfigPath | None = None
    """The token that the admin of that pool issued for this node."""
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

    @model_validator(mode="after")
    def _one_pool(self) -> Self:
        if self.token_file and not self.collector:
            raise ValueError("token_file is for another host's pool; set collector too")
        return self
