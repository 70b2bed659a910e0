"""The [probes] and [alerts] sections."""

from kuntur.core.section import Section


class ProbeConfig(Section):
    """A check that runs on a schedule."""


class AlertsConfig(Section):
    """Whom to tell when a probe's state changes."""
