"""What the section adds to a host's HTCondor."""

import os
import shlex
import sys
from importlib.resources import files
from pathlib import Path

from kuntur.core.errors import BadInputError
from kuntur.pilot.knobs import quoted_word, render, verbatim
from kuntur.policy.host import JOBS_OWN_SCHEDD, File, Folder, Fragment, Host
from kuntur.policy.schedds.config import ScheddsConfig
from kuntur.policy.schedds.settings import FOLDER_KNOB, SERVICE, Settings, password_in

# Daemons must not see these settings: a credd takes CREDD_HOST for its own name.
_INCLUDE = """TOOL.KUNTUR_LOOKS_UP = true
SUBMIT.KUNTUR_LOOKS_UP = true
DAGMAN.KUNTUR_LOOKS_UP = true
if $(KUNTUR_LOOKS_UP)
  include ifexist command : "{script} $(SUBSYSTEM)"
endif
"""


def check(config: ScheddsConfig) -> list[str]:
    """Raises BadInputError for what cannot work on this host. Returns warnings."""
    if config.file and not config.file.parent.is_dir():
        raise BadInputError(f"schedds.file: there is no folder {config.file.parent}")
    if not config.zookeeper:
        return []
    if not (file := config.zookeeper.password_file):
        return ["schedds.zookeeper has no password_file, so whoever reaches ZooKeeper can move any user"]
    password_in(file)
    if file.stat().st_mode & 0o077:
        raise BadInputError(f"schedds.zookeeper.password_file is open to others; run: chmod 600 {file}")
    return []


def fragment(config: ScheddsConfig, host: Host) -> Fragment:
    if host.daemons == {"STARTD"}:
        return Fragment()
    secret = config.zookeeper and config.zookeeper.password_file
    if host.has_root and secret and secret.stat().st_uid != host.account.uid:
        raise BadInputError(
            f"the service cannot read schedds.zookeeper.password_file; run: chown {host.account.name} {secret}"
        )
    settings = Settings(
        config=config,
        state=host.folder / SERVICE,
        tools=host.tools,
        account=host.account,
        is_personal=not host.has_root,
        # A store that is not the host's own may also serve other schedds.
        all_schedds=() if config.file or config.zookeeper else host.schedds,
    )
    script, asker = host.folder / "schedds-lookup", host.folder / "schedds-ask.py"
    own = Fragment(
        render({FOLDER_KNOB: verbatim(host.folder)})
        + JOBS_OWN_SCHEDD
        + _INCLUDE.format(script=quoted_word(script)),
        {
            script: File(_lookup(settings, asker), 0o755),
            asker: File(_source("ask.py")),
            settings.state: Folder(owner=host.account.uid),
        },
    )
    return own + host.service(SERVICE, f"{__package__}.service", settings)


def _lookup(settings: Settings, asker: Path) -> str:
    values = {
        "state": settings.state,
        "ask": asker,
        "python": os.path.realpath(sys.executable),
        "timeout": settings.config.timeout,
        "bin": settings.tools.runtime.root / "bin",
    }
    account = shlex.quote(settings.account.name)
    cases = [f"root | {account}) {f'user={account}' if settings.is_personal else 'return 1'} ;;"]
    cases += [f"{pattern}) return 1 ;;" for pattern in settings.config.exempt]
    lines = ["#!/bin/sh", *(f"{name}={shlex.quote(str(value))}" for name, value in values.items())]
    lines += ["settle_user() {", "    case $user in", *(f"    ({case}" for case in cases), "    esac", "}"]
    return "\n".join([*lines, "", _source("lookup.sh")])


def _source(name: str) -> str:
    return files(__package__).joinpath(name).read_text()
