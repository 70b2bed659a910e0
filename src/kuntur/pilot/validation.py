"""Finding out that a node is unfit before a job does."""

from __future__ import annotations

import platform
import shutil
from pathlib import Path

from kuntur.pilot.bootstrap import INVALID_NODE, PilotError
from kuntur.pilot.manifest import Manifest
from kuntur.pilot.startd import Startd

_LEAST_DISK = 250  # MB, of which HTCondor takes about 60


def check_disk(folder: Path) -> None:
    free = shutil.disk_usage(folder).free // 1024**2
    if free < _LEAST_DISK:
        raise PilotError(INVALID_NODE, f"{folder.parent} has only {free} MB free; set the entry's work_dir")


def count_gpus(startd: Startd, manifest: Manifest) -> int:
    """It is also the first test of whether HTCondor runs here."""
    extra = manifest["settings"].get("GPU_DISCOVERY_EXTRA", "").split()
    probe = startd.tool("libexec/condor_gpu_discovery", *extra)
    if probe.status != 0:
        cause = f"HTCondor does not run on this {platform.machine()} node, or from its work_dir"
        raise PilotError(INVALID_NODE, f"{cause}: {probe.complaint}")
    listed = probe.stdout.partition("DetectedGPUs=")[2].partition("\n")[0]
    found = listed.count(",") + 1 if listed.startswith('"') else 0
    if found < manifest["gpus"] and "gpus" not in manifest["detect"]:
        raise PilotError(
            INVALID_NODE, f"it has {found} of the {manifest['gpus']} GPUs that the entry promises"
        )
    return found


def check_configuration(startd: Startd) -> None:
    probe = startd.tool("bin/condor_config_val", "START")
    if probe.status != 0:
        raise PilotError(INVALID_NODE, f"HTCondor cannot read its configuration: {probe.complaint}")
