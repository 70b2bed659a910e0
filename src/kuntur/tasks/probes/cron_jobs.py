"""The probes' queue: a cron job for each, and a plain job for each run that is out of turn."""

from kuntur.condor.tools import Tools
from kuntur.core.commands import output_of
from kuntur.pilot.knobs import render, verbatim
from kuntur.tasks.probes.plan import Plan, Probe
from kuntur.tasks.probes.schedule import submit_commands

_COMMON = {
    "universe": "local",
    "transfer_executable": "false",
    "getenv": "PATH, TZ, LANG, LC_*",
    "periodic_remove": "JobStatus == 5",  # it is then submitted afresh
}


class CronJobs:
    def __init__(self, plan: Plan, tools: Tools) -> None:
        self._plan, self._tools = plan, tools

    def reconcile(self, overdue: set[str]) -> list[str]:
        """Returns those of the overdue probes that were given a run."""
        attributes = ["ClusterId", "ProcId", "KunturProbe", "CronMinute"]
        jobs = self._tools.ads("condor_q", "-allusers", attributes=attributes)
        present = {(job.get("KunturProbe"), "CronMinute" in job) for job in jobs}
        probes = self._plan.probes
        extra = [name for name in probes if name in overdue and (name, False) not in present]
        # Apart, for a submit file cannot take back a command.
        self._submit([self._job(probes[name]) for name in extra])
        self._submit([self._cron_job(probe) for name, probe in probes.items() if (name, True) not in present])
        return extra

    def _job(self, probe: Probe) -> dict[str, object]:
        return {
            "arguments": probe.name,
            "MY.KunturProbe": f'"{probe.name}"',
            "MY.JobBatchName": f'"{probe.name}"',
        }

    def _cron_job(self, probe: Probe) -> dict[str, object]:
        always = {"on_exit_remove": "false", "cron_window": 10**8}
        return self._job(probe) | always | submit_commands(probe.schedule)

    def _submit(self, jobs: list[dict[str, object]]) -> None:
        if jobs:
            places = {"executable": verbatim(self._plan.job), "initialdir": verbatim(self._plan.folder)}
            text = render(_COMMON | places) + "".join(f"{render(job)}queue\n" for job in jobs)
            program, tools = self._tools.runtime.program("condor_submit"), self._tools
            output_of([program, "-"], timeout=tools.timeout, env=tools.environment(), stdin=text)
