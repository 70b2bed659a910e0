"""What a schedd's jobs wait for, and how long its ended jobs ran."""

import hashlib
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from kuntur.condor.ads import Ad, Expr, Value, job_id, whole
from kuntur.condor.expr import evaluate
from kuntur.condor.tools import Tools
from kuntur.policy.drain.model import Demand
from kuntur.policy.drain.runtimes import Kind
from kuntur.policy.drain.suitability import Frozen

_UNIVERSES = (5, 10, 13)  # vanilla, Java, VM
_WAITING = (
    f"JobStatus == 1 && member(JobUniverse, {{{', '.join(map(str, _UNIVERSES))}}})"
    " && (DeferralTime - (DeferralPrepTime ?: 0) - (ScheddInterval ?: 300) > time()) =!= true"
)
_KIND = ("User", "MaxRuntime", "RequestCpus")
_WIDE = (*_KIND, "RequestMemory", "Requirements", "AccountingGroup")
_ENDED = (*_KIND, "ClusterId", "ProcId", "JobUniverse", "LastJobStatus", "JobCurrentStartDate")
_BOOKKEEPING = {"jobcount", "id", "jobids", "servertime"}
_MOST_ENDED = 2000


@dataclass(frozen=True)
class Queue:
    tools: Tools
    name: str

    def _groups(self, constraint: str, attributes: Collection[str]) -> list[Ad]:
        # The schedd tests each group against the constraint too, and a group lacks most attributes.
        constraint = f"MyType is undefined || ({_WAITING} && {constraint})"
        words = ("-name", self.name, "-allusers", "-group-by")
        return self.tools.ads("condor_q", *words, constraint=constraint, attributes=sorted(attributes))

    def kinds(self) -> set[Kind]:
        return {_kind(group) for group in self._groups("true", _KIND)}

    def demands(self, names: Collection[str]) -> list[tuple[Demand, Frozen]]:
        """`names` are the attributes that nodes look at."""
        found = []
        for group in self._groups("RequestCpus > 1", {*map(str.lower, _WIDE), *names}):
            job = {name.lower(): value for name, value in group.items() if name.lower() not in _BOOKKEEPING}
            ad = tuple(sorted(job.items()))
            key = hashlib.sha256(repr((self.name, ad)).encode()).hexdigest()[:16]
            kind, memory = _kind(job), max(whole(_value(job, "requestmemory")), 1)
            if kind.cpus > 1:
                found.append((Demand(key, kind.user, kind.cpus, memory, whole(group.get("JobCount"))), ad))
        return found

    def ended(self, since: str) -> tuple[str, list[tuple[Kind, int]]]:
        """The id of the job that ended last, and the runs since the one named, oldest first."""
        words = ["-name", self.name, "-match", str(_MOST_ENDED), *(["-since", since] if since else [])]
        jobs = self.tools.ads("condor_history", *words, attributes=[*_ENDED, "EnteredCurrentStatus"])
        return job_id(jobs[0]) if jobs else since, list(_runs(jobs[::-1]))


def _runs(jobs: list[Ad]) -> Iterator[tuple[Kind, int]]:
    for job in jobs:
        started, ended = whole(job.get("JobCurrentStartDate")), whole(job.get("EnteredCurrentStatus"))
        if (
            0 < started <= ended
            and job.get("LastJobStatus") in (2, 6)
            and job.get("JobUniverse") in _UNIVERSES
        ):
            yield _kind(job), ended - started


def _kind(ad: Ad) -> Kind:
    job = {name.lower(): value for name, value in ad.items()}
    limit, cpus = (whole(_value(job, name)) for name in ("maxruntime", "requestcpus"))
    return Kind(str(job.get("user")), max(limit, 0), max(cpus, 1))


def _value(job: Ad, name: str) -> Value:
    try:
        return evaluate(name, job) if isinstance(job.get(name), Expr) else job.get(name)
    except ValueError:
        return None
