"""The service that confines each of the startd's jobs, and names those that must be held for their memory."""

import contextlib
import logging
import os
import re
import time
from collections.abc import Mapping
from pathlib import Path

import psutil

from kuntur.condor.ads import whole
from kuntur.condor.expr_literals import literal
from kuntur.condor.runtime import Runtime
from kuntur.condor.tools import Tools
from kuntur.core.files import write_atomically
from kuntur.core.service import Alarm
from kuntur.core.waiting import wait_until
from kuntur.policy.worker.cgroups import Job, JobInV1, JobInV2, children, remove_empty_cgroups
from kuntur.policy.worker.limits import VERDICT, WardenSettings

log = logging.getLogger(__name__)

MB = 1024**2
_PACE = 0.25
_RESERVE = 0.03  # of the machine's memory; with less available, none is to spare
_HOLD_TIMEOUT = 30
_AUTHENTICATED = (
    "env",
    "_CONDOR_SEC_CLIENT_AUTHENTICATION=PREFERRED",
)  # this tool does not ask for it by itself
_RUN = 'strcat(GlobalJobId, " on ", Name)'
_FACTS = ("Name", "GlobalJobId", "Cpus", "Memory", "TotalMemory")


def to_hold(used: Mapping[int, int], asked: Mapping[int, int], spare: int) -> list[int]:
    """Under soft limits: those furthest over their request, until the node has memory to spare again."""
    chosen = []
    for job in sorted(used, key=lambda job: asked[job] - used[job]):
        if spare < 0 and used[job] > asked[job]:
            chosen.append(job)
            spare += used[job]
    return chosen


class Warden:
    def __init__(self, settings: WardenSettings) -> None:
        self._settings = settings
        self._tools = Tools(Runtime(settings.runtime), settings.config_file, 10)
        self._address_file = Path(self._tools.run("condor_config_val", "STARTD_ADDRESS_FILE").strip())
        self._kind = {1: JobInV1, 2: JobInV2, None: Job}[settings.cgroups]
        self._node_memory = 0
        # All by the starter's pid.
        self._jobs: dict[int, Job] = {}
        self._ids: dict[int, str] = {}
        self._verdicts: dict[int, str] = {}
        self._deadlines: dict[int, float] = {}
        self._told: dict[int, str] | None = None
        if settings.cgroups == 1:
            remove_empty_cgroups()

    def cycle(self) -> float:
        starters = _starters()
        self._forget_all_but(starters)
        for job in self._jobs.values():
            _confine(job)
        self._judge()
        if new := {slot: pid for pid, slot in starters.items() if pid not in self._jobs}:
            self._take_in(new)
        if self._verdicts != self._told:
            self._tell_startd()
        return _PACE

    def close(self) -> None:
        """A fast shutdown is about to end the jobs, and their cgroups must go. After any other, they run on."""
        if self._kind is JobInV1:
            wait_until(lambda: not self._forget_all_but(_starters()), 5)

    def _forget_all_but(self, starters: Mapping[int, str]) -> int:
        for pid in self._jobs.keys() - starters.keys():
            self._verdicts.pop(pid, None)
            self._deadlines.pop(pid, None)
            if self._jobs[pid].remove():
                del self._jobs[pid], self._ids[pid]
        return len(self._jobs)

    def _startd(self) -> str:
        """Its address without the broker, which only the pool may ask."""
        return re.sub(r"&?CCBID=[^&>]*", "", self._address_file.read_text().partition("\n")[0])

    def _take_in(self, starters: Mapping[str, int]) -> None:
        """By the startd's word: a job can rewrite the ads in its own folder."""
        for ad in self._tools.ads("condor_status", "-direct", self._startd(), attributes=_FACTS):
            if (pid := starters.get(str(ad["Name"]).partition("@")[0])) and ad.get("GlobalJobId"):
                self._node_memory = whole(ad["TotalMemory"]) * MB
                size = (max(whole(ad["Cpus"]), 1), whole(ad["Memory"]) * MB, self._node_memory)
                self._jobs[pid] = self._kind(pid, *size, self._settings.is_hard)
                # With the slot, for a job that is released may start anew before its last starter has gone.
                self._ids[pid] = f"{ad['GlobalJobId']} on {ad['Name']}"
                _confine(self._jobs[pid])

    def _judge(self) -> None:
        used = {pid: job.used() for pid, job in self._jobs.items() if pid not in self._verdicts}
        asked = {pid: self._jobs[pid].memory for pid in used}
        over = {pid for pid in used if self._jobs[pid].is_stopped_at_limit()}
        if self._settings.is_hard:
            over |= {pid for pid in used if used[pid] > asked[pid]}
        elif used:
            machine = psutil.virtual_memory()
            leaving = sum(self._jobs[pid].used() for pid in self._verdicts)
            available = machine.available + leaving - int(machine.total * _RESERVE)
            over.update(to_hold(used, asked, min(self._node_memory - sum(used.values()), available)))
        for pid in over:
            why = "" if self._settings.is_hard else ", and the node had none to spare"
            self._verdicts[pid] = (
                f"The job used {-(-used[pid] // MB)} MB of memory, but asked for {asked[pid] // MB} MB{why}. "
                "Raise its request_memory"
            )
            log.info("holding %s: %s", self._ids[pid], self._verdicts[pid])
            self._deadlines[pid] = time.monotonic() + _HOLD_TIMEOUT
            self._jobs[pid].free_starter()
        for pid in [pid for pid, deadline in self._deadlines.items() if time.monotonic() > deadline]:
            log.warning("the startd has not held %s, so it is killed", self._ids[pid])
            del self._deadlines[pid]
            self._jobs[pid].kill()

    def _tell_startd(self) -> None:
        """Every slot gets the same expression, which picks out its own job's verdict."""
        cases = (
            f"{_RUN} =?= {literal(self._ids[p])} ? {literal(why)} : " for p, why in self._verdicts.items()
        )
        file = self._settings.locks / "limits.ad"
        write_atomically(file, f"{VERDICT} = {''.join(cases)}undefined\n")
        self._tools.run("condor_update_machine_ad", "-name", self._startd(), str(file), prefix=_AUTHENTICATED)
        self._told = dict(self._verdicts)


def _confine(job: Job) -> None:
    try:
        job.confine()
    except OSError as error:
        log.warning("cannot confine the job of starter %s: %s", job.starter, error)


def _starters() -> dict[int, str]:
    """The slot of each. They are grandchildren of our master."""
    found = {}
    for pid in (pid for daemon in children(os.getppid()) for pid in children(daemon)):
        with contextlib.suppress(OSError):
            words = Path(f"/proc/{pid}/cmdline").read_bytes().decode(errors="replace").split("\0")
            if "-f" in words and any(word.endswith("condor_starter") for word in words[:4]):
                found[pid] = words[words.index("-a") + 1] if "-a" in words else "slot1"
    return found


def role(settings: str, _: Alarm) -> Warden:
    return Warden(WardenSettings.model_validate_json(settings))
