"""HTCondor's command-line tools, aimed at one pool.

Queries go through them because the bindings hold the interpreter's lock while they wait: one schedd that hangs
would stop every thread.
"""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from kuntur.condor.adfiles import parse_ads
from kuntur.condor.ads import Ad
from kuntur.condor.runtime import Runtime
from kuntur.core.commands import output_of
from kuntur.pilot.knobs import aimed_at, without_condor

# Kuntur's own calls do not follow a user's schedd assignment, which may change while their jobs run.
UNASSIGNED = {"KUNTUR_LOCAL_SCHEDD": "1"}


@dataclass(frozen=True)
class Tools:
    runtime: Runtime
    config_file: Path
    timeout: float = 60

    def variables(self) -> dict[str, str]:
        return aimed_at(self.runtime.root, self.config_file)

    def environment(self) -> dict[str, str]:
        return without_condor(os.environ) | self.variables() | UNASSIGNED

    def run(self, name: str, *arguments: str, prefix: Sequence[str] = ()) -> str:
        argv = [str(self.runtime.program(name)), *arguments]
        return output_of(argv, timeout=self.timeout, env=self.environment(), prefix=prefix)

    def ads(
        self, name: str, *arguments: str, constraint: str = "true", attributes: Sequence[str] = ()
    ) -> list[Ad]:
        projection = ["-attributes", ",".join(attributes)] if attributes else []
        return parse_ads(self.run(name, *arguments, "-constraint", constraint, "-json", *projection))
