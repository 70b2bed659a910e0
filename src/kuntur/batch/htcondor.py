"""An HTCondor pool, through the site's own tools."""

from collections.abc import Sequence

from kuntur.batch.backend import Backend, Batch, Cancel, Job, Options


class HTCondorOptions(Options):
    """Jobs go to the schedd that this host's `condor_submit` submits to."""

    shared_filesystem: bool = False
    """Whether the nodes see a gateway's session folders."""


class HTCondor(Backend[HTCondorOptions]):
    options_model = HTCondorOptions

    def submit(self, batch: Batch) -> None:
        raise NotImplementedError

    def poll(self) -> list[Job]:
        raise NotImplementedError

    def cancel(self, handles: Sequence[str], how: Cancel) -> None:
        raise NotImplementedError

    def hosts(self) -> list[str]:
        raise NotImplementedError
