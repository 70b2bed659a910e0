"""Scripts that the main master runs. A shared pool's is root, so they are root's, and give that up first."""

import shlex
import sys
from pathlib import Path

from kuntur.app.instance import Instance
from kuntur.core.files import write_atomically
from kuntur.pilot.knobs import log_mark, verbatim


def master_entry(instance: Instance, name: str, script: Path, text: str) -> dict[str, object]:
    """Writes the script of one of the master's daemons."""
    write_atomically(script, text, 0o755, 0 if instance.config.is_shared else instance.services_account.uid)
    return {name: verbatim(script), f"{name}_ARGS": f'"{log_mark(instance.layout.logs)}"'}


def dropping_root(instance: Instance) -> list[str]:
    return instance.services_account.prefix(as_service=True) * instance.config.is_shared


def python_script(instance: Instance, name: str, *words: object) -> str:
    """Runs a module for the master, as the services' account."""
    errors = instance.layout.condor if instance.config.is_shared else instance.layout.logs
    command = shlex.join([*dropping_root(instance), sys.executable, "-P", "-m", *map(str, words), name])
    return f'#!/bin/sh\nexec {command} "$@" 2>>{shlex.quote(f"{errors}/{name}.stderr")}\n'
