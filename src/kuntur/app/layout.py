"""Where an instance keeps things. Its folders are closed to other accounts, but for those that jobs and users need."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from platformdirs import user_state_path


def instances_folder() -> Path:
    return user_state_path("kuntur")


def default_folder(config_file: Path | None) -> Path:
    """Each configuration file has an instance of its own."""
    if config_file is None:
        return instances_folder() / "default"
    file = config_file.resolve()
    return instances_folder() / f"{file.parent.name}-{hashlib.sha256(bytes(file)).hexdigest()[:8]}"


@dataclass(frozen=True)
class Layout:
    root: Path

    @property
    def record(self) -> Path:
        return self.root / "instance.json"

    @property
    def lock(self) -> Path:
        return self.root / "instance.lock"

    @property
    def condor(self) -> Path:
        return self.role("condor").resolve()

    @property
    def condor_config(self) -> Path:
        return self.condor / "condor_config"

    @property
    def pool_config(self) -> Path:
        """For tools that talk to an existing pool."""
        return self.condor / "pool_config"

    @property
    def logs(self) -> Path:
        return self.condor / "log"

    @property
    def queue_log(self) -> Path:
        return self.condor / "spool/job_queue.log"

    @property
    def secrets(self) -> Path:
        return self.root / "secrets"

    @property
    def signing_key(self) -> Path:
        return self.secrets / "keys/POOL"

    @property
    def web_token(self) -> Path:
        return self.secrets / "web.token"

    @property
    def revoked(self) -> Path:
        return self.secrets / "revoked.json"

    @property
    def runs(self) -> Path:
        return self.condor / "runs"

    def role(self, name: str) -> Path:
        return self.root / name

    @property
    def gateway(self) -> Path:
        return self.role("gateway").resolve()

    @property
    def gateway_logs(self) -> Path:
        """Of its HTCondor."""
        return self.gateway / "condor/log"

    @property
    def worker(self) -> Path:
        return self.role("worker").resolve()

    @property
    def worker_logs(self) -> Path:
        return self.worker / "log"

    @property
    def outside(self) -> Path:
        """The start of the name of an open folder that cannot be in the instance's."""
        return Path("/var/lib/kuntur", hashlib.sha256(bytes(self.root)).hexdigest()[:8])

    def log_of(self, service: str) -> Path:
        return self._file_of(service, "log", "log")

    def ready_file(self, service: str) -> Path:
        return self._file_of(service, "lock", "ready")

    def _file_of(self, service: str, folder: str, suffix: str) -> Path:
        if service == "gateway":
            return self.gateway / f"state/gateway.{suffix}"
        family = self.worker if service.startswith("worker-") else self.condor
        return family / folder / f"{service.removeprefix('worker-')}.{suffix}"

    def recorded(self, key: str) -> Any:
        """A fact from the last start, if there was one and its record can be read."""
        try:
            return json.loads(self.record.read_bytes())[key]
        except (OSError, ValueError, LookupError, TypeError):
            return None
