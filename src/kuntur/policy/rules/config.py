"""The [policy] section."""

from kuntur.core.section import Section


class PolicyConfig(Section):
    """Rules for the jobs that users submit."""
