"""Questions about a running instance, answered from what its frontend would see."""

import itertools
import re
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from kuntur.app.instance import Instance
from kuntur.condor.ads import Ad, job_id
from kuntur.core.errors import BadInputError, KunturError
from kuntur.core.messages import Offer
from kuntur.frontend import why
from kuntur.frontend.factories import merged
from kuntur.frontend.learning import Lessons
from kuntur.frontend.links import Links
from kuntur.frontend.model import Shape, Snapshot
from kuntur.frontend.observer import Observer
from kuntur.frontend.queue import waiting
from kuntur.frontend.schedds import Schedd, find_schedds

_PATIENCE = 10
_FAILURES_TO_GIVE_UP = 4
_FULL = "{} already runs as many jobs as MAX_JOBS_RUNNING allows, so more pilots would not help"


class Inquiry:
    def __init__(self, instance: Instance) -> None:
        self.config = instance.config.require_frontend()
        self._has_entries = bool(
            self.config.factories or (instance.config.factory and instance.config.factory.entries)
        )
        self._fewest_failures: dict[str, int] = {}
        self._premises = instance.frontend_premises
        self.links = Links(self.config, self._premises, config_file=instance.layout.condor_config)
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
        return why.obstacles(snapshot, self.config, self._failing(offers) if failing_counts else ())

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

    def why(self, job: str, schedd_name: str | None) -> why.Answer:
        if not (parts := re.fullmatch(r"(\d{1,9})(?:\.(\d{1,9})?)?", job.strip())):
            raise BadInputError(f'"{job}" is not a job; write it as condor_q does, such as 12.0 or 12')
        constraint = f"ClusterId == {int(parts[1])}" + (f" && ProcId == {int(parts[2])}" if parts[2] else "")
        schedd, ad = _find(job, find_schedds(self.config, self._premises, schedd_name), constraint)
        if ad.get("JobStatus") == 1 and schedd.room() == 0:
            return why.Answer(job_id(ad), "idle", _FULL.format(schedd))
        if ad.get("JobStatus") == 1:
            snapshot = self.snapshot()
            itself = f"ClusterId == {ad['ClusterId']} && ProcId == {ad['ProcId']}"
            if shapes := waiting(schedd, self.config, itself):
                return why.waiting_job(ad, shapes[0], snapshot, self.config)
            _, ad = _find(job, [schedd], itself)  # it may have started meanwhile
        return why.not_waiting_for_a_pilot(ad, self.config)


def _find(job: str, schedds: list[Schedd], constraint: str) -> tuple[Schedd, Ad]:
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
            if ads := schedd.jobs(
                "-limit", "1", constraint=f"{constraint} && {state}", attributes=why.JOB_FACTS
            ):
                return ads[:1]
        return []

    def past(schedd: Schedd) -> list[Ad]:
        words = [*schedd.selector, "-limit", "1"]
        return schedd.tools.ads("condor_history", *words, constraint=constraint, attributes=why.JOB_FACTS)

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
    raise BadInputError(f"there is no job {job}, in the queue or in its history")
