"""An HTCondor pool, through its own tools. A batch is one cluster, and its jobs stay queued until forgotten."""

import contextlib
import os
import pwd
import re
import shutil
import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

from kuntur.batch.backend import Backend, Batch, BusyError, Cancel, Job, State
from kuntur.batch.htcondor_submit import OVER_TIME, SPOOLING, HTCondorOptions, program, submit_description
from kuntur.batch.ssh import Login
from kuntur.condor.adfiles import parse_ads
from kuntur.condor.ads import Ad, job_id, whole
from kuntur.condor.expr_literals import literal
from kuntur.condor.tools import UNASSIGNED
from kuntur.core.commands import CommandError, CommandTimeoutError, output_of
from kuntur.core.files import write_atomically
from kuntur.pilot.script import run_script

_IDLE, _REMOVED, _COMPLETED, _HELD = 1, 3, 4, 5
_BY_SOMEONE, _OVER_MEMORY = 1, 34  # HoldReasonCodes
_ATTRIBUTES = (
    "ClusterId,ProcId,Owner,KunturTag,KunturWalltime,JobStatus,EnteredCurrentStatus,NumJobStarts,RemoteHost,"
    "ExitBySignal,ExitCode,ExitSignal,HoldReason,HoldReasonCode,LastHoldReason,LastHoldReasonCode,RemoveReason,"
    "LastJobStatus,JobCurrentStartExecutingDate,LastRejMatchReason"
)
_IDS_PER_CALL = 2000
# The schedd applies no policy to a job that still waits for its files.
_FORGOTTEN = ("HoldReasonCode", "0", "KunturForgotten", "true")
_BUSY = re.compile(r"Can't find address|Failed to connect|MAX_JOBS_(SUBMITTED|PER_OWNER)")
# A schedd that refuses a job says why. One that died while it committed says nothing more.
_UNANSWERED = re.compile(r"Failed to commit job submission into the queue\.$")
_NONE_MATCHED = re.compile(r"Couldn't find/\w+ all jobs|There are no jobs")
# The script goes to the schedd's spool from a folder that only the jobs' account can read.
_SPOOL = """\
folder=$(mktemp -d) && cd "$folder" || exit
trap 'rm -rf "$folder"' EXIT
cat >job.sh && printf %s "$1" >job.sub && shift && "$@" -spool job.sub
"""


