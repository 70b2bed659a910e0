"""Whether CVMFS answers. Only other processes touch it, for a hung mount holds whoever does."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Mapping
from pathlib import Path

from kuntur.pilot.bootstrap import INVALID_NODE, PilotError
from kuntur.pilot.task import Task

_PROBE = """
import os, sys
try:
    os.listdir(sys.argv[1]) or sys.exit("it is empty")
except OSError as error:
    sys.exit(error.strerror)
try:
    print(int(os.getxattr(sys.argv[1], "user.revision")))
except (OSError, ValueError):
    pass  # as over NFS
"""


def attribute(repository: str) -> str:
    return "HAS_CVMFS_" + re.sub(r"\W", "_", repository)


def check(repositories: Mapping[str, bool], timeout: int, folder: Path) -> dict[str, bool | int]:
    """Returns the slot's attributes. Raises PilotError if a required one does not answer."""
    base = os.environ.get("CVMFS_BASE") or "/cvmfs"
    probes = {
        name: Task([sys.executable, "-I", "-S", "-c", _PROBE, f"{base}/{name}"], timeout, folder)
        for name in sorted(repositories, key=lambda name: not repositories[name])
    }
    found: dict[str, bool | int] = {}
    for name, probe in probes.items():
        result = probe.result()
        if result.status and repositories[name]:
            cause = f"it did not answer within {timeout} s" if result.timed_out else result.complaint
            raise PilotError(INVALID_NODE, f"{base}/{name}: {cause}")
        found[attribute(name)] = result.status == 0
        if result.stdout:
            found[attribute(name).removeprefix("HAS_") + "_REVISION"] = int(result.stdout)
    return found
