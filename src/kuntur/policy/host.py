"""A condor_master that policy applies to, and what a section adds to it.

The same fragments go into an instance and into the config.d of an existing pool.
"""

import os
import shlex
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import BaseModel

from kuntur.condor.tools import Tools
from kuntur.core.accounts import Account
from kuntur.core.files import write_atomically
from kuntur.pilot.knobs import log_mark, render, verbatim

SERVICE_MODULE = "kuntur.policy.serve"
# A schedd names its files to its scheduler universe. condor_submit_dag sets the same variables in capitals,
# for the host's first schedd, and only a setting for the subsystem beats those.
JOBS_OWN_SCHEDD = """KUNTUR_JOBS_SCHEDD = $ENV(_condor_SCHEDD_ADDRESS_FILE:)
KUNTUR_IS_SCHEDDS_JOB = size("$SUBSTR(KUNTUR_JOBS_SCHEDD,0,1)")
if $INT(KUNTUR_IS_SCHEDDS_JOB)
{}endif
""".format(
    "".join(
        f"  {subsystem}.SCHEDD_{file} = $ENV(_condor_SCHEDD_{file})\n"
        for subsystem in ("DAGMAN", "SUBMIT", "TOOL")
        for file in ("ADDRESS_FILE", "DAEMON_AD_FILE")
    )
)


@dataclass(frozen=True)
class File:
    text: str
    mode: int = 0o644
    owner: int = -1  # whoever applies it


@dataclass(frozen=True)
class Folder:
    mode: int = 0o755
    owner: int = -1


@dataclass(frozen=True)
class Fragment:
    knobs: str = ""  # read after the pool's own, so a list is extended as NAME = $(NAME) more
    files: Mapping[Path, File | Folder] = field(default_factory=dict)
    services: tuple[str, ...] = ()

    def __add__(self, other: "Fragment") -> "Fragment":
        return Fragment(
            self.knobs + other.knobs, {**self.files, **other.files}, self.services + other.services
        )

    def write_files(self) -> None:
        for path, wanted in sorted(self.files.items()):
            if isinstance(wanted, File):
                write_atomically(path, wanted.text, wanted.mode, wanted.owner)
            else:
                path.mkdir(mode=wanted.mode, exist_ok=True)
                path.chmod(wanted.mode)
                os.chown(path, wanted.owner, -1)


@dataclass(frozen=True)
class Host:
    folder: Path  # for generated files and state; all who use the pool can read it
    tools: Tools
    logs: Path  # HTCondor's LOG
    locks: Path  # and its LOCK
    daemons: frozenset[str]  # of COLLECTOR, NEGOTIATOR, SCHEDD and STARTD; none on a host with tools only
    account: Account  # HTCondor's own, as in CONDOR_IDS
    has_root: bool  # whether its master runs as root
    schedds: tuple[str, ...] = ()  # all that its pool has; known only for an instance's

    def service(self, name: str, module: str, settings: BaseModel, *, keeps_root: bool = False) -> Fragment:
        """Has the master run `module.role(settings_json, alarm)`, as HTCondor's account unless it keeps root."""
        daemon, script = f"KUNTUR_{name.upper()}", self.folder / f"{name}.service"
        settings_file = self.folder / f"{name}.json"
        account = "root" if keeps_root else self.account.name
        words = [sys.executable, "-P", "-m", SERVICE_MODULE, module, str(settings_file), account]
        errors = shlex.quote(str(self.folder / f"{name}.stderr"))
        knobs = {
            daemon: verbatim(script),
            f"{daemon}_ARGS": f'"{name} {log_mark(self.logs)}"',
            "DAEMON_LIST": f"$(DAEMON_LIST) {daemon}",
            "KUNTUR_HEARTBEAT_TIMEOUT": "$(KUNTUR_HEARTBEAT_TIMEOUT:120)",
        }
        files = {
            script: File(
                f'#!/bin/sh\nexec {shlex.join([*words, str(self.locks)])} "$@" 2>>{errors}\n', 0o755
            ),
            settings_file: File(settings.model_dump_json(indent=2) + "\n"),
        }
        return Fragment(render(knobs), files, (name,))
