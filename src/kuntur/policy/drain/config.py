"""The [drain] section."""

from typing import Self

from pydantic import model_validator

from kuntur.core.section import Section
from kuntur.core.units import Seconds
from kuntur.policy.rules.config import Share


class DrainConfig(Section):
    """Makes room for multi-core jobs. It runs beside the negotiator."""

    share: Share = 0.5
    """The part of the pool's cores to win for multi-core jobs while they wait, such as `"40%"` or `0.4`."""
    interval: Seconds = 60
    """How often to look at the pool."""
    lease: Seconds = 900
    """A node that has not heard from the controller for so long takes any job again."""
    patience: Seconds = 900
    """If the negotiator leaves freed cores unused for so long, those jobs get no more for four times as long."""
    longest: Seconds = 4 * 86400
    """A node is not drained if that is expected to take longer."""

    @model_validator(mode="after")
    def _renewed_in_time(self) -> Self:
        if self.lease < 3 * self.interval:
            raise ValueError(
                "lease must be at least three times interval, or it would lapse between two looks"
            )
        return self
