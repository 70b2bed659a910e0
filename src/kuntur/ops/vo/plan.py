"""What the admin asks for, and all that has to change for it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kuntur.auth.identity import Identity

Key = tuple[str, ...]


@dataclass(frozen=True)
class Wish:
    name: str
    issuer: str | None = None
    issuer_ca: Path | None = None
    jwks_file: Path | None = None
    voms: tuple[Path, ...] = ()
    ca_dir: Path | None = None
    account: str | None = None
    pool: int | None = None
    queue: str | None = None
    share: float | None = None
    project: str | None = None
    max_jobs: int | None = None
    entries: tuple[str, ...] = ()
    max_pilots: int | None = None


@dataclass(frozen=True)
class First:
    """A rule to put into a list, before the one at `place`."""

    place: int
    rule: dict[str, str]


@dataclass(frozen=True)
class SlurmShare:
    queue: str
    commands: list[tuple[list[str], list[str]]]  # for sacctmgr, each with what undoes it


@dataclass
class Plan:
    edits: dict[Key, Any] = field(default_factory=dict)  # to kuntur.toml
    files: dict[Path, str] = field(default_factory=dict)
    accounts: list[str] = field(default_factory=list)  # that the VO's jobs run as
    new_accounts: list[str] = field(default_factory=list)
    slurm: SlurmShare | None = None
    clients: list[Identity] = field(default_factory=list)  # one for each way in
    serves_frontend: bool = False
    steps: list[tuple[str, str]] = field(default_factory=list)  # in words

    def say(self, step: str, text: str) -> None:
        self.steps.append((step, text))

    def set(self, table: Key, **keys: Any) -> None:
        self.edits |= {(*table, key): value for key, value in keys.items() if value is not None}
