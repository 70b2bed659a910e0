"""How the gateway and the factory tell accounting what ran: a line of JSON for each job, in a file for each month.

The files outlast the roles' own records, and can be carried to a ledger on another host.
"""

import contextlib
import json
import os
import time
from collections.abc import Iterable, Mapping
from pathlib import Path

FOLDER = "usage"
_KEEP = "usage.keep"


def line(record: Mapping[str, object]) -> str:
    return json.dumps({name: value for name, value in record.items() if value not in (None, "")})


def append(folder: Path, records: Iterable[Mapping[str, object]]) -> None:
    """Before the role records the job's end. After a crash between the two the line comes twice, and counts once."""
    if not (lines := [*map(line, records)]):
        return
    folder.mkdir(mode=0o700, exist_ok=True)
    path = folder / time.strftime("%Y-%m.jsonl", time.gmtime())
    size = path.stat().st_size if path.exists() else 0
    try:
        with path.open("a+b") as file:
            is_torn = size and os.pread(file.fileno(), 1, size - 1) != b"\n"
            file.write("\n".join([""] * bool(is_torn) + lines + [""]).encode())
            file.flush()
            os.fsync(file.fileno())
    except OSError:  # such as a full disk; the caller tries again
        with contextlib.suppress(OSError):
            os.truncate(path, size)
        raise


def keep(folder: Path) -> None:
    """From now on no file expires, however long accounting is stopped."""
    if folder.parent.exists():
        folder.with_name(_KEEP).touch()


def prune(folder: Path, written_before: float) -> None:
    if not folder.with_name(_KEEP).exists():
        for file in sorted(folder.glob("*.jsonl"))[:-1]:
            if file.stat().st_mtime < written_before:
                file.unlink()
