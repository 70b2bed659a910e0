"""Where an instance keeps things. Every folder in it but the gateway's is closed to other accounts."""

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
        return self.root / "condor"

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
    def outside(self) -> Path:
        """The start of the name of a gateway's folder that cannot be in the instance's."""
        return Path("/var/lib/kuntur", hashlib.sha256(bytes(self.root)).hexdigest()[:8])

    def log_of(self, role: str) -> Path:
        return (self.gateway / "state" if role == "gateway" else self.logs) / f"{role}.log"

    def ready_file(self, role: str) -> Path:
        return (self.gateway / "state" if role == "gateway" else self.condor / "lock") / f"{role}.ready"

    def recorded(self, key: str) -> Any:
        """A fact from the last start, if there was one and its record can be read."""
        try:
            return json.loads(self.record.read_bytes())[key]
        except (OSError, ValueError, LookupError, TypeError):
            return None
