"""The [drain] section."""

from kuntur.core.section import Section


class DrainConfig(Section):
    """Makes room for multi-core jobs."""
