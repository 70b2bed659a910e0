"""The queue of the schedd that holds the pilots for gateways and clouds. All their entries share one query."""

import contextlib
import os
import pwd
import re
import shutil
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from kuntur.batch.backend import BusyError
from kuntur.condor.adfiles import parse_ads
from kuntur.condor.ads import Ad
from kuntur.condor.tools import Tools
from kuntur.core.accounts import Account
from kuntur.core.commands import CommandError, CommandTimeoutError

_ATTRIBUTES = (
    "ClusterId,ProcId,KunturSite,KunturTag,JobStatus,LastJobStatus,EnteredCurrentStatus,Managed,GridJobId,"
    "GridJobStatus,GridResourceUnavailableTime,HoldReason,RemoveReason,"
    "ExitCode,ExitBySignal,ExitSignal,EC2StatusReasonCode,ScitokensFile,x509userproxy"
)
_IDS_PER_CALL = 2000
_FRESH = 0.5  # or longer, so that queries take no more than a fifth of the time
_ABANDONED = 3600  # the files of a batch that never reached the queue
_ABSENT = re.compile(
    r"Can't find address|Failed to connect|Failed to fetch ads|Unable to locate", re.IGNORECASE
)
_UNANSWERED = re.compile(r"Failed to commit job submission into the queue\.$")
_NONE_MATCHED = re.compile(r"Couldn't find/\w+ all jobs|There are no jobs")


@dataclass(frozen=True)
class GridFolder:
    root: Path

    @classmethod
    def beside(cls, tools: Tools) -> "GridFolder":
        return cls(tools.config_file.parent / "grid")

    @property
    def config(self) -> Path:
        """There only while the schedd is one of the master's daemons."""
        return self.root / "condor_config"

    @property
    def pilots(self) -> Path:
        """A folder for each batch."""
        return self.root / "pilots"

    @property
    def authorities(self) -> Path:
        """A link to a CA folder for each gridmanager that has its own."""
        return self.root / "authorities"


class GridQueue:
    def __init__(self, tools: Tools) -> None:
        self.folder = GridFolder.beside(tools)
        self._tools = replace(tools, config_file=self.folder.config)
        self._asking = threading.Lock()
        self._answer: dict[str, list[Ad]] | CommandError = {}
        self._asked = self._stale_at = -1.0
        self._tags: set[str] = set()
        self._forgetting = threading.Lock()
        self._unwanted: set[str] = set()
        self.queries = 0

    def ads(self, site: str, since: float) -> list[Ad]:
        """From a query that began after `since`, on the monotonic clock."""
        with self._asking:
            if self._asked < since or time.monotonic() > self._stale_at:
                self._asked = time.monotonic()
                try:
                    self._answer = self._query()
                except CommandError as error:  # those who wait share it too, and do not each time out in turn
                    self._answer = error
                now = time.monotonic()
                self._stale_at = now + min(max(_FRESH, 4 * (now - self._asked)), 30)
            if isinstance(self._answer, CommandError):
                raise type(self._answer)(str(self._answer))
            return self._answer.get(site, [])

    def _query(self) -> dict[str, list[Ad]]:
        if not self.folder.config.exists():
            return {}
        self.queries += 1
        wanted = ["-allusers", "-constraint", "KunturForgotten =!= true", "-json", "-attributes", _ATTRIBUTES]
        by_site: dict[str, list[Ad]] = {}
        for ad in (ads := parse_ads(self._run("condor_q", *wanted))):
            by_site.setdefault(str(ad.get("KunturSite")), []).append(ad)
        tags = {str(ad.get("KunturTag")) for ad in ads}
        for batch in self.folder.pilots.iterdir():
            with contextlib.suppress(FileNotFoundError):
                if batch.name not in tags and (
                    batch.name in self._tags or time.time() - batch.stat().st_mtime > _ABANDONED
                ):
                    shutil.rmtree(batch)
        self._tags = tags
        return by_site

    def submit(self, file: Path, timeout: float) -> None:
        prefix = []
        if os.getuid() == 0:  # which condor_submit refuses
            owner = pwd.getpwuid(self.folder.root.stat().st_uid).pw_name
            prefix = Account.named(owner).prefix(as_service=True)
        try:
            self._run("condor_submit", "-terse", str(file), prefix=prefix, timeout=timeout)
        except CommandError as error:
            if _UNANSWERED.search(str(error)):
                raise CommandTimeoutError(error) from None
            raise

    def remove(self, handles: Sequence[str], condition: str) -> None:
        for these in _constraints(handles):
            try:
                self._run("condor_rm", "-constraint", f"{condition} && {these}")
            except CommandError as error:
                if not _NONE_MATCHED.search(str(error)):
                    raise

    def forget(self, handles: Sequence[str]) -> None:
        """Returns at once. If it fails, the jobs show again."""
        if fresh := set(handles) - self._unwanted:
            self._unwanted.update(fresh)
            threading.Thread(target=self._flush).start()

    def _flush(self) -> None:
        with self._forgetting:
            if not (handles := list(self._unwanted)):
                return
            with contextlib.suppress(CommandError):
                for these in _constraints(handles):
                    self._run("condor_qedit", "-constraint", these, "KunturForgotten", "true")
                self.ads("", time.monotonic())  # which removes their scripts
            self._unwanted.difference_update(handles)

    def _run(self, tool: str, *arguments: str, prefix: Sequence[str] = (), timeout: float = 0) -> str:
        try:
            return replace(self._tools, timeout=timeout or self._tools.timeout).run(
                tool, *arguments, prefix=prefix
            )
        except CommandError as error:
            if _ABSENT.search(str(error)):
                raise BusyError(
                    "the schedd for gateways and clouds does not answer; it runs while the instance is up"
                ) from None
            raise


def _constraints(handles: Sequence[str]) -> Iterator[str]:
    for start in range(0, len(handles), _IDS_PER_CALL):
        some = ",".join(handles[start : start + _IDS_PER_CALL])
        yield f'stringListMember(strcat(ClusterId, ".", ProcId), "{some}")'


_queues: dict[Path, GridQueue] = {}


def queue_of(tools: Tools) -> GridQueue:
    return _queues.setdefault(tools.config_file, GridQueue(tools))
