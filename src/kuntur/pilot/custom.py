"""Running the scripts of the factory, the entry, the VO and the group."""

from __future__ import annotations

import contextlib
import html
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from kuntur.pilot.bootstrap import INVALID_NODE, PilotError
from kuntur.pilot.manifest import Manifest, Script
from kuntur.pilot.script import Result
from kuntur.pilot.task import Task
from kuntur.pilot.workspace import Workspace, shell

if TYPE_CHECKING:
    from kuntur.pilot.containers import Apptainer

_VERDICT = "otrb_output.xml"


class Scripts:
    def __init__(self, workspace: Workspace, manifest: Manifest, log: Callable[[str], None]) -> None:
        self.workspace = workspace
        self.apptainer: Apptainer | None = None
        self._log = log
        last = manifest["parameters"].get("GLIDEIN_CLEANUP_SCRIPT")
        self._cleanup = [each for each in manifest["scripts"] if each["cleanup"] or each["name"] == last]
        self._setup = [each for each in manifest["scripts"] if each not in self._cleanup]
        self.first_outputs: list[tuple[Script, str]] = []  # of those that are periodic

    def start(self, script: Script, folder: Path, timeout: float, **variables: str) -> Task:
        workspace = self.workspace
        config = workspace.config.name if folder == workspace.folder else str(workspace.config)
        argv = [str(workspace.path(script)), config, script["owner"]]
        environment = workspace.environment() | variables
        if script["container"] and self.apptainer:
            argv = self.apptainer.around(argv, folder)
            prefix = "APPTAINERENV_" if "apptainer" in self.apptainer.version else "SINGULARITYENV_"
            environment |= {
                prefix + name: value for name, value in (workspace.variables() | variables).items()
            }
        return Task(argv, timeout, folder, environment)

    def validate(self, late: bool) -> None:
        folder = self.workspace.folder
        for script in (script for script in self._setup if script["late"] == late):
            (folder / _VERDICT).unlink(missing_ok=True)
            result = self.start(script, folder, script["timeout"]).result()
            said = f"{result.stderr.strip()[-500:]}\n{result.stdout.strip()[-500:]}".strip()
            self._log(f"{script['name']} {'failed' if result.status else 'passed'} {said}")
            if result.status:
                raise PilotError(INVALID_NODE, failure(script, result, folder))
            if script["period"]:
                self.first_outputs.append((script, result.stdout))

    def clean_up(self, patience: float) -> None:
        """Each gets its turn, whatever became of the one before, while the time lasts."""
        workspace, deadline = self.workspace, time.monotonic() + patience
        if not workspace.config.exists():
            return
        for script in self._cleanup:
            timeout = min(script["timeout"], deadline - time.monotonic())
            result = self.start(script, workspace.folder, timeout).result()
            self._log(f"{script['name']} cleaned up: {result.complaint}")
        if workspace.has_stage("cleanup"):
            argv = [shell(), "-c", workspace.stage("cleanup")]
            task = Task(argv, deadline - time.monotonic(), workspace.folder, workspace.environment())
            self._log(f"cleaned up: {task.result().complaint}")


def failure(script: Script, result: Result, folder: Path) -> str:
    """In the script's own words, if it left any through error_gen."""
    if result.timed_out:
        return f"{script['name']} did not end within {script['timeout']} s"
    xml = ""
    with contextlib.suppress(OSError), open(folder / _VERDICT, encoding="utf-8", errors="replace") as file:
        xml = file.read(1 << 16)
    # Not a parser: some scripts write it by hand, and escape nothing.
    found = (
        re.search(part, xml, re.DOTALL) for part in (r'"failure"[^>]*>(.*?)</m', "<detail>(.*)</detail>")
    )
    words = [" ".join(html.unescape(part[1]).split())[:600] for part in found if part]
    return ": ".join([script["name"], *(list(filter(None, words)) or [result.complaint])])
