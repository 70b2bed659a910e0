"""Chooses a job's route. It keeps no state, and does no input or output."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from kuntur.auth.identity import Identity
from kuntur.condor.ads import Ad, Value
from kuntur.condor.expr import ERROR, literal, references
from kuntur.condor.expr_syntax import conjuncts
from kuntur.gateway.description import Description, RefusalError
from kuntur.gateway.job import Placement
from kuntur.gateway.routes.ads import job_ad
from kuntur.gateway.routes.config import RouteConfig
from kuntur.gateway.routes.editing import Edited
from kuntur.gateway.routes.evaluation import is_true, value_in
from kuntur.gateway.routes.placing import placement


class Load(NamedTuple):
    jobs: int = 0  # unfinished
    idle: int = 0  # not started


class Trial(NamedTuple):
    route: str
    takes: bool
    why: str


@dataclass(frozen=True)
class Verdict:
    placement: Placement | None
    full: bool  # every route that would take the job is, so it may wait
    reason: str  # for the client
    trials: list[Trial] = field(default_factory=list)  # for the admin


class Router:
    def __init__(self, routes: Mapping[str, RouteConfig], queues: Sequence[str]) -> None:
        self._queues = list(queues)
        self._implicit = not routes
        self._routes = dict(routes) or {"": RouteConfig()}
        self._edits = {name: route.statements() for name, route in self._routes.items()}

    def place(
        self,
        description: Description,
        identity: Identity,
        account: str,
        own: Ad,
        load: Mapping[str, Load],
        explain: bool = False,
    ) -> Verdict:
        try:
            ad = job_ad(description, identity, account, own)
        except RefusalError as refusal:
            return Verdict(None, False, str(refusal))
        folded = {name.lower(): value for name, value in ad.items()}
        taken: Placement | None = None
        full: dict[str, str] = {}
        refused: dict[str, str] = {}
        for name, route in self._routes.items():
            if route.requirements != "true" and not is_true(value_in(folded, route.requirements)):
                continue
            try:
                found = placement(name, route, description, ad, Edited(ad, self._edits[name]), self._queues)
            except RefusalError as refusal:
                refused[name] = str(refusal)
                continue
            if not (limit := _limit_reached(route, load.get(name, Load()))):
                taken = found
                break
            full[name] = limit
        if self._implicit:
            return self._by_queue(taken, refused.get("", ""), explain)
        trials = self._trials(folded, taken, full | refused) if explain or not taken else []
        if taken:
            return Verdict(taken, False, f"route {taken.route} sends it to queue {taken.queue}", trials)
        if full:
            return Verdict(None, True, "; ".join(f"route {name} {why}" for name, why in full.items()), trials)
        return Verdict(None, False, next(iter(refused.values()), "") or self._unmatched(folded), trials)

    def _by_queue(self, taken: Placement | None, refusal: str, explain: bool) -> Verdict:
        if not taken:
            return Verdict(None, False, refusal, [Trial(queue, False, refusal) for queue in self._queues])
        reason = f"it goes to queue {taken.queue}"
        trials = [Trial(queue, queue == taken.queue, reason) for queue in self._queues if explain]
        return Verdict(
            Placement(taken.queue, taken.queue, taken.resources, taken.attributes), False, reason, trials
        )

    def _trials(self, job: Ad, taken: Placement | None, obstacles: Mapping[str, str]) -> list[Trial]:
        trials = []
        for name, route in self._routes.items():
            if taken and name == taken.route:
                trials.append(Trial(name, True, f"matches, and sends the job to queue {taken.queue}"))
                continue
            why = obstacles.get(name) or "; ".join(
                f"{clause} is {literal(value) if value in (None, False, ERROR) else 'not true'}"
                + _with_values(", as ", job, [clause])
                for clause, value in _failing(job, route)
            )
            trials.append(Trial(name, False, why or "matches too, but comes later"))
        return trials

    def _unmatched(self, job: Ad) -> str:
        """It shows the client its own values, and not the site's rules."""
        clauses = [clause for route in self._routes.values() for clause, _ in _failing(job, route)]
        return "no route takes this job" + _with_values(", in which ", job, clauses)


def _failing(job: Ad, route: RouteConfig) -> list[tuple[str, Value]]:
    values = [(clause, value_in(job, clause)) for clause in conjuncts(route.requirements)]
    return [(clause, value) for clause, value in values if not is_true(value)]


def _with_values(lead: str, job: Ad, clauses: Sequence[str]) -> str:
    read = {each.name.lower(): each.name for clause in clauses for each in references(clause)}
    facts = [f"{name} is {_brief(job, folded)}" for folded, name in read.items()]
    return lead + ", ".join(facts[:10]) if facts else ""


def _brief(job: Ad, name: str) -> str:
    try:
        text = literal(job.get(name))
    except ValueError:
        return ERROR.text
    return text if len(text) <= 200 else f"{text[:200]}..."


def _limit_reached(route: RouteConfig, load: Load) -> str:
    if route.max_jobs is not None and load.jobs >= route.max_jobs:
        return f"is full: it has reached max_jobs = {route.max_jobs}"
    if route.max_idle is not None and load.idle >= route.max_idle:
        return f"is full: it has reached max_idle = {route.max_idle}"
    return ""
