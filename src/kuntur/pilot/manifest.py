"""What the factory tells a pilot. Anyone may download it, so it holds no secret."""

from __future__ import annotations

from typing import TypedDict


class Manifest(TypedDict):
    pilot: str  # files are named by their SHA-256
    condor: str
    scripts: list[tuple[str, str]]  # name and hash
    script_timeout: int
    collector: str
    cpus: int
    memory: int
    disk: int
    gpus: int
    attrs: dict[str, str]  # as ClassAd source
    start: str
    settings: dict[str, str]
    update_interval: int
    idle_timeout: int
    accepts_for: int
    runs_for: int
