"""Which of a finished job's files go where."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from urllib.parse import quote

from kuntur.core.errors import KunturError
from kuntur.gateway.deputy.client import Session
from kuntur.gateway.description import JobError, Output, RefusalError, Remote, session_path
from kuntur.gateway.job import Job
from kuntur.gateway.languages.values import remote
from kuntur.gateway.staging.errors import TransferError, as_transfer_error
from kuntur.gateway.staging.streams import blocking, closing

LARGEST_LIST = 4 * 1024**2
MOST_LISTED = 10_000


def is_set(remote: Remote, option: str) -> bool:
    return remote.options.get(option, "no").lower() in ("", "yes", "true", "1")


@dataclass
class Outputs:
    job: Job
    session: Session
    log: Callable[[str], None]
    keep: list[str] = field(default_factory=list)
    sends: list[tuple[str, Remote]] = field(default_factory=list)
    failures: list[JobError] = field(default_factory=list)

    async def gather(self) -> None:
        for output in self.job.description.outputs:
            for each in await self._listed(output) if output.name.startswith("@") else [output]:
                await self._add(each)

    async def _add(self, output: Output) -> None:
        job = self.job
        due = output.on_cancel if job.killed else output.on_failure if job.failure else output.on_success
        if not (output.targets and due):
            self.keep.append(output.name)
            return
        top = output.name.strip("/")
        try:
            entries = await self.session.entries(top, deep=True)
        except (OSError, KunturError) as error:
            allowed = all(is_set(target, "failureallowed") for target in output.targets)
            self._lacks(f"the output {output.name}", error, allowed=allowed)
            return
        for entry in entries:
            within = entry.name.removeprefix(top).lstrip("/")
            for target in () if entry.is_folder else output.targets:
                self.sends.append((entry.name, _into(target, within, entry.name.rpartition("/")[2])))

    async def _listed(self, output: Output) -> list[Output]:
        name = output.name[1:]
        self.keep.append(name)
        try:
            async with closing(await self.session.open(name)) as file:
                data = await blocking(file.read, LARGEST_LIST + 1)
            if len(data) > LARGEST_LIST:
                raise RefusalError(f"it is over the limit of {LARGEST_LIST >> 20} MB")
            return await blocking(read_list, data.decode("utf-8-sig", errors="replace"), output)
        except (OSError, KunturError) as error:
            self._lacks(f"the list of outputs {name}", error, allowed=False)
            return []

    def _lacks(self, what: str, error: OSError | KunturError | TransferError, *, allowed: bool) -> None:
        message = f"cannot read {what}: {as_transfer_error(error)}"
        if allowed or self.job.failure or self.job.killed:
            self.log(message)
        else:
            self.failures.append(JobError(message))


def read_list(text: str, output: Output) -> list[Output]:
    """Each line has a name and perhaps a URL. A backslash or double quotes let a name hold spaces."""
    lines = [(number, line) for number, line in enumerate(text.splitlines(), 1) if line.strip()]
    if len(lines) > MOST_LISTED:
        raise RefusalError(f"it has more than the limit of {MOST_LISTED:,} lines")
    listed = []
    for number, line in lines:
        words = re.findall(r'"([^"]*)"|((?:\\.|\S)+)', line)
        name, url, *_ = [*(quoted or re.sub(r"\\(.)", r"\1", bare) for quoted, bare in words), ""]
        try:
            target = remote(url, {}, None)
            if url and not target:
                raise RefusalError('its second word is no URL; write a space in a name as "\\ "')
            name = session_path(name) or "/"
        except RefusalError as error:
            raise RefusalError(f"line {number}: {error}") from None
        listed.append(replace(output, name=name, targets=(target,) if target else ()))
    return listed


def _into(target: Remote, within: str, last: str) -> Remote:
    """A URL is a folder's if it is for a folder, or ends in a slash."""
    base, mark, query = target.url.partition("?")
    if not within and not base.endswith("/"):
        return target
    name = within or last
    # XRootD takes a path as it is.
    name = re.sub("[?#]", lambda odd: quote(odd[0]), name) if re.match("x?root", base) else quote(name)
    return replace(target, url=f"{base if base.endswith('/') else base + '/'}{name}{mark}{query}")
