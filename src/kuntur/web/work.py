"""Pilots, the pool's jobs and the gateway's."""

import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

from kuntur.app.logs import last_lines
from kuntur.condor.ads import Ad, job_id, whole
from kuntur.core.errors import BadInputError, KunturError
from kuntur.factory.census import census_of
from kuntur.factory.timeline import PilotFacts, facts_of, timeline
from kuntur.frontend.schedds import Schedd, find_schedds
from kuntur.frontend.slots import pilot_of
from kuntur.frontend.why import Answer
from kuntur.gateway.admin import STATUSES, UNFINISHED, JobFacts, Records, job_facts
from kuntur.web.api import Limit, NotFoundError, Offset, Page, Step, Word, route
from kuntur.web.sources import Sources

_PATIENCE = 10
_STATES = {1: "idle", 2: "running", 3: "removed", 4: "completed", 5: "held", 6: "running", 7: "running"}
_MOMENTS = {
    "QDate": "submitted",
    "JobStartDate": "first started",
    "LastVacateTime": "last sent back to the queue",
    "JobCurrentStartDate": "started again",
    "JobCurrentStartExecutingDate": "its input had arrived, and its program began",
}
_JOB_FACTS = (
    *("ClusterId", "ProcId", "Owner", "JobStatus", "JobBatchName", "Cmd", "RequestCpus", "RemoteHost"),
    *("LastRemoteHost", "HoldReason", "RemoveReason", "EnteredCurrentStatus", *_MOMENTS),
)


@dataclass(frozen=True)
class PilotPage:
    pilot: PilotFacts
    timeline: list[Step]
    log: str


@dataclass(frozen=True)
class JobRow:
    id: str
    schedd: str
    state: str
    since: int
    owner: str
    name: str
    cpus: int
    pilot: str
    note: str


@dataclass(frozen=True)
class JobPage:
    job: JobRow
    why: Answer
    timeline: list[Step]
    log: list[str]  # what the built-in pool's daemons wrote of it


@dataclass(frozen=True)
class GatewayJobPage:
    job: JobFacts
    resources: dict[str, Any]
    timeline: list[Step]


@route("/api/pilots")
def pilots(
    sources: Sources,
    q: Word = "",
    entry: Word = "",
    state: Literal["", "queued", "running", "done", "failed", "cancelled", "lost"] = "",
    offset: Offset = 0,
    limit: Limit = 50,
) -> Page[PilotFacts]:
    """The newest pilots. `q` is a part of the id, the entry, the VO, the node or the batch system's id."""
    with census_of(sources.instance.factory_premises.ledger) as census:
        found = census.newest(limit + 1, entry=entry, phase=state, word=q, skip=offset)
    return Page.of([*map(facts_of, found)], limit)


@route("/api/pilots/{id}")
def pilot(sources: Sources, id: Word) -> PilotPage:
    """One pilot, with its timeline and its log."""
    with census_of(sources.instance.factory_premises.ledger) as census:
        if (found := census.find(id.lower())) is None:
            raise NotFoundError(f'this host\'s factory has no record of a pilot "{id}"')
    return PilotPage(facts_of(found), [Step(*each) for each in timeline(found)], found.log)


def _schedds(sources: Sources, only: str) -> list[Schedd]:
    premises = sources.instance.frontend_premises
    premises = replace(premises, tools=replace(premises.tools, timeout=_PATIENCE))
    return find_schedds(sources.instance.config.require_frontend(), premises, only or None)


def _ask(schedd: Schedd, constraint: str, most: int, *, ended: bool) -> list[Ad]:
    if not ended:
        return schedd.jobs("-limit", str(most), constraint=constraint, attributes=_JOB_FACTS)
    words = [*schedd.selector, "-limit", str(most), "-scanlimit", "20000"]
    return schedd.tools.ads("condor_history", *words, constraint=constraint, attributes=_JOB_FACTS)


def _job_row(schedd: Schedd, ad: Ad) -> JobRow:
    state = _STATES.get(whole(ad.get("JobStatus")), "idle")
    slot = ad.get("RemoteHost") or (state == "completed" and ad.get("LastRemoteHost")) or ""
    note = {"held": ad.get("HoldReason"), "removed": ad.get("RemoveReason")}.get(state) or slot
    return JobRow(
        job_id(ad),
        schedd.name or "",
        state,
        whole(ad.get("EnteredCurrentStatus")),
        str(ad.get("Owner", "")),
        str(ad.get("JobBatchName") or str(ad.get("Cmd", "")).rpartition("/")[2])[:200],
        whole(ad.get("RequestCpus")),
        pilot_of(slot),
        str(note)[:500],
    )


