"""Jobs of the built-in pool whose pilot or worker has gone without telling the schedd.

HTCondor cannot know that the pilot will never answer, and would wait out the job's lease: 40 minutes. We know.
"""

import contextlib
import logging
import re
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence

import psutil

from kuntur.condor.ads import Ad, job_id
from kuntur.condor.tools import Tools
from kuntur.core.messages import Offer
from kuntur.frontend.schedds import Schedd
from kuntur.frontend.slots import pilot_of

log = logging.getLogger(__name__)

_GRACE = 3  # for a shadow that is still recording a job's proper end


def requeue_jobs_of(pilots: Collection[str], schedd: Schedd, master: psutil.Process) -> None:
    requeue(schedd.tools, master, lambda ad: pilot_of(ad.get("RemoteHost")) in pilots, ["RemoteHost"])


def requeue(tools: Tools, master: psutil.Process, is_lost: Callable[[Ad], bool], facts: Sequence[str]) -> int:
    """By ending their shadows: no command makes a shadow give up early. Returns how many."""
    shadows: defaultdict[str, list[tuple[psutil.Process, list[str]]]] = defaultdict(list)
    for process in master.children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            words = process.cmdline()
            if any(word.endswith("condor_shadow") for word in words[:4]):
                address = next((word for word in words if word.startswith("--schedd=")), "")
                shadows[_socket(address)].append((process, words))
    count = 0
    ads = tools.ads("condor_status", "-schedd", attributes=["Name", "MyAddress"]) if shadows else []
    names = {_socket(str(ad["MyAddress"])): str(ad["Name"]) for ad in ads}
    for socket, own in shadows.items():  # each schedd numbers its jobs from 1
        if len(names) > 1 and socket not in names:
            continue
        running = Schedd(tools, names[socket] if len(names) > 1 else None).jobs(
            constraint="JobStatus == 2", attributes=facts
        )
        lost = {job_id(ad) for ad in running if is_lost(ad)}
        for process, words in own:
            if job := lost.intersection(words):
                log.info("job %s has lost its node, and goes back to the queue", *job)
                count += 1
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
    return count


def _socket(address: str) -> str:
    return re.split("[&>]", address.rpartition("sock=")[2])[0]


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
