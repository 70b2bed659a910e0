"""Questions about a running instance, answered from what its frontend would see."""

import itertools
import re
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from kuntur.app.instance import Instance
from kuntur.app.worker_roll import invited
from kuntur.condor.ads import Ad, job_id
from kuntur.core.errors import BadInputError, KunturError
from kuntur.core.files import private_folder
from kuntur.core.messages import Offer
from kuntur.frontend import why
from kuntur.frontend.factories import merged
from kuntur.frontend.learning import Lessons
from kuntur.frontend.links import Links
from kuntur.frontend.model import Shape, Snapshot
from kuntur.frontend.observer import Observer
from kuntur.frontend.queue import waiting
from kuntur.frontend.schedds import Schedd, find_schedds
from kuntur.frontend.workers import prospect, worker_ads

_PATIENCE = 10
_FAILURES_TO_GIVE_UP = 4
_MOST_LOOKED_AT = 50
_FULL = "{} already runs as many jobs as MAX_JOBS_RUNNING allows, so more pilots would not help"


class NoSuchJobError(BadInputError):
    """No schedd has it."""


class Inquiry:
    def __init__(self, instance: Instance) -> None:
        self.config = instance.config.require_frontend()
        self._has_entries = bool(
            self.config.factories or (instance.config.factory and instance.config.factory.entries)
        )
        self._expects_workers = bool(
            instance.config.has_builtin_pool and (instance.config.worker or invited(instance))
        )
        self._fewest_failures: dict[str, int] = {}
        self._premises = instance.frontend_premises
        self.links = Links(self.config, self._premises, config_file=instance.layout.condor_config)
        if not instance.config.frontend:  # a pool of workers alone
            private_folder(self._premises.folder, instance.services_account.uid)
        self._observer = Observer(self.config, self._premises)

    def offers(self) -> list[Offer]:
        return self.links.await_answers().offers()

    def offer(self, name: str) -> Offer:
        return merged(self.links.await_answers().copies_of(name))

    def snapshot(self) -> Snapshot:
        snapshot = self._observer.snapshot(self.offers(), _PATIENCE)
        return replace(snapshot, unknown=[*snapshot.unknown, *self.links.troubles()])

    def full_schedds(self) -> list[str]:
        return [_FULL.format(each) for each in find_schedds(self.config, self._premises) if each.room() == 0]

    def obstacles(self, schedd: Schedd, constraint: str, *, failing_counts: bool) -> list[tuple[Shape, str]]:
        offers = self.offers()
        shapes = waiting(schedd, self.config, constraint)
        if not shapes or (self._has_entries and not offers):  # the factory may be restarting
            return []
        now = time.time()
        snapshot = Snapshot(now, offers, shapes, learned=Lessons(self._premises.store).about(offers, now))
        blocked = why.obstacles(snapshot, self.config, self._failing(offers) if failing_counts else ())
        return self._not_on_workers(schedd, blocked) if blocked else []

    def _not_on_workers(self, schedd: Schedd, blocked: list[tuple[Shape, str]]) -> list[tuple[Shape, str]]:
        if not (workers := worker_ads(schedd.tools)):
            return [] if self._expects_workers else blocked
        found = []
        for shape, reason in blocked[:_MOST_LOOKED_AT]:
            one = [shape.example] if shape.example else []
            for job in schedd.jobs(*one, "-limit", "1", constraint="true") if one else ():
                if not (there := prospect(job, workers, time.time())).can_run:
                    found.append(
                        (
                            shape,
                            f"{there.reason}. As for pilots: {reason}" if self._has_entries else there.reason,
                        )
                    )
        return found

    def _waiting(self, schedd: Schedd, job: Ad, shape: Shape, itself: str) -> why.Answer:
        workers = worker_ads(schedd.tools)
        whole = schedd.jobs(constraint=itself) if workers else []
        there = prospect(whole[0], workers, time.time()) if whole else None
        if there and (there.is_free or not self._has_entries):
            return why.Answer(job_id(job), "idle", there.reason, not there.can_run)
        if not self._has_entries and not self._premises.has_factory and self._premises.builtin:
            reason = "the pool has no worker just now, and no entry for pilots; see `kuntur worker list`"
            return why.Answer(job_id(job), "idle", reason)
        answer = why.waiting_job(job, shape, self.snapshot(), self.config)
        if there:
            reason = f"{there.reason}. As for pilots: {answer.reason}"
            return replace(answer, reason=reason, hopeless=answer.hopeless and not there.can_run)
        return answer

    def _failing(self, offers: list[Offer]) -> set[str]:
        """Entries that have failed again since we first looked: an older fault may have been mended."""
        counts = {offer.name: offer.health.failures for offer in offers}
        self._fewest_failures = {
            name: min(n, self._fewest_failures.get(name, n)) for name, n in counts.items()
        }
        return {
            name
            for name, n in counts.items()
            if n >= _FAILURES_TO_GIVE_UP and n > self._fewest_failures[name]
        }

    def find(self, job: str, schedd_name: str | None, facts: Sequence[str]) -> tuple[Schedd, Ad]:
        if not (parts := re.fullmatch(r"(\d{1,9})(?:\.(\d{1,9})?)?", job.strip())):
            raise BadInputError(f'"{job}" is not a job; write it as condor_q does, such as 12.0 or 12')
        constraint = f"ClusterId == {int(parts[1])}" + (f" && ProcId == {int(parts[2])}" if parts[2] else "")
        return _find(job, find_schedds(self.config, self._premises, schedd_name), constraint, facts)

    def why(self, job: str, schedd_name: str | None) -> why.Answer:
        schedd, ad = self.find(job, schedd_name, why.JOB_FACTS)
        if ad.get("JobStatus") == 1 and schedd.room() == 0:
            return why.Answer(job_id(ad), "idle", _FULL.format(schedd))
        if ad.get("JobStatus") == 1:
            itself = f"ClusterId == {ad['ClusterId']} && ProcId == {ad['ProcId']}"
            if shapes := waiting(schedd, self.config, itself):
                return self._waiting(schedd, ad, shapes[0], itself)
            _, ad = _find(job, [schedd], itself, why.JOB_FACTS)  # it may have started meanwhile
        return why.not_waiting_for_a_pilot(ad, self.config)


