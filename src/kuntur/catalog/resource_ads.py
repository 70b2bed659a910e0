"""A site as an ad with an OSG_ResourceCatalog, the form that HTCondor-CEs publish."""

import re
from collections.abc import Mapping

from kuntur.catalog.model import Resource, Site

_SILENT_ROUNDS, _SLACK = 3, 30


class _Source(str):
    """An expression."""


def _source(value: object) -> str:
    if isinstance(value, _Source):
        return value
    if isinstance(value, str):
        # An ad travels in the old syntax, which has no sure way to write a backslash or a control character.
        return '"{}"'.format(re.sub(r"[\\\x00-\x1f\x7f]", "\ufffd", value).replace('"', '\\"'))
    if isinstance(value, Mapping):
        return f"[ {'; '.join(f'{name} = {_source(each)}' for name, each in value.items())} ]"
    if isinstance(value, list | tuple):
        return f"{{ {', '.join(map(_source, value))} }}"
    return str(value).lower()


def _entry(resource: Resource) -> dict[str, object]:
    clauses = {
        "TARGET.RequestCPUs <= CPUs": resource.cpus,
        "TARGET.RequestMemory <= Memory": resource.memory,
        "(TARGET.RequestGPUs ?: 0) <= GPUs": True,
        "member(TARGET.VO, AllowedVOs)": resource.vos,
    }
    optional = {
        "MaxWallTime": resource.walltime and max(resource.walltime // 60, 1),
        "AllowedVOs": resource.vos,
        "WholeNode": resource.whole_node,
        "OS": resource.os,
        "KunturClosed": resource.closed,
        "KunturTotalCPUs": resource.total_cpus,
        "KunturMemoryPerCPU": resource.memory_per_cpu,
    }
    return {
        "Name": resource.name,
        **({"CPUs": resource.cpus, "Memory": resource.memory} if resource.cpus else {}),
        "GPUs": resource.gpus,
        **{name: value for name, value in optional.items() if value},
        "Requirements": _Source(" && ".join(clause for clause, applies in clauses.items() if applies)),
        "Transform": {
            "set_MaxMemory": _Source("RequestMemory"),
            "set_xcount": _Source("RequestCPUs"),
            "set_remote_queue": resource.queue,
        },
    }


def resource_ad(site: Site, name: str) -> str:
    """For condor_advertise. `name` is the one that the catalog knows the site by."""
    shares = [share for share in site.shares if share.listed]
    doors = [f"{door} {site.doors[door]}" for door in ("condor", "arc") if door in site.doors]
    ad = {
        "MyType": "Scheduler",
        "Name": name,
        "Machine": site.host,
        "MyAddress": "<0.0.0.0:0>",  # part of the ad's key, so a new address would leave the old ad behind
        "OSG_Resource": site.resource,
        "OSG_ResourceGroup": site.name,
        "OSG_BatchSystems": ",".join(dict.fromkeys(share.batch_system for share in shares)),
        "OSG_ResourceCatalog": [_entry(resource) for share in shares for resource in share.resources],
        "grid_resource": _Source(
            f"strcat({_source(doors[0])})"
        ),  # HTCondor-CE's reader fails on a plain text
        "Absent": _Source(f"time() > LastHeardFrom + {_SILENT_ROUNDS * site.refresh + _SLACK}"),
        "KunturDoors": doors,
        "KunturDraining": bool(site.downtime),
        "KunturVersion": site.version,
    }
    return "".join(f"{key} = {_source(value)}\n" for key, value in ad.items())
