"""The pipeline's side of ARC's door: waiting for the files that a client uploads."""

import asyncio
from collections import defaultdict
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from kuntur.core.units import format_duration
from kuntur.gateway.deputy.client import Session
from kuntur.gateway.description import JobError
from kuntur.gateway.job import Job
from kuntur.gateway.journal import Journal


@dataclass
class Progress:
    stirred: asyncio.Event = field(default_factory=asyncio.Event)
    sizes: dict[str, int] = field(default_factory=dict)  # so far
    pieces: dict[str, dict[int, int]] = field(
        default_factory=lambda: defaultdict(dict)
    )  # where each starts and ends

    def completes(self, name: str, start: int, end: int, size: int) -> bool:
        pieces, reached = self.pieces[name], 0
        pieces[start] = max(end, pieces.get(start, 0))
        for first, last in sorted(pieces.items()):
            reached = max(reached, last) if first <= reached else reached
        self.pieces[name] = {0: reached} | {first: last for first, last in pieces.items() if first > reached}
        return reached >= size and bool(self.pieces.pop(name))


class Uploads:
    def __init__(self, journal: Journal, timeout: int) -> None:
        self._journal, self._timeout = journal, timeout
        self._progress: WeakKeyDictionary[Job, Progress] = WeakKeyDictionary()

    def progress(self, job: Job) -> Progress:
        if job not in self._progress:
            self._progress[job] = Progress(sizes=dict(job.uploaded))
        return self._progress[job]

    async def bring_files(self, job: Job, session: Session) -> None:
        wanted = [file.name for file in job.description.inputs if not file.sources]
        while missing := sorted(set(wanted).difference(job.uploaded)):
            names = missing[0] + f" and {len(missing) - 1} more" * (len(missing) > 1)
            self._journal.waits(job, f"its client to upload {names}", quietly=bool(job.uploaded))
            stirred = self.progress(job).stirred
            stirred.clear()
            try:
                await asyncio.wait_for(stirred.wait(), self._timeout)
            except TimeoutError:
                raise JobError(
                    f"its client did not upload {names} within {format_duration(self._timeout)}"
                ) from None

    async def return_files(self, job: Job, session: Session) -> None:
        """The client fetches them from the session directory."""

    def changed(self, job: Job) -> None:
        """The client asks."""
