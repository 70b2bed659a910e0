"""The [daemons] section."""

from kuntur.core.section import Section


class DaemonConfig(Section):
    """A program that condor_master keeps running."""
