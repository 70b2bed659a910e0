"""Bringing an existing pool's daemons up to date with files that have changed."""

import re

from kuntur.app.existing_pool_changes import PREFIX, Plan, settings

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


def stale_services(plan: Plan) -> list[str]:
    """Those that run with settings that have since changed, by their names in DAEMON_LIST."""
    changed = {change.path for change in plan.changes if change.action == "change"}
    return [
        f"KUNTUR_{name.upper()}"
        for name in plan.services
        if changed & {plan.host.folder / f"{name}.{end}" for end in ("json", "service")}
    ]


def reload_commands(plan: Plan, *, all_services: bool = False) -> list[list[str]]:
    stale = [f"KUNTUR_{name.upper()}" for name in plan.services] if all_services else stale_services(plan)
    restarts = [[verb, "-daemon", name] for name in stale for verb in ("condor_off", "condor_on")]
    return [["condor_reconfig"], *restarts]
