"""The [schedds] section."""

from kuntur.core.section import Section


class ScheddsConfig(Section):
    """Gives each user a schedd."""
