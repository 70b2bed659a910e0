"""Jobs of the built-in pool whose pilot has gone without telling the schedd.

HTCondor cannot know that the pilot will never answer, and would wait out the job's lease: 40 minutes. We know.
"""

import contextlib
import logging
import time
from collections.abc import Collection, Iterable, Sequence

import psutil

from kuntur.condor.ads import job_id
from kuntur.core.messages import Offer
from kuntur.frontend.schedds import Schedd
from kuntur.frontend.slots import pilot_of

log = logging.getLogger(__name__)

_GRACE = 3  # for a shadow that is still recording a job's proper end


def requeue_jobs_of(pilots: Collection[str], schedd: Schedd, master: psutil.Process) -> None:
    """By ending their shadows: no command makes a shadow give up early."""
    running = schedd.jobs(constraint="JobStatus == 2", attributes=["RemoteHost"])
    jobs = {job_id(ad) for ad in running if pilot_of(ad.get("RemoteHost")) in pilots}
    for process in master.children(recursive=True) if jobs else ():
        with contextlib.suppress(psutil.NoSuchProcess):
            words = process.cmdline()
            if any(word.endswith("condor_shadow") for word in words[:4]) and (
                job := jobs.intersection(words)
            ):
                log.info("job %s has lost its pilot, and goes back to the queue", *job)
                process.kill()


class Orphans:
    def __init__(self, schedd: Schedd) -> None:
        self._schedd = schedd
        self._due: dict[str, float] = {}

    def look_after(self, offers: Sequence[Offer]) -> None:
        now = time.monotonic()
        self._due = {pilot: self._due.get(pilot, now + _GRACE) for pilot in _cut_short(offers)}
        if due := [pilot for pilot, when in self._due.items() if when < now]:
            requeue_jobs_of(due, self._schedd, psutil.Process().parent() or psutil.Process())
            self._due |= dict.fromkeys(due, float("inf"))


def _cut_short(offers: Sequence[Offer]) -> Iterable[str]:
    return (pilot for offer in offers for pilot in offer.cut_short)
