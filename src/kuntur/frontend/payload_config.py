"""The keys of [frontend], and of each group, that say what the VO adds to its pilots."""

from pydantic import Field

from kuntur.condor.pilot_keys import Shipments, Wishes
from kuntur.core.attributes import Attributes


class PayloadConfig(Wishes, Shipments):
    attrs: Attributes = Field(default_factory=dict)
    """Attributes of the slot. A group's override the frontend's, and an entry's override both."""
