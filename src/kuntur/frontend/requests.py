"""From the planner's decisions to what the factory is told."""

from kuntur.core.messages import Request
from kuntur.frontend.config import FrontendConfig
from kuntur.frontend.model import Decision


def request_for(decision: Decision, config: FrontendConfig) -> Request:
    """The numbers. The service adds how pilots are to join."""
    return Request(
        config.vo,
        decision.group,
        decision.entry,
        decision.pressure,
        decision.max_pilots,
        decision.keep_queued,
        decision.warm,
        group_limit=config.all_groups[decision.group].max_pilots,
        pool_limit=config.max_pilots,
        lifetime=config.request_lifetime,
        idle_timeout=config.pilot_idle_timeout,
    )