def _find(job: str, schedds: list[Schedd], constraint: str, facts: Sequence[str]) -> tuple[Schedd, Ad]:
    """Of a cluster, the job that most needs explaining."""
    problems = []

    def look(schedd: Schedd, search: Callable[[Schedd], list[Ad]]) -> list[tuple[Schedd, Ad]]:
        try:
            return [(schedd, ad) for ad in search(schedd)]
        except KunturError as error:
            problems.append(f"{schedd}: {error}")
            return []

    def queued(schedd: Schedd) -> list[Ad]:
        for state in ("JobStatus == 5", "JobStatus == 1", "true"):
            if ads := schedd.jobs("-limit", "1", constraint=f"{constraint} && {state}", attributes=facts):
                return ads[:1]
        return []

    def past(schedd: Schedd) -> list[Ad]:
        words = [*schedd.selector, "-limit", "1"]
        return schedd.tools.ads("condor_history", *words, constraint=constraint, attributes=facts)

    for search in (queued, past):
        with ThreadPoolExecutor(16) as threads:
            found = [each for some in threads.map(look, schedds, itertools.repeat(search)) for each in some]
        if len(found) > 1:
            raise BadInputError(
                f"job {job} is in {' and '.join(str(s) for s, _ in found)}; choose with --schedd"
            )
        if found:
            return found[0]
        if problems:
            raise KunturError(f"found no job {job}, but could not ask everywhere: {'; '.join(problems)}")
    raise NoSuchJobError(f"there is no job {job}, in the queue or in its history")
