"""One submit file's jobs, from condor_submit until they are done or cannot go on."""

import codecs
import contextlib
import re
import secrets
import time
from pathlib import Path

from kuntur.app.instance import Instance
from kuntur.condor.events import JobLog, Stage
from kuntur.core.errors import BadInputError, KunturError
from kuntur.core.files import private_folder
from kuntur.frontend.schedds import Schedd, find_schedds
from kuntur.pilot.knobs import verbatim
from kuntur.pilot.script import run_script

_SUBMIT_TIMEOUT = 3600
_LOGS_KEPT_FOR = 90 * 86400
_NOT_THE_FILES_FAULT = ("Failed to connect", "Can't find address", "AUTHENTICATE", "Failed to create cluster")


def _assigned(instance: Instance) -> str | None:
    if not instance.config.schedds or instance.config.is_shared:  # root has none among other users
        return None
    from kuntur.policy.schedds.client import Client

    return str(Client(instance.pool_host.folder).ask("assign")["current"])


class Submission:
    def __init__(self, instance: Instance, schedd_name: str | None) -> None:
        self.instance = instance
        schedds = find_schedds(instance.config.require_frontend(), instance.frontend_premises, schedd_name)
        if instance.config.has_builtin_pool and not schedd_name:
            schedds = [Schedd(instance.tools, _assigned(instance))]  # the one that plain condor_submit finds
        if len(schedds) != 1:
            names = ", ".join(str(schedd.name) for schedd in schedds) or "none"
            raise BadInputError(f"choose a schedd with --schedd; the pool has {names}")
        self.schedd = schedds[0]
        self._tag = secrets.token_hex(6)
        self.constraint = f'KunturRun == "{self._tag}"'
        self.total = 0
        # A second event log beside the job's own: the only account that is whole, however many jobs there are.
        self._log_file = (
            private_folder(instance.layout.runs, instance.services_account.uid) / f"{self._tag}.log"
        )
        for old in self._log_file.parent.iterdir():  # of runs that left jobs behind
            with contextlib.suppress(FileNotFoundError):
                if old.stat().st_mtime < time.time() - _LOGS_KEPT_FOR:
                    old.unlink()
        self._log_file.touch(0o600)
        self.log = JobLog(self._log_file)

    def submit(self, file: Path) -> str:
        """Returns condor_submit's warnings."""
        tools = self.schedd.tools
        ours = [f"dagman_log = {verbatim(self._log_file)}", f'MY.KunturRun = "{self._tag}"']
        argv = [str(tools.runtime.program("condor_submit")), *self.schedd.selector, "-terse"]
        argv += [word for line in ours for word in ("-append", line)]
        content = file.read_bytes()
        # condor_submit cannot read our pipes, and takes the mark that Windows editors put first for a keyword's.
        piped = content.startswith(codecs.BOM_UTF8) or not file.is_file() or file.is_relative_to("/dev")
        argv += [f"SUBMIT_FILE={file}", "-"] if piped else ["-file", str(file)]
        text = content.decode("utf-8-sig", errors="replace") if piped else ""
        result = run_script(argv, timeout=_SUBMIT_TIMEOUT, env=tools.environment(), stdin=text)
        if result.status != 0:
            message = f"condor_submit refused {file}:\n{(result.stderr.strip() or result.complaint)}"
            raise (KunturError if any(sign in message for sign in _NOT_THE_FILES_FAULT) else BadInputError)(
                message
            )
        ranges = re.findall(r"^\d+\.(\d+) - \d+\.(\d+)", result.stdout, re.MULTILINE)
        self.total = sum(int(last) - int(first) + 1 for first, last in ranges)
        if not self.total:
            raise BadInputError(f"{file} queues no job. {result.stderr.strip()}")
        return result.stderr.strip()

    @property
    def finished(self) -> bool:
        counts = self.log.counts
        return counts[Stage.DONE] + counts[Stage.FAILED] >= self.total

    def remove(self) -> None:
        """Its jobs, and no others."""
        if self.schedd.jobs("-limit", "1", constraint=self.constraint, attributes=["ProcId"]):
            words = ["-reason", "kuntur run was interrupted", "-constraint", self.constraint]
            self.schedd.tools.run("condor_rm", *self.schedd.selector, *words)

    def close(self) -> None:
        if self.finished or not self.total:
            self._log_file.unlink()
