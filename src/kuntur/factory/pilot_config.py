"""The keys of an entry that say what its pilots do on the node."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from kuntur.condor.config import Knobs
from kuntur.core.payload import Payload
from kuntur.core.section import ConfigPath, Line, Section
from kuntur.core.units import Seconds


class PilotConfig(Section):
    scripts: tuple[ConfigPath, ...] = ()
    """Programs that the pilot runs, in order, to validate the node. One that exits non-zero fails the pilot."""
    script_timeout: Seconds = 600
    """For each script."""
    connect_timeout: Seconds = 180
    """How long a pilot tries to reach the factory, and then the pool."""
    work_dir: Line | None = None
    """Where on the node the pilot works; may use the node's `$VARIABLES`. Default: its temporary folder."""
    proxy: Annotated[Line, Field(pattern=r"^http://")] | None = None
    """A web proxy for the pilot's downloads, as `http://host:port`. If it fails, the pilot goes direct."""
    python: Line | None = None
    """Python 3.9 or later on the node. Default: `/usr/bin/python3`, then `python3` on the PATH."""
    settings: Knobs = Field(default_factory=dict)
    """HTCondor settings for the pilot's startd. They override Kuntur's."""

    @model_validator(mode="after")
    def _scripts_differ(self) -> Self:
        names = [script.name for script in self.scripts]
        if twice := sorted(name for name in names if names.count(name) > 1):
            raise ValueError(f'scripts has the name "{twice[0]}" twice')
        return self

    def preparation(self, payload: Payload) -> int:
        """The longest that a pilot may take from its start until it joins."""
        return 2 * self.connect_timeout + len(self.scripts) * self.script_timeout


class FactoryPilotConfig(Section):
    """The keys of [factory] that hold for the pilots of every entry."""
