"""What a probe's HTCondor job runs: probes_job PLAN NAME"""

import sys
from pathlib import Path

from kuntur.app.layout import Layout
from kuntur.core.service import log_to, service_process
from kuntur.tasks.probes.plan import Plan, Probe
from kuntur.tasks.probes.result import Result
from kuntur.tasks.probes.runner import run


def _main(plan_file: str, name: str) -> None:
    plan = Plan.model_validate_json(Path(plan_file).read_bytes())
    layout = Layout(plan.folder.parent)
    log_to(layout.log_of("probes"))

    def built_in(probe: Probe) -> Result:
        from kuntur.app import probes_builtin  # slow to import

        return probes_builtin.built_in(probes_builtin.instance_in(layout).config, layout, probe)

    if not plan.is_starting:
        run(plan, plan.probes[name], built_in, only_if_due=True)


if __name__ == "__main__":
    service_process(lambda: _main(*sys.argv[1:3]))
