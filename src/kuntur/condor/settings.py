"""Asking an HTCondor what its configuration says."""

import re

from kuntur.condor.tools import Tools
from kuntur.core.commands import CommandError


def setting(tools: Tools, name: str) -> str:
    """As the master reads it; empty if it is not set."""
    try:
        return tools.run("condor_config_val", "-subsystem", "MASTER", name).strip()
    except CommandError as error:
        if "Not defined" in str(error):
            return ""
        raise


def listed(tools: Tools, name: str) -> list[str]:
    return re.findall(r"[^\s,]+", setting(tools, name))
