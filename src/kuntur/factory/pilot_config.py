"""The keys of an entry, and of [factory], that say what pilots do on the node."""

from typing import Annotated, Literal

from pydantic import Field

from kuntur.condor.pilot_keys import Shipments, Wishes
from kuntur.core.payload import Payload
from kuntur.core.section import Line
from kuntur.core.units import Seconds


class FactoryPilotConfig(Shipments):
    """The keys of [factory] that hold for the pilots of every entry."""


class PilotConfig(Wishes, Shipments):
    connect_timeout: Seconds = 180
    """How long a pilot tries to reach the factory, and then the pool."""
    work_dir: Line | None = None
    """Where on the node the pilot works; may use the node's `$VARIABLES`. Default: its temporary folder."""
    proxy: Annotated[Line, Field(pattern=r"^http://")] | None = None
    """A web proxy for the pilot's downloads, as `http://host:port`. If it fails, the pilot goes direct."""
    python: Line | None = None
    """Python 3.9 or later on the node. Default: `/usr/bin/python3`, then `python3` on the PATH."""
    detect: tuple[Literal["cpus", "memory", "gpus"], ...] = ()
    """What the pilot finds out on the node. The entry's own figure is then what is asked for and planned with."""
    detect_from: Literal["allocation", "node"] = "allocation"
    """`node` takes the whole machine, whatever the batch system says."""

    def preparation(self, payload: Payload, factory: FactoryPilotConfig | None = None) -> int:
        """The longest that a pilot may take from its start until it joins."""
        scripts = self.script_seconds() + (factory.script_seconds() if factory else 0)
        return 2 * self.connect_timeout + scripts + self.check_seconds() + payload.seconds
