"""What checks and scripts add to the startd's configuration."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

from kuntur.pilot.knobs import verbatim


@dataclass
class Extras:
    """Values are in HTCondor's configuration syntax, except the environment's."""

    attrs: dict[str, str] = field(default_factory=dict)
    environment: dict[str, str] = field(default_factory=dict)
    knobs: dict[str, str] = field(default_factory=dict)
    includes: list[Path] = field(default_factory=list)
    start: list[str] = field(default_factory=list)
    cron_jobs: list[str] = field(default_factory=list)

    def publish(self, name: str, value: bool | int | str) -> None:
        self.attrs[name] = verbatim(literal(value))


def literal(value: bool | int | str) -> str:
    """In the old ClassAd syntax, where a backslash escapes only a quote."""
    if not isinstance(value, str):
        return str(value).lower()
    escaped = " ".join(value.splitlines()).replace('"', '\\"')
    return f'substr("{escaped} ", 0, -1)' if escaped.endswith("\\") else f'"{escaped}"'
