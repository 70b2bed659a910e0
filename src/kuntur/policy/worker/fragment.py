"""What the section adds to a host's HTCondor."""

import os

from kuntur.auth.idtokens import read_token
from kuntur.condor.expr_literals import literal, record
from kuntur.condor.old_syntax import to_old
from kuntur.core.errors import BadInputError
from kuntur.pilot.knobs import render, verbatim
from kuntur.policy.host import Fragment, Host
from kuntur.policy.worker import cloud
from kuntur.policy.worker.cgroups import usable_version
from kuntur.policy.worker.config import WorkerConfig
from kuntur.policy.worker.limits import limits_fragment

# For each schedd: every job's ad, and so its history, then has MachineAttrApelSpecs0.
BENCHMARK_IN_HISTORY = {"SYSTEM_JOB_MACHINE_ATTRS": "$(SYSTEM_JOB_MACHINE_ATTRS) ApelSpecs"}
_APEL_NAMES = {"hepscore23": "HEPscore23", "hepspec": "HEPSPEC", "si2k": "SI2K"}


def check(config: WorkerConfig) -> list[str]:
    """Raises BadInputError for what cannot work on this host. Returns warnings."""
    if config.token_file:
        try:
            read_token(config.token_file)
        except BadInputError as error:
            raise BadInputError(f"worker.token_file: {error}") from None
    is_root = os.getuid() == 0
    if config.uid_domain and not is_root:
        raise BadInputError("worker.uid_domain: only root can run jobs as their owners")
    if config.limits != "none" and not (is_root and usable_version()):
        cause = "this host has no memory cgroup to write to" if is_root else "only root can use cgroups"
        return [f"worker.limits: {cause}. Memory is measured instead, and the use of cores is not limited"]
    return []


def fragment(config: WorkerConfig, host: Host) -> Fragment:
    knobs: dict[str, object] = {}
    if "SCHEDD" in host.daemons:
        knobs |= BENCHMARK_IN_HISTORY
    if config.cloud_identities and "SCHEDD" in host.daemons:
        knobs |= cloud.schedd_rule(config.cloud_identities)
    if config.cloud_identities and {"COLLECTOR", "SCHEDD"} & host.daemons:
        knobs["DENY_READ"] = " ".join(["$(DENY_READ)", *config.cloud_identities])
    if "STARTD" not in host.daemons:
        return Fragment(render(knobs))
    limits = limits_fragment(config.limits, host, usable_version() if host.has_root else None)
    return Fragment(render(knobs | _size(config) | _attributes(config))) + limits


def _size(config: WorkerConfig) -> dict[str, object]:
    sizes = {"NUM_CPUS": config.cpus, "MEMORY": config.memory, "DISK": config.disk and config.disk * 1024}
    knobs: dict[str, object] = {name: value for name, value in sizes.items() if value}
    if config.gpus is not None:
        knobs |= {"STARTD_DETECT_GPUS": "", "MACHINE_RESOURCE_GPUs": config.gpus}
    return knobs


def _attributes(config: WorkerConfig) -> dict[str, object]:
    own: dict[str, object] = {"KunturWorker": "true"}
    if scores := config.benchmark.model_dump(exclude_none=True):
        own["ApelSpecs"] = record({_APEL_NAMES[name]: score for name, score in scores.items()})
    if config.cloud:
        own["XBatch"] = "true"
    return {
        **own,
        **({"START": f"($(START)) && {cloud.opts_in('TARGET')}"} if config.cloud else {}),
        "STARTD_ATTRS": " ".join(["$(STARTD_ATTRS)", *own, *config.attrs]),
        # With a slot type in front, an attribute cannot be taken for a setting of the same name.
        **{
            f"SLOT_TYPE_{kind}_{name}": verbatim(to_old(literal(value)))
            for name, value in config.attrs.items()
            for kind in (0, 1)
        },
    }
