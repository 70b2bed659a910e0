"""The helper's tasks that take jobs through the batch system. Each takes many of one account's jobs at once."""

import contextlib
import os
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from kuntur.batch.backend import (
    Backend,
    Batch,
    BusyError,
    Cancel,
    Job,
    Options,
    Place,
    backend_class,
    backend_names,
)
from kuntur.batch.kinds import backend_at
from kuntur.core.accounts import Account
from kuntur.core.commands import CommandTimeoutError
from kuntur.core.errors import KunturError
from kuntur.core.files import is_full_disk
from kuntur.gateway.deputy import confined

_LONGEST_RECORD = 64 * 1024
SUBMITTING_TIME = 5  # after which the rest of a list is left for the next task


@cache
def adapter(kind: type) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def load() -> None:
    for name in backend_names():
        backend_class(name).options_model.model_rebuild()
    adapter(Batch), adapter(list[Job])


def _backend(site: str, instance: str, home: str) -> Backend[Options]:
    return backend_at(site, Place(instance, Path(home, ".batch"), Account.current()))


def _submit(batches: list[Any], **where: str) -> list[list[str]]:
    """For each: done, refused, busy, unknown or untried, and the reason."""
    backend, outcomes = _backend(**where), []
    stop, obstacle = time.monotonic() + SUBMITTING_TIME, ""
    for batch in map(adapter(Batch).validate_python, batches):
        if obstacle or time.monotonic() > stop:
            outcomes.append(["busy" if obstacle else "untried", obstacle])
            continue
        try:
            confined.make_folder(str(batch.folder), "")
            backend.submit(batch)
            outcomes.append(["done", ""])
        except (KunturError, OSError, ValueError) as error:
            if isinstance(error, CommandTimeoutError | BusyError) or is_full_disk(error):
                obstacle = str(error)
            kind = "unknown" if isinstance(error, CommandTimeoutError) else "busy" if obstacle else "refused"
            outcomes.append([kind, str(error)])
    return outcomes


def _poll(**where: str) -> Any:
    return adapter(list[Job]).dump_python(_backend(**where).poll(), mode="json")


def _cancel(handles: list[str], how: str, **where: str) -> None:
    _backend(**where).cancel(handles, Cancel[how])


def _details(handles: list[str], **where: str) -> dict[str, str]:
    return _backend(**where).details(handles)


def _forget(handles: list[str], **where: str) -> None:
    _backend(**where).forget(handles)


def _tail(root: str, name: str) -> str | None:
    try:
        with open(confined.open_file(root, name, os.O_RDONLY), "rb") as file:
            file.seek(max(os.fstat(file.fileno()).st_size - _LONGEST_RECORD, 0))
            return file.read(_LONGEST_RECORD).decode(errors="replace")
    except (FileNotFoundError, PermissionError, IsADirectoryError, NotADirectoryError):
        return None


def _records(home: str, ids: list[str]) -> list[list[str | None]]:
    """What each job's script measured, and what it printed. The first is None if it never started."""
    found = []
    for job in ids:
        diag = _tail(home, f"{job}.diag")
        found.append(
            [_tail(f"{home}/{job}", ".diag") if diag is None else diag, _tail(home, f"{job}.comment")]
        )
    return found


def _prune(folder: str, keep: set[str], within: str = "") -> None:
    for entry in list(os.scandir(os.path.join(folder, within))):
        name = os.path.join(within, entry.name)
        if name in keep:
            continue
        if entry.is_dir(follow_symlinks=False) and any(kept.startswith(f"{name}/") for kept in keep):
            _prune(folder, keep, name)
        else:
            confined.remove_tree(entry.path)


def _tidy_one(home: str, job: str, keep: list[str] | None) -> None:
    folder = f"{home}/{job}"
    for path in (folder,) * (keep is None) + tuple(f"{folder}.{suffix}" for suffix in ("diag", "comment")):
        with contextlib.suppress(FileNotFoundError):
            confined.remove_tree(path)
    if keep is not None and "" not in keep and os.path.isdir(folder) and not os.path.islink(folder):
        _prune(folder, {*keep, *confined.link_targets(folder, keep)})


def _tidy(home: str, jobs: list[Any]) -> list[str]:
    """Leaves of each job only the files named; with None, nothing. Gives what went wrong with each."""
    problems = []
    gone = {job for job, keep in jobs if keep is None}
    for job, keep in jobs:
        try:
            _tidy_one(home, job, keep)
            problems.append("")
        except (OSError, RecursionError) as error:
            problems.append(str(error))
    for name in os.listdir(home) if gone else ():
        if name.partition(".")[0] in gone and "." in name:
            with contextlib.suppress(OSError):
                confined.remove_tree(f"{home}/{name}")
    return problems


TASKS: dict[str, Callable[..., Any]] = {
    "submit": _submit,
    "poll": _poll,
    "cancel": _cancel,
    "details": _details,
    "forget": _forget,
    "records": _records,
    "tidy": _tidy,
}