class HTCondor(Backend[HTCondorOptions]):
    options_model = HTCondorOptions

    @property
    def moves_files(self) -> bool:
        return not self.options.shared_filesystem

    def submit(self, batch: Batch) -> None:
        self.options.require_local(batch)
        try:
            self._submit(batch)
        except CommandError as error:
            if isinstance(error, CommandTimeoutError) or _UNANSWERED.search(str(error)):
                raise CommandTimeoutError(error) from None
            with contextlib.suppress(OSError):
                self._script(batch.tag).unlink()
            if _BUSY.search(str(error)):
                raise BusyError(error) from None
            raise

    def _submit(self, batch: Batch) -> None:
        script = self._script(batch.tag) if batch.folder else Path("job.sh")
        description = submit_description(batch, self.options, self.place, script)
        if batch.folder:
            self.place.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            write_atomically(script, program(batch, self.options), 0o700)
            first = self.call("condor_submit", *batch.arguments, "-terse", "-", stdin=description).split()[0]
            (self.place.folder / f"htcondor-{first}").unlink(missing_ok=True)
            (self.place.folder / f"htcondor-{first}").symlink_to(script.name)  # for `forget`
        else:
            through = ["sh", "-c", _SPOOL, "sh", description]
            self.call("condor_submit", stdin=program(batch, self.options), through=through)

    def _script(self, tag: str) -> Path:
        return self.place.folder / f"htcondor-{tag}.sh"

    def poll(self) -> list[Job]:
        return [self._job(ad) for ad in self._ads(self._mine)]

    def poll_accounts(self) -> dict[str, list[Job]]:
        jobs = defaultdict(list)
        for ad in self._ads(self._ours):
            jobs[str(ad.get("Owner"))].append(self._job(ad))
        return dict(jobs)

    @property
    def _ours(self) -> str:
        return f"KunturInstance =?= {literal(self.place.instance)} && KunturForgotten =!= true"

    @property
    def _mine(self) -> str:
        owner = self._login.environment.get("USER") if self.options.ssh else self.place.account.name
        return f"Owner =?= {literal(owner)} && {self._ours}"

    @cached_property
    def _login(self) -> Login:
        return Login(self.options, self.place)

    def _ads(self, constraint: str) -> list[Ad]:
        arguments = ["-allusers", "-constraint", constraint, "-json", "-attributes", _ATTRIBUTES]
        return parse_ads(self.call("condor_q", *arguments))

    def _job(self, ad: Ad) -> Job:
        names = f"{ad.get('KunturTag')}.{ad.get('ProcId')}", job_id(ad)
        status, code, started = ad.get("JobStatus"), ad.get("HoldReasonCode"), whole(ad.get("NumJobStarts"))
        if status == _COMPLETED and ad.get("ExitBySignal") is not True:
            return Job(*names, State.ENDED, whole(ad.get("ExitCode")))
        if status == _COMPLETED:
            number = ad.get("ExitSignal")
            note = "timeout" if number == OVER_TIME else f"killed by signal {number}"
            return Job(*names, State.ENDED, note=note)
        if status == _IDLE and not started:
            return Job(*names, State.QUEUED, note=str(ad.get("LastRejMatchReason") or "").strip())
        if status == _HELD and code == SPOOLING:
            if time.time() - whole(ad.get("EnteredCurrentStatus")) < 2 * self.options.timeout:
                return Job(*names, State.QUEUED)
            return Job(*names, State.ENDED, note="its submission was cut short")
        if status == _HELD and code == _BY_SOMEONE and not started:
            return Job(*names, State.QUEUED, note=f"held: {ad.get('HoldReason')}", held=True)
        if status in (_IDLE, _HELD, _REMOVED) and not ad.get("RemoteHost"):
            return Job(*names, State.ENDED, note=_why_stopped(ad))
        return Job(*names, State.RUNNING)

    def cancel(self, handles: Sequence[str], how: Cancel) -> None:
        for these in self._constraints(handles):
            if how == Cancel.BY_FORCE:
                self._act("condor_vacate_job", "-fast", "-constraint", f"{these} && JobStatus == 2")
            states = "{1, 5}" if how == Cancel.IF_QUEUED else "{1, 2, 5, 6, 7}"
            self._act("condor_rm", "-constraint", f"{these} && member(JobStatus, {states})")

    def _act(self, tool: str, *arguments: str) -> None:
        try:
            self.call(tool, *arguments)
        except CommandError as error:
            if not _NONE_MATCHED.search(str(error)):
                raise

    def _constraints(self, handles: Sequence[str]) -> Iterator[str]:
        for start in range(0, len(handles), _IDS_PER_CALL):
            some = literal(",".join(handles[start : start + _IDS_PER_CALL]))
            yield f'{self._mine} && stringListMember(strcat(ClusterId, ".", ProcId), {some})'

    def details(self, handles: Sequence[str]) -> dict[str, str]:
        found = {}
        for these in self._constraints(handles):
            for text in self.call("condor_q", "-allusers", "-constraint", these, "-long").split("\n\n"):
                ids = dict(re.findall(r"^(ClusterId|ProcId) = (\d+)$", text, re.MULTILINE))
                if ids:
                    found[job_id(ids)] = text.strip() + "\n"
        return found

    def forget(self, handles: Sequence[str]) -> None:
        """Their own policy then takes them out of the queue. If this fails, `poll` shows them again."""
        if self.options.ssh and handles:
            threading.Thread(target=self._forget_there, args=[handles]).start()
            return
        detached = ["setsid", "--fork", "timeout", str(self.options.timeout), *self.place.account.prefix()]
        for these in self._constraints(handles):
            with contextlib.suppress(CommandError):
                edit = [*self._command("condor_qedit"), "-constraint", these, *_FORGOTTEN]
                run_script([*detached, *edit], timeout=self.options.timeout, env=self._environment(), cwd="/")
        for handle in handles:
            link = self.place.folder / f"htcondor-{handle}"
            with contextlib.suppress(OSError):  # a pilot has none
                link.resolve(strict=True).unlink()
                link.unlink()

    def _forget_there(self, handles: Sequence[str]) -> None:
        with contextlib.suppress(CommandError):
            for these in self._constraints(handles):
                self.call("condor_qedit", "-constraint", these, *_FORGOTTEN)

    def hosts(self) -> list[str]:
        addresses = self.call("condor_status", "-af", "MyAddress")
        return sorted(set(re.findall(r"^<\[?([\w.:]+?)\]?:\d+[?>]", addresses, re.MULTILINE)))

    def _command(self, tool: str) -> list[str]:
        folder = self.options.condor_bin
        path = str(Path(folder or "", tool)) if self.options.ssh else shutil.which(tool, path=folder)
        if path is None:
            raise CommandError(f"{tool} is not in {folder or 'the PATH of this host; set condor_bin'}")
        schedd = ["-name", self.options.schedd] if self.options.schedd and tool != "condor_status" else []
        pool = ["-pool", self.options.pool] if self.options.pool else []
        return [path, *schedd, *pool]

    def _environment(self) -> dict[str, str]:
        """Nothing of the HTCondor that Kuntur itself runs under."""
        environment = {key: os.environ[key] for key in ("PATH", "LD_LIBRARY_PATH") if key in os.environ}
        environment["HOME"] = pwd.getpwuid(self.place.account.uid).pw_dir
        if self.options.condor_config:
            environment["CONDOR_CONFIG"] = str(self.options.condor_config)
        return environment | UNASSIGNED

    def call(self, tool: str, *arguments: str, stdin: str = "", through: Sequence[str] = ()) -> str:
        if self.options.ssh:
            config = {"CONDOR_CONFIG": self.options.condor_config, **UNASSIGNED}
            return self._login.output_of(
                [*self._command(tool), *arguments], env=config, stdin=stdin, prefix=through
            )
        return output_of(
            [*self._command(tool), *arguments],
            timeout=self.options.timeout,
            env=self._environment(),
            stdin=stdin,
            prefix=[*self.place.account.prefix(), *through],
        )


def _why_stopped(ad: Ad) -> str:
    status, before = ad.get("JobStatus"), ad.get("LastJobStatus")
    if status == _HELD or (status == _REMOVED and before == _HELD):
        reason = str(ad.get("HoldReason") or ad.get("LastHoldReason"))
        code = ad.get("HoldReasonCode") or ad.get("LastHoldReasonCode")
        return f"over memory: {reason}" if code == _OVER_MEMORY else f"held: {reason}"
    if status == _IDLE or (before == _IDLE and ad.get("NumJobStarts")):
        return "evicted from its node"
    began = whole(ad.get("JobCurrentStartExecutingDate"))
    if began and whole(ad.get("EnteredCurrentStatus")) - began > whole(ad.get("KunturWalltime")):
        return "timeout"
    return f"removed: {ad.get('RemoveReason')}"
