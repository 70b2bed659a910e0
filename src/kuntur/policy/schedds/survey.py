"""What the collector and the schedds say of their load and their users."""

import dataclasses
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from kuntur.condor.ads import Ad
from kuntur.condor.queue_text import queue_literal
from kuntur.condor.tools import Tools
from kuntur.core.errors import KunturError
from kuntur.policy.schedds.known import Lines, is_schedd_name
from kuntur.policy.schedds.settings import Settings

_SUBMITTERS_JOBS = ["RunningJobs", "IdleJobs", "HeldJobs"]
_SUBMITTERS_JOBS += ["LocalJobsRunning", "LocalJobsIdle", "SchedulerJobsRunning", "SchedulerJobsIdle"]
_GOOD_FOR = 2
_USERS_IN_A_QUERY = 200


@dataclass(frozen=True)
class Survey:
    jobs: Mapping[str, int] = field(default_factory=dict)  # by schedd, for all that may be handed out
    holdings: Mapping[str, Mapping[str, int]] = field(default_factory=dict)  # jobs by user and schedd
    submitters: int = 0

    def jobs_of(self, user: str) -> Mapping[str, int]:
        return self.holdings.get(user, {})


class Surveyor:
    def __init__(self, settings: Settings, timeout: float) -> None:
        self._names, self._tools = settings.config.names, settings.tools
        self._quick_tools: Tools = dataclasses.replace(settings.tools, timeout=timeout)
        self._credds = Lines(settings.state / "credds")
        self._lock = threading.Lock()
        self._last, self._due = Survey(), 0.0
        self.trouble = ""

    def survey(self) -> Survey:
        """The last one, while the collector does not answer."""
        with self._lock:
            if time.monotonic() > self._due:
                try:
                    self._last, self.trouble = self._ask_collector(), ""
                except KunturError as error:
                    self.trouble = f"the collector does not answer: {error}"
                self._due = time.monotonic() + _GOOD_FOR * bool(self._last.jobs or self.trouble)
            return self._last

    def _ask_collector(self) -> Survey:
        jobs, tools = {}, self._quick_tools
        for ad in tools.ads("condor_status", "-schedd", attributes=["Name", "Machine", "TotalJobAds"]):
            if is_schedd_name(name := str(ad.get("Name", ""))):
                self._credds.put(
                    name, str(ad.get("Machine", "")), look=True
                )  # a credd is named after its host
                if any(fnmatchcase(name.lower(), pattern.lower()) for pattern in self._names):
                    jobs[name] = _count(ad, "TotalJobAds")
        holdings, submitters = defaultdict[str, Counter[str]](Counter), 0
        for ad in tools.ads(
            "condor_status", "-submitters", attributes=["Name", "ScheddName", *_SUBMITTERS_JOBS]
        ):
            schedd, count = str(ad.get("ScheddName")), sum(_count(ad, name) for name in _SUBMITTERS_JOBS)
            if count and schedd in jobs:
                submitters += 1
                # In an accounting group it is GROUP.USER@DOMAIN, and either name may have dots of its own.
                words = str(ad.get("Name")).rsplit("@", 1)[0].split(".")
                for start in range(len(words)):
                    holdings[".".join(words[start:])][schedd] += count
        return Survey(jobs, dict(holdings), submitters)

    def without_jobs(self, schedd: str, users: Collection[str]) -> set[str]:
        """By the schedd's own word. Raises KunturError."""
        names, idle = sorted(users), set(users)
        for start in range(0, len(names), _USERS_IN_A_QUERY):
            listed = ", ".join(map(queue_literal, names[start : start + _USERS_IN_A_QUERY]))
            words = ("condor_q", "-name", schedd, "-allusers", "-constraint", f"member(Owner, {{{listed}}})")
            for kind in ((), ("-factory",)):  # a cluster may have no jobs now, and make more later
                idle -= set(self._tools.run(*words, *kind, "-af", "Owner").splitlines())
        return idle


def _count(ad: Ad, name: str) -> int:
    value = ad.get(name)
    return max(value, 0) if isinstance(value, int) else 0
