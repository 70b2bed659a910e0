"""The probes of a host, with every default filled in."""

from pathlib import Path

from pydantic import BaseModel, ConfigDict

from kuntur.condor.runtime import Runtime
from kuntur.tasks.probes.config import AlertsConfig, ProbeConfig
from kuntur.tasks.probes.launch import Launcher


class Probe(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    name: str
    config: ProbeConfig
    kind: str | None  # of built-in probe
    schedule: str
    timeout: int
    launcher: Launcher | None = None  # for a command


class Plan(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    folder: Path
    probes: dict[str, Probe]
    alerts: AlertsConfig | None = None
    alerts_launcher: Launcher | None = None
    runtime: Runtime | None = None  # of the schedd, in a running instance
    ready_file: Path | None = None

    @property
    def is_starting(self) -> bool:
        """Until the instance is ready, a probe would find fault with it."""
        return bool(self.ready_file and not self.ready_file.exists())

    @property
    def schedd(self) -> Path:
        return self.folder / "schedd"

    @property
    def job(self) -> Path:
        """Runs the probe that it is given, if that is due."""
        return self.folder / "job"
