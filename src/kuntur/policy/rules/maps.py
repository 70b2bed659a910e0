"""What changes while the pool runs reaches the daemons as HTCondor's user maps.

A map is only data. So the service that writes them needs no root, as it would to write configuration.
"""

import os
import time
from collections.abc import Mapping
from pathlib import Path

from kuntur.core.files import write_atomically
from kuntur.pilot.knobs import render, verbatim
from kuntur.policy.rules.terms import extended

GROUPS = "KunturGroups"  # each account's groups by the file alone, the default first
MEMBERS = "KunturMembers"  # the same, for those whom admins or Unix groups make differ from that
NUMBERS = "KunturNumbers"  # shares and limits
NO_GROUP = "-"
ANYONE = "/./"


def map_knobs(daemon: str, name: str, file: Path) -> str:
    return extended(f"{daemon}_CLASSAD_USER_MAP_NAMES", name) + render(
        {f"CLASSAD_USER_MAPFILE_{name}": verbatim(file)}
    )


def looked_up(key: str, otherwise: float) -> str:
    return f'real(userMap("{NUMBERS}", "{key}", "") ?: {otherwise})'


def map_text(values: Mapping[str, object]) -> str:
    return "".join(f"* {key} {value}\n" for key, value in values.items())


def update_map(file: Path, text: str) -> bool:
    """Whether it changed. A daemon reads a map again only if its time differs, in whole seconds."""
    before, stamp = (file.read_text(), file.stat().st_mtime) if file.exists() else ("", 0)
    if text == before and stamp:
        return False
    write_atomically(file, text, 0o644)
    os.utime(file, (time.time(), max(time.time(), stamp + 1)))
    return text != before
