"""The settings that hold jobs to their memory and cores. The warden measures, and the startd holds."""

import shlex
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from kuntur.pilot.knobs import render, verbatim
from kuntur.policy.host import File, Fragment, Host
from kuntur.policy.worker.cgroups import PREFIX

VERDICT = "KunturOverMemory"  # in a slot's ad, why its job is to be held
_OVER = f"isString({VERDICT})"
_HOLD = {
    "PREEMPT": f"{_OVER} || ($(PREEMPT:false))",
    "WANT_HOLD": f"{_OVER} || ($(WANT_HOLD:false))",
    "WANT_HOLD_REASON": f"ifThenElse({_OVER}, {VERDICT}, $(WANT_HOLD_REASON:undefined))",
    "WANT_HOLD_SUBCODE": f"ifThenElse({_OVER}, 102, $(WANT_HOLD_SUBCODE:undefined))",  # as in HTCondor's own policy
    "WANT_SUSPEND": f"!{_OVER} && ($(WANT_SUSPEND:false))",
    "WANT_VACATE": f"!{_OVER} && ($(WANT_VACATE:true))",
    "MAXJOBRETIREMENTTIME": f"ifThenElse({_OVER}, 0, $(MAXJOBRETIREMENTTIME:0))",
    "POLLING_INTERVAL": 1,
}
# Without -f the startd only asks what its starter can do. A warden that is down delays a job by 10 s.
_STARTER = """\
#!/bin/sh
tries=0
while [ "$1" = -f ] && [ $((tries += 1)) -le 100 ] && ! grep -q ':memory:.*/{prefix}'$$ /proc/$$/cgroup; do
    sleep 0.1
done
exec {starter} "$@"
"""


class WardenSettings(BaseModel):
    is_hard: bool
    cgroups: Literal[1, 2] | None
    runtime: Path
    config_file: Path
    locks: Path


def limits_fragment(limits: str, host: Host, cgroups: Literal[1, 2] | None) -> Fragment:
    if limits == "none":
        return Fragment(render({"CGROUP_MEMORY_LIMIT_POLICY": "none"}))
    settings = WardenSettings(
        is_hard=limits == "hard",
        cgroups=cgroups,
        runtime=host.tools.runtime.root,
        config_file=host.tools.config_file,
        locks=host.locks,
    )
    warden = host.service("limits", "kuntur.policy.worker.warden", settings, keeps_root=host.has_root)
    warden += Fragment(render(_HOLD))
    if cgroups == 1:
        return warden + _version_1(host)
    return warden + Fragment(render(_version_2(settings.is_hard))) if cgroups else warden


def _version_1(host: Host) -> Fragment:
    """HTCondor's own use of v1 has no soft limit and no cap on cores, and counts the page cache as the job's."""
    script = host.folder / "condor_starter"
    starter = shlex.quote(str(host.tools.runtime.program("condor_starter")))
    return Fragment(
        render({"BASE_CGROUP": "", "STARTER": verbatim(script)}),
        {script: File(_STARTER.format(prefix=PREFIX, starter=starter), 0o755)},
    )


def _version_2(is_hard: bool) -> dict[str, object]:
    """The starter makes each job's cgroup, and evaluates the expressions in the slot's ad."""
    soft = {"CGROUP_HARD_MEMORY_LIMIT_EXPR": "MY.TotalMemory", "CGROUP_LOW_MEMORY_LIMIT": "MY.Memory"}
    return {
        "BASE_CGROUP": "$(BASE_CGROUP:htcondor)",
        "CGROUP_IGNORE_CACHE_MEMORY": "true",
        "CGROUP_MEMORY_LIMIT_POLICY": "hard" if is_hard else "custom",
        "DISABLE_SWAP_FOR_JOB": "true" if is_hard else "false",
        **({} if is_hard else soft),
    }
