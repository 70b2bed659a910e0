"""The [pool] section."""

from typing import Annotated

from pydantic import Field

from kuntur.batch.kinds import shaped
from kuntur.core.section import Count, OrWords, Section

Users = Annotated[str, shaped(r"\*|\*?[\w.-]+|[\w.-]+\*", '"analyst", "physics*", "*-prod" or "*"')]


class BuiltinPoolConfig(Section):
    """The built-in pool. Without this section it has one schedd, and one user: whoever starts it."""

    users: Annotated[tuple[Users, ...], OrWords] = ()
    """The accounts of this host that may submit, such as `["*"]` or `["physics*"]`. Root must start the instance."""
    schedds: Annotated[Count, Field(ge=1, le=50)] = 1
    """How many schedds to run. Several are named `schedd1@HOST`, `schedd2@HOST` and so on."""
