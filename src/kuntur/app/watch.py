"""Watching a submission: what its owner should be told, and when to stop waiting."""

import time
from collections import Counter
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING

from kuntur.app import lifecycle
from kuntur.app.processes import find_processes
from kuntur.app.submission import Submission
from kuntur.condor.ads import job_id
from kuntur.condor.events import Stage
from kuntur.core.errors import KunturError
from kuntur.core.units import gist, plural
from kuntur.factory.ledger import count_pilots

if TYPE_CHECKING:
    from kuntur.app.inquiry import Inquiry

_FIRST_CHECK = 1.5
_LONGEST_PAUSE = 15
_PATIENCE = 6  # seconds in which nothing starts, before the wait is explained
# Held with no policy about to act on it, or in the parallel universe.
_STALLED = "JobStatus == 5 && PeriodicRelease =!= true && PeriodicRemove =!= true || JobUniverse == 11"
_MOST_NOTES = 10  # of one stage; the rest are only counted


class Watch:
    def __init__(self, submission: Submission, tell: Callable[[str], None]) -> None:
        self._submission = submission
        self._log = submission.log
        self._tell = tell
        self._told: set[str] = set()
        self._notes: Counter[Stage] = Counter()
        self._started = self._moved_at = time.monotonic()
        self._check_at = self._started + _FIRST_CHECK
        self._empty_checks = 0
        self.stuck = False

    @cached_property
    def _inquiry(self) -> "Inquiry":
        from kuntur.app.inquiry import Inquiry  # not before the first pilot is on its way

        return Inquiry(self._submission.instance)

    def pilots(self) -> tuple[int, int]:
        """Queued and running, at this host's factory and at others."""
        instance = self._submission.instance
        queued, running = count_pilots(instance.factory_premises.ledger)
        far = self._inquiry.links.far_pilots() if instance.config.require_frontend().factories else []
        return queued + sum(each.queued for each in far), running + sum(each.running for each in far)

    def _catch_up(self, now: float) -> None:
        for change in self._log.read():
            self._moved_at = now
            if change.stage == Stage.HELD:
                self._check_at = min(self._check_at, now + _FIRST_CHECK)
            if change.note:
                self._notes[change.stage] += 1
                if self._notes[change.stage] <= _MOST_NOTES:
                    self._tell(f"Job {change.job} {change.note}")

    def step(self) -> bool:
        """Whether there is more to wait for."""
        now = time.monotonic()
        self._catch_up(now)
        if self._submission.finished:
            return False
        if now >= self._check_at:
            try:
                self.stuck = self._is_stuck(explain=now - self._moved_at > _PATIENCE)
            except KunturError as error:
                self._require_instance()
                self._tell_once("trouble", f"Cannot see the queue just now: {error}")
            self._check_at = time.monotonic() + min(_FIRST_CHECK + (now - self._started) / 10, _LONGEST_PAUSE)
            self._catch_up(now)
        return not self.stuck

    def _is_stuck(self, *, explain: bool) -> bool:
        submission, schedd = self._submission, self._submission.schedd
        # Pilots that fail are a reason to give up only while nothing has worked.
        blocked = self._inquiry.obstacles(
            schedd, submission.constraint, failing_counts=not self._log.any_started
        )
        for shape, reason in blocked[:_MOST_NOTES]:
            others = f" and {plural(shape.jobs - 1, 'other')}" if shape.jobs > 1 else ""
            self._tell_once(reason, f"Job {shape.example}{others} cannot run: {reason}")
        hopeless = sum(shape.jobs for shape, _ in blocked)
        unfinished = f"{submission.constraint} && JobStatus != 3 && JobStatus != 4"
        left = schedd.totals(unfinished).total()
        self._empty_checks = 0 if left else self._empty_checks + 1
        if self._empty_checks > 1:
            return self._no_more_will_come()
        stalled = schedd.totals(f"{unfinished} && ({_STALLED})").total()
        if 0 < left <= stalled + hopeless:
            if stalled > self._log.counts[Stage.HELD]:
                held = schedd.jobs(
                    constraint=f"{submission.constraint} && JobStatus == 5", attributes=["JobStatus"]
                )
                self._explain(self._log.jobs(Stage.IDLE))
                for job in held:  # one that was submitted on hold has no event to say so
                    self._log.set_stage(job_id(job), Stage.HELD)
            return True
        if explain and not blocked:
            self._explain(self._log.jobs(Stage.IDLE))
        return False

    def _no_more_will_come(self) -> bool:
        """Of a cluster whose jobs the schedd makes one by one."""
        facts = ["JobMaterializePaused", "JobMaterializePauseReason"]
        clusters = self._submission.schedd.jobs(
            "-factory", constraint=self._submission.constraint, attributes=facts
        )
        if any(not cluster.get("JobMaterializePaused") for cluster in clusters):
            return False
        self._catch_up(time.monotonic())
        if missing := self._submission.total - len(self._log.stages):
            reason = (clusters and clusters[0].get(facts[1])) or "their cluster was removed or paused"
            self._tell(f"The schedd never created {plural(missing, 'job')}: {reason}")
        return True

    def _explain(self, idle: list[str]) -> None:
        if idle:
            answer = self._inquiry.why(idle[0], self._submission.schedd.name)
            if answer.state in ("idle", "held"):
                self._tell_once(gist(answer.reason), f"Job {answer.job} waits: {answer.reason}")

    def _tell_once(self, key: str, text: str) -> None:
        if key not in self._told:
            self._told.add(key)
            self._tell(text)

    def _require_instance(self) -> None:
        layout = self._submission.instance.layout
        with lifecycle.exclusively(layout):  # waits out a restart
            if "master" not in find_processes(layout):
                raise KunturError(
                    "the instance has stopped. The jobs are still in its queue; `kuntur up` resumes them"
                )