@route("/api/jobs")
def jobs(
    sources: Sources,
    q: Word = "",
    state: Literal["", "idle", "running", "held", "ended"] = "",
    offset: Offset = 0,
    limit: Limit = 50,
) -> Page[JobRow]:
    """The pool's jobs. `q` is an id, or a part of the owner, the name, the program or the slot."""
    tests = [" || ".join(f"JobStatus == {n}" for n, name in _STATES.items() if name == state) or "true"]
    if found := re.fullmatch(r"(\d{1,9})(?:\.(\d{1,9})?)?", q.strip()):
        tests += [
            f"{name} == {int(n)}"
            for name, n in zip(("ClusterId", "ProcId"), found.groups(), strict=True)
            if n
        ]
    elif q:
        texts = ', " ", '.join(f'({name} ?: "")' for name in ("Owner", "JobBatchName", "Cmd", "RemoteHost"))
        # HTCondor's tools read a backslash in their own way, so any odd character stands for any other.
        pattern = re.sub(rb"[^\w @-]", b".", q.strip().encode()).decode()
        tests.append(f'regexp("{pattern}", strcat({texts}), "i")')
    constraint, failures = " && ".join(f"({test})" for test in tests), []

    def rows_of(schedd: Schedd) -> list[JobRow]:
        try:
            ads = _ask(schedd, constraint, offset + limit + 1, ended=state == "ended")
        except KunturError as error:
            failures.append(error)  # the overview names it
            return []
        return [_job_row(schedd, ad) for ad in ads]

    with ThreadPoolExecutor(16) as threads:
        rows = [row for some in threads.map(rows_of, _schedds(sources, "")) for row in some]
    if failures and not rows:
        raise failures[0]
    return Page.of(rows[offset : offset + limit + 1], limit)


@route("/api/jobs/{id}")
def job(sources: Sources, id: Word, schedd: Word = "") -> JobPage:
    """One job, with the answer of `kuntur why`."""
    from kuntur.app.inquiry import NoSuchJobError  # slow to import

    with sources.asking:
        try:
            home, ad = sources.inquiry.find(id, schedd or None, _JOB_FACTS)
        except NoSuchJobError as error:
            raise NotFoundError(str(error)) from None
        answer = sources.inquiry.why(job_id(ad), home.name)
    row, moments = (
        _job_row(home, ad),
        {whole(ad.get(name)): text for name, text in reversed(_MOMENTS.items())},
    )
    steps = [Step(at, text) for at, text in sorted(moments.items()) if at]
    steps += [Step(row.since, row.state)] if row.state in ("held", "removed", "completed") else []
    layout, marks = sources.instance.layout, {"SchedLog": f" {row.id} ", "ShadowLog": f"({row.id})"}
    is_ours = sources.instance.config.has_builtin_pool and not home.name
    log = [
        line for name, mark in marks.items() if is_ours for line in last_lines(layout.logs / name, 50, mark)
    ]
    return JobPage(row, answer, steps, sorted(log, key=lambda line: line[:17]))


@contextmanager
def _gateway_records(sources: Sources) -> Iterator[Records]:
    if not sources.instance.config.gateway:
        raise NotFoundError("the configuration has no [gateway] section")
    premises = sources.instance.gateway_premises
    # Opened first by another account, the store's side files would be that account's.
    if not premises.database.with_name(f"{premises.database.name}-wal").exists():
        raise KunturError("the gateway is not running")
    with closing(Records(premises)) as records:
        yield records


@route("/api/gateway/jobs")
def gateway_jobs(
    sources: Sources,
    q: Word = "",
    state: Literal["", "unfinished", "running", "finished", "failed", "killed"] = "",
    offset: Offset = 0,
    limit: Limit = 50,
) -> Page[JobFacts]:
    """The gateway's newest jobs. `q` is a part of the id, the client or the account."""
    statuses = {"": STATUSES, "unfinished": UNFINISHED}.get(state) or [state.upper()]
    with _gateway_records(sources) as records:
        found = records.jobs(statuses, most=limit + 1, word=q, skip=offset)
        return Page.of([*map(job_facts, found)], limit)


@route("/api/gateway/jobs/{id}")
def gateway_job(sources: Sources, id: Word) -> GatewayJobPage:
    """One of them, with its timeline."""
    with _gateway_records(sources) as records:
        try:
            found = records.find(id)
        except BadInputError as error:
            raise NotFoundError(str(error)) from None
    asked = asdict(found.placement.resources if found.placement else found.description.resources)
    return GatewayJobPage(job_facts(found), asked, [Step(*each) for each in found.timeline])
