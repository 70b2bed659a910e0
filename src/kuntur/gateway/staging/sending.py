"""One try at one output."""

import contextlib
import hashlib
import os
from pathlib import Path

from kuntur.core.files import private_folder
from kuntur.gateway.staging.access import EXISTS, Access
from kuntur.gateway.staging.checksums import Tally
from kuntur.gateway.staging.errors import TransferError
from kuntur.gateway.staging.streams import blocking, closing, copy


class Journal:
    """Which targets a job has begun and finished, so that a second try may replace its own file and no other."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._marks: set[str] = set()

    def load(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            self._marks = set(self._path.read_text(errors="replace").split())

    def has(self, *fact: object) -> bool:
        return _mark(fact) in self._marks

    def add(self, *fact: object) -> None:
        private_folder(self._path.parent)
        with open(self._path, "a") as file:
            file.write(f"\n{_mark(fact)}")
            file.flush()
            os.fsync(file.fileno())
        self._marks.add(_mark(fact))


def _mark(fact: object) -> str:
    return hashlib.sha256(repr(fact).encode()).hexdigest()[:32]


async def send(name: str, access: Access, journal: Journal, *, overwrite: bool) -> int:
    """Its size."""
    url = access.place.url
    async with closing(await access.session.open(name)) as file, access.meter.running():
        status = await blocking(os.fstat, file.fileno())
        size, done = status.st_size, ("sent", url, name, status.st_size, status.st_mtime_ns)
        if journal.has(*done):
            return size
        access.meter.admit(size)
        replace = overwrite or (journal.has("begun", url, name) and not journal.has("theirs", url))
        if not replace:
            if exists := await access.exists():
                raise TransferError(EXISTS)
            if exists is False:
                await blocking(journal.add, "begun", url, name)
        tally = Tally([access.kind] if access.kind else [])
        try:
            await access.store(file, size, tally, replace=replace)
        except TransferError as error:
            if str(error) == EXISTS:  # it was hidden from us, or another was quicker
                await blocking(journal.add, "theirs", url)
            raise
        access.meter.allow(size)  # the server may only now compute its checksum
        facts = await access.facts()
        if facts.sums and not facts.sums.keys() & tally.kinds:
            await copy(file, size, None, tally := Tally(list(facts.sums)[:1]), access.meter)
        if wrong := tally.difference(facts.size, facts.sums, "the server"):
            with contextlib.suppress(TransferError):
                await access.delete()
            raise TransferError(wrong, transient=True)
        await blocking(journal.add, *done)
    return size
