"""The pool's schedds."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from kuntur.condor.ads import Ad, whole
from kuntur.condor.expr_literals import literal
from kuntur.condor.tools import Tools
from kuntur.core.errors import BadInputError, KunturError
from kuntur.core.spelling import unknown
from kuntur.frontend.config import FrontendConfig
from kuntur.frontend.premises import FrontendPremises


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

    def totals(self, constraint: str = "true") -> Counter[str]:
        summary = self.tools.run(
            "condor_q", *self.selector, "-allusers", "-totals", "-constraint", constraint
        )
        line = re.search(r"^Total for query:.*", summary, re.MULTILINE)
        if line is None:
            raise KunturError(f"condor_q gave no totals: {summary.strip()}")
        return Counter(
            {state: int(count) for count, state in re.findall(r"(\d+) (idle|running|held)", line[0])}
        )

    def room(self) -> int | None:
        """How many more jobs it will run at once, if the collector knows."""
        which = f"Name == {literal(self.name)}" if self.name else "true"
        facts = ["MaxJobsRunning", "TotalRunningJobs"]
        ads = self.tools.ads("condor_status", "-schedd", constraint=which, attributes=facts)
        if not ads or "MaxJobsRunning" not in ads[0]:
            return None
        return max(whole(ads[0]["MaxJobsRunning"]) - whole(ads[0].get("TotalRunningJobs")), 0)


def find_schedds(config: FrontendConfig, premises: FrontendPremises, only: str | None = None) -> list[Schedd]:
    if config.pool is None:
        return [Schedd(premises.tools, None)]
    names = config.pool.schedds or sorted(
        str(ad["Name"]) for ad in premises.tools.ads("condor_status", "-schedd", attributes=["Name"])
    )
    if only and only not in names:
        raise BadInputError(unknown("schedd", only, names))
    return [Schedd(premises.tools, name) for name in ([only] if only else names)]
