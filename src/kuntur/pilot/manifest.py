"""What the factory tells a pilot. Anyone may download it, so it holds no secret."""

from __future__ import annotations

from typing import TypedDict


class Script(TypedDict):
    owner: str  # main, entry, client or client_group, as in glideinWMS
    name: str
    digest: str  # files are named by their SHA-256
    timeout: int
    late: bool  # it runs once CVMFS and containers have been checked
    period: int
    prefix: str
    container: bool
    cleanup: bool


class File(TypedDict):
    owner: str
    name: str
    digest: str
    use: str  # data, wrapper or condor_config
    unpack: str
    key: str


class Containers(TypedDict):
    required: bool
    program: str
    image: str
    binds: list[str]
    allowed: str  # a regular expression for jobs' own images


class Manifest(TypedDict):
    pilot: str
    condor: str
    scripts: list[Script]  # in their order
    files: list[File]
    parameters: dict[str, str]  # for glidein_config
    environment: dict[str, str]
    cvmfs: dict[str, bool]  # whether each repository is required
    cvmfs_timeout: int
    containers: Containers | None
    collector: str
    cpus: int
    memory: int
    disk: int
    gpus: int
    detect: list[str]
    whole_node: bool
    attrs: dict[str, str]  # as ClassAd source
    start: str
    vo_settings: dict[str, str]
    settings: dict[str, str]
    update_interval: int
    idle_timeout: int
    joins_within: int
    accepts_for: int
    runs_for: int
