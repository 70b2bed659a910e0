"""Which pilots to ask for, and why. Pure: a snapshot and the configuration go in, and no state is kept."""

from kuntur.frontend.planner.decisions import plan
from kuntur.frontend.planner.places import Place, placement

__all__ = ["Place", "placement", "plan"]
