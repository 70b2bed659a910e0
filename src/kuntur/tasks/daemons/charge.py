"""What a supervisor is given, and what it reports."""

import re
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict

from kuntur.condor.runtime import Runtime
from kuntur.tasks.daemons.config import DaemonConfig
from kuntur.tasks.probes.config import AlertsConfig
from kuntur.tasks.probes.launch import Launcher
from kuntur.tasks.probes.result import Measure

State = Literal["starting", "healthy", "unhealthy", "stopping", "stopped", "failed"]
FAST_STOP = 5


def master_name(name: str) -> str:
    """With a prefix, since the master finds a daemon's program in the setting of that name."""
    return "SITE_" + re.sub(r"\W", "_", name).upper()


class Charge(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    name: str
    host: str
    config: DaemonConfig
    launcher: Launcher
    report_file: Path
    off_file: Path  # there while an admin wants it off
    runtime: Runtime
    master_config: Path
    collectors: dict[str, Path]  # HTCondor's configuration for each
    alerts: AlertsConfig | None
    alerts_folder: Path


class Report(BaseModel):
    model_config = ConfigDict(defer_build=True)

    state: State = "starting"
    summary: str = ""
    since: float = 0
    pid: int | None = None
    starts: int = 0
    failures: int = 0
    last_failure: str = ""
    performance: tuple[Measure, ...] = ()

    @classmethod
    def read(cls, file: Path) -> "Report":
        return cls.model_validate_json(file.read_bytes()) if file.exists() else cls()
