"""The directory queue that ssmsend reads. A message enters it exactly once, however the writer dies.

Messages are written to a hidden folder, the ledger records how many there are, and then each is renamed into the
queue. dirq's own `add` cannot take part in that: it links, and then unlinks.
"""

import contextlib
import os
import secrets
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from kuntur.accounting.ledger import Ledger
from kuntur.core.errors import KunturError

_GRANULARITY = 60
_SYNCS_AT_ONCE = 10


class Spool:
    def __init__(self, ledger: Ledger, *, dry: bool = False) -> None:
        self._ledger, self._config, self._dry = ledger, ledger.config, dry
        self.messages = self.records = 0
        self._staged = self._moment = 0
        if not dry:
            with ledger.transaction():
                ledger.note("name", name := ledger.fact("name") or secrets.token_hex(4))
            self._queue = self._config.outgoing
            self._stage = self._queue / f".kuntur-{name}"
            self._queue.mkdir(mode=0o750, parents=True, exist_ok=True)
            self._release()

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        """What is written in it, to the ledger and to the queue, happens whole or not at all."""
        with self._ledger.transaction():
            yield
            if self._dry:
                self._ledger.db.rollback()
                return
            if self._stage.exists():
                with ThreadPoolExecutor(_SYNCS_AT_ONCE) as pool:  # so that they share the disk's waits
                    list(pool.map(_sync, [*self._stage.iterdir(), self._stage]))
            self._ledger.note("staged", [str(self._stage), self._staged])
        self._release()

    def write(self, header: str, records: Iterable[str]) -> None:
        """In as few messages as the caps allow, and none that is empty."""
        some: list[str] = []
        most, room = self._config.max_records, self._config.max_bytes - len(header)
        size = 0
        for record in records:
            if some and (len(some) == most or size + len(record) > room):
                self._write(header, some)
                some, size = [], 0
            some.append(record)
            size += len(record)
        if some:
            self._write(header, some)

    def _write(self, header: str, records: list[str]) -> None:
        self.messages, self.records = self.messages + 1, self.records + len(records)
        if self._dry:
            return
        self._stage.mkdir(mode=0o700, exist_ok=True)
        self._staged += 1
        (file := self._stage / str(self._staged)).write_bytes("".join([header, *records]).encode("ascii"))
        self._like_the_queue(file, 0o666)

    def _like_the_queue(self, path: Path, bits: int) -> None:
        """So that whoever may work in the queue can send and delete it."""
        queue = self._queue.stat()
        path.chmod(queue.st_mode & bits)
        with contextlib.suppress(PermissionError):
            os.chown(path, -1, queue.st_gid)
            os.chown(path, queue.st_uid, -1)

    def _release(self) -> None:
        """Recorded messages go to the queue. Others were cut off, and will be written again."""
        last_stage, self._staged = self._ledger.fact("staged", [str(self._stage), 0])
        for stage in (each for each in {Path(last_stage), self._stage} if each.exists()):
            folders = set()
            for file in sorted(stage.iterdir(), key=lambda each: int(each.name)):
                if int(file.name) > self._staged:
                    file.unlink()
                else:
                    folders.add(self._enqueue(file))
            for folder in folders:
                with contextlib.suppress(FileNotFoundError):  # sent already
                    _sync(folder)
            stage.rmdir()

    def _enqueue(self, file: Path) -> Path:
        self._moment = max(time.time_ns() // 1000, self._moment + 1)
        seconds, micro = divmod(self._moment, 10**6)
        folder = self._queue / f"{seconds - seconds % _GRANULARITY:08x}"
        with contextlib.suppress(FileExistsError):
            folder.mkdir()
            self._like_the_queue(folder, 0o2777)
        try:
            file.rename(folder / f"{seconds:08x}{micro:05x}{os.getpid() % 16:x}")
        except OSError as error:
            raise KunturError(f"cannot move {file} into {folder}: {error.strerror}; publish again") from None
        return folder


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
