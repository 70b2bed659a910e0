"""Bringing an existing pool's daemons up to date with files that have changed."""

import re

from kuntur.app.existing_pool_changes import PREFIX, Plan, settings
from kuntur.policy.host import Host

# HTCondor reads these only when a daemon starts.
_AT_START = re.compile(
    r"(\w+\.)?(BIND_ALL_INTERFACES|NETWORK_(HOSTNAME|INTERFACE)|(MAX_)?NUM_CPUS|MEMORY|RESERVED_MEMORY"
    r"|NUM_SLOTS.*|SLOT_TYPE_\d+(_PARTITIONABLE)?|MACHINE_RESOURCE_.*|BASE_CGROUP|EXECUTE|STARTD_NAME|SCHEDD_NAME"
    r"|USE_SHARED_PORT|SHARED_PORT_PORT|SEC_CREDENTIAL_DIRECTORY_KRB)",
    re.IGNORECASE,
)


def needing_restart(plan: Plan) -> list[str]:
    """The changed settings that a reconfig would miss."""
    texts = (change.texts for change in plan.changes if change.path.name.startswith(PREFIX))
    changed = {name for old, new in texts for name, _ in {*settings(old)} ^ {*settings(new)}}
    return sorted(filter(_AT_START.fullmatch, changed))


def reload_commands(plan: Plan) -> list[list[str]]:
    """Once the files are written. A service reads its settings only when it starts."""
    stale = [f"KUNTUR_{name.upper()}" for name in plan.services if _is_stale(plan.host, name)]
    restarts = [[verb, "-daemon", name] for name in stale for verb in ("condor_off", "condor_on")]
    return [["condor_reconfig"], *restarts]


def _is_stale(host: Host, service: str) -> bool:
    ready = host.locks / f"{service}.ready"
    written = max((host.folder / f"{service}.{end}").stat().st_mtime for end in ("json", "service"))
    return ready.exists() and ready.stat().st_mtime < written
