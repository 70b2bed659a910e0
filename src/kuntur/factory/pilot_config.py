"""The keys of an entry, and of [factory], that say what pilots do on the node."""

from typing import Annotated, Literal

from pydantic import Field

from kuntur.condor.pilot_keys import SITE_FOLDERS, SITE_IMAGE, SITE_POLICY, Shipments, Wishes
from kuntur.core.attributes import Scalar
from kuntur.core.payload import Payload
from kuntur.core.section import Line
from kuntur.core.units import Seconds

_TO_FETCH_CONDOR = 300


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
        return _TO_FETCH_CONDOR + 2 * self.connect_timeout + scripts + self.check_seconds() + payload.seconds

    def advertised(self) -> dict[str, Scalar]:
        """For the entry's offer: what frontends must know of these keys to plan."""
        from kuntur.pilot.cvmfs import attribute

        attrs: dict[str, Scalar] = dict.fromkeys(map(attribute, self.cvmfs), True)
        if self.containers:
            attrs[SITE_POLICY] = self.containers.upper()
        if self.container_image:
            attrs[SITE_IMAGE] = self.container_image
        if self.container_folders is not None:
            attrs[SITE_FOLDERS] = ",".join(self.container_folders)
        return attrs
