"""The pool's schedds."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from kuntur.condor.ads import Ad, whole
from kuntur.condor.expr_literals import literal
from kuntur.condor.tools import Tools
from kuntur.core.errors import BadInputError
from kuntur.core.spelling import unknown
from kuntur.frontend.config import FrontendConfig
from kuntur.frontend.premises import FrontendPremises

_STATES = {1: "idle", 2: "running", 5: "held", 6: "running", 7: "running"}


@dataclass(frozen=True)
class Schedd:
    tools: Tools
    name: str | None  # None is the instance's own

    def __str__(self) -> str:
        return f"schedd {self.name}" if self.name else "the schedd"

    @property
    def selector(self) -> list[str]:
        return ["-name", self.name] if self.name else []

    def jobs(self, *arguments: str, constraint: str, attributes: Sequence[str] = ()) -> list[Ad]:
        if attributes and "-group-by" not in arguments:
            attributes = ["ClusterId", "ProcId", *attributes]  # condor_q drops ads whose ids look the same
        words = [*self.selector, "-allusers", *arguments]
        return self.tools.ads("condor_q", *words, constraint=constraint, attributes=attributes)

    def groups(self, constraint: str, attributes: Sequence[str]) -> list[Ad]:
        """One ad, with a JobCount, for each set of jobs that are alike in these attributes."""
        # The schedd tests each group against the constraint too, and a group lacks most attributes.
        return self.jobs(
            "-group-by", constraint=f"MyType is undefined || ({constraint})", attributes=attributes
        )

    def totals(self, constraint: str = "true") -> Counter[str]:
        """Not condor_q's own totals, which leave out the scheduler universe."""
        counts = Counter(idle=0, running=0, held=0)
        for group in self.groups(constraint, ["JobStatus"]):
            if state := _STATES.get(whole(group.get("JobStatus"))):
                counts[state] += whole(group.get("JobCount"))
        return counts

    def room(self) -> int | None:
        """How many more jobs it will run at once, if the collector knows."""
        which = f"Name == {literal(self.name)}" if self.name else "true"
        facts = ["MaxJobsRunning", "TotalRunningJobs"]
        ads = self.tools.ads("condor_status", "-schedd", constraint=which, attributes=facts)
        if not ads or "MaxJobsRunning" not in ads[0]:
            return None
        return max(whole(ads[0]["MaxJobsRunning"]) - whole(ads[0].get("TotalRunningJobs")), 0)


def find_schedds(config: FrontendConfig, premises: FrontendPremises, only: str | None = None) -> list[Schedd]:
    if config.pool is None and not premises.has_several_schedds:
        return [Schedd(premises.tools, None)]
    names = (config.pool and config.pool.schedds) or sorted(
        str(ad["Name"]) for ad in premises.tools.ads("condor_status", "-schedd", attributes=["Name"])
    )
    if only and only not in names:
        raise BadInputError(unknown("schedd", only, names))
    return [Schedd(premises.tools, name) for name in ([only] if only else names)]
