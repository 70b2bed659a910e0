"""Finding out that a node is unfit before a job does."""

from __future__ import annotations

import platform
import shutil
from pathlib import Path

from kuntur.pilot.bootstrap import INVALID_NODE, PilotError
from kuntur.pilot.manifest import Manifest
from kuntur.pilot.script import run_script
from kuntur.pilot.startd import Startd

_LEAST_DISK = 250  # MB, of which HTCondor takes about 60


def check_disk(folder: Path) -> None:
    free = shutil.disk_usage(folder).free // 1024**2
    if free < _LEAST_DISK:
        raise PilotError(INVALID_NODE, f"{folder.parent} has only {free} MB free; set the entry's work_dir")


def check_script(script: Path, timeout: int) -> str:
    """Returns its output."""
    script.chmod(0o700)
    result = run_script([str(script)], timeout=timeout, cwd=str(script.parent))
    if result.timed_out:
        raise PilotError(INVALID_NODE, f"{script.name} did not end within {timeout} s")
    if result.status != 0:
        raise PilotError(INVALID_NODE, f"{script.name}: {result.complaint}")
    return result.stdout


def check_condor(startd: Startd, manifest: Manifest) -> None:
    extra = manifest["settings"].get("GPU_DISCOVERY_EXTRA", "").split()
    probe = startd.tool("libexec/condor_gpu_discovery", *extra)
    if probe.status != 0:
        cause = f"HTCondor does not run on this {platform.machine()} node, or from its work_dir"
        raise PilotError(INVALID_NODE, f"{cause}: {probe.complaint}")
    listed = probe.stdout.partition("DetectedGPUs=")[2].partition("\n")[0]
    found = listed.count(",") + 1 if listed.startswith('"') else 0
    if found < manifest["gpus"]:
        raise PilotError(
            INVALID_NODE, f"it has {found} of the {manifest['gpus']} GPUs that the entry promises"
        )
