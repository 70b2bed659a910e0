"""What the section adds to a host's HTCondor."""

from kuntur.condor.expr_literals import literal
from kuntur.pilot.knobs import render, verbatim
from kuntur.policy.host import Fragment, Host
from kuntur.policy.worker.config import WorkerConfig


def check(config: WorkerConfig) -> list[str]:
    """Raises BadInputError for what cannot work on this host. Returns warnings."""
    return []


def fragment(config: WorkerConfig, host: Host) -> Fragment:
    if "STARTD" not in host.daemons:
        return Fragment()
    return Fragment(render(_size(config) | _attributes(config)))


def _size(config: WorkerConfig) -> dict[str, object]:
    sizes = {"NUM_CPUS": config.cpus, "MEMORY": config.memory, "DISK": config.disk and config.disk * 1024}
    knobs: dict[str, object] = {name: value for name, value in sizes.items() if value}
    if config.gpus is not None:
        knobs |= {"STARTD_DETECT_GPUS": "", "MACHINE_RESOURCE_GPUs": config.gpus}
    return knobs


def _attributes(config: WorkerConfig) -> dict[str, object]:
    attrs = {name: verbatim(literal(value)) for name, value in config.attrs.items()}
    # With the slot's prefix, an attribute cannot be taken for a setting of the same name.
    return {
        "STARTD_ATTRS": " ".join(["$(STARTD_ATTRS)", *attrs]),
        **{f"SLOT_TYPE_1_{name}": value for name, value in attrs.items()},
    }
