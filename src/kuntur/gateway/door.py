"""What the pipeline asks of the door that a job came through."""

from typing import Protocol

from kuntur.gateway.deputy.client import Session
from kuntur.gateway.job import Job


class Door(Protocol):
    """After a crash any of these may be called again. The first two raise JobError to fail the job."""

    async def bring_files(self, job: Job, session: Session) -> None:
        """Return once the client's own files are in the session folder."""

    async def return_files(self, job: Job, session: Session) -> None:
        """Put the outputs where the client will fetch them."""

    def changed(self, job: Job) -> None:
        """Its state, `waits_for` or `running_since` has. This must return at once."""
