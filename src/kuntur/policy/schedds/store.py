"""Where the assignments are kept: what a store does, and the one in a file."""

import contextlib
import json
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Protocol

from filelock import FileLock

from kuntur.core.errors import KunturError
from kuntur.core.files import write_atomically
from kuntur.policy.schedds.known import Assignment, Known, is_user_name, parsed

FORMAT = 1

# From what the store holds for a user to what it should hold. It is called again if another host was quicker.
Change = Callable[[Assignment | None], Assignment | None]


class Store(Protocol):
    """Keeps a `Known` in step with itself. For one thread at a time; calls raise KunturError or OSError."""

    def refresh(self) -> bool:
        """Learns what others changed, and gives a new store what is known. True while there is more to read."""

    def change(self, changes: Mapping[str, Change]) -> None:
        """Each user's is atomic across hosts."""

    def set_closed(self, schedd: str, closed: bool) -> None: ...


class FileStore:
    """JSON under a lock rather than SQLite, so that hosts can share it over NFS."""

    def __init__(self, file: Path, known: Known, timeout: float) -> None:
        self._file, self._known = file, known
        self._lock = FileLock(f"{file}.lock", timeout=timeout)
        self._seen: object = None

    def refresh(self) -> bool:
        if not self._read() and (self._known.users or self._known.closed):
            with self._locked():
                self._write(self._known.users, self._known.closed)
        return False

    def change(self, changes: Mapping[str, Change]) -> None:
        with self._locked():
            users = self._known.users
            wanted = {user: change(users.get(user)) for user, change in changes.items()}
            if changed := {user: new for user, new in wanted.items() if new and new != users.get(user)}:
                self._write(users | changed, self._known.closed)
            for user, assignment in changed.items():
                self._known.learn(user, assignment)

    def set_closed(self, schedd: str, closed: bool) -> None:
        with self._locked():
            wanted = self._known.closed | {schedd} if closed else self._known.closed - {schedd}
            self._write(self._known.users, wanted)
            self._known.closed = wanted

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        if not self._file.parent.is_dir():  # the lock would make it, over a mount that is missing
            raise KunturError(f"there is no folder {self._file.parent}")
        with self._lock:
            self._read()
            yield

    def _read(self) -> bool:
        """Whether there is a file."""
        try:
            stream = self._file.open(encoding="utf-8-sig")  # unlike stat, this makes NFS ask its server
        except FileNotFoundError:
            return False
        with stream:
            version = _version(os.fstat(stream.fileno()))
            if version == self._seen:
                return True
            try:
                content = json.load(stream)
                if content["format"] > FORMAT:
                    raise KunturError(f"{self._file} was written by a newer Kuntur; upgrade to open it")
                closed = frozenset(map(str, content["closed"]))
                users = {
                    user: parsed(each["current"], " ".join(each["old"]), float(each["since"]))
                    for user, each in content["users"].items()
                    if is_user_name(user)
                }
            except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
                raise KunturError(
                    f"{self._file} is damaged ({error!r}); remove it, and it is written from the last known answers"
                ) from None
        for user in {*self._known.users, *users}:
            self._known.learn(user, users.get(user))
        self._known.closed, self._seen = closed, version
        return True

    def _write(self, users: Mapping[str, Assignment], closed: frozenset[str]) -> None:
        records = {
            user: {"current": now, "old": old, "since": since} for user, (now, old, since) in users.items()
        }
        content = {"format": FORMAT, "closed": sorted(closed), "users": records}
        write_atomically(self._file, json.dumps(content) + "\n", 0o644)
        self._seen = _version(self._file.stat())


def _version(facts: os.stat_result) -> object:
    return facts.st_ino, facts.st_mtime_ns, facts.st_size
