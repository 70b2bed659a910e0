"""Writing files so that a reader, or a crash, never meets half of one."""

import errno
import os
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock


def write_atomically(path: Path, content: str | bytes, mode: int = 0o600, owner: int = -1) -> None:
    with tempfile.NamedTemporaryFile(dir=path.parent, prefix=".new-", delete=False) as new:
        try:
            new.write(content.encode() if isinstance(content, str) else content)
            new.flush()
            os.fsync(new.fileno())
            os.fchmod(new.fileno(), mode)
            os.fchown(new.fileno(), owner, -1)
            os.replace(new.name, path)
        finally:
            Path(new.name).unlink(missing_ok=True)


def is_full_disk(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


def private_folder(path: Path, owner: int = -1) -> Path:
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    path.chmod(0o700)
    os.chown(path, owner, -1)
    return path


def built_once(path: Path, build: Callable[[Path, Path], None]) -> Path:
    """`path`, which `build(result, scratch)` makes if it is missing, however many processes ask at once."""
    if path.exists():
        return path
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with FileLock(f"{path}.lock"):
        if not path.exists():
            work = path.with_name(f"{path.name}.partial")
            shutil.rmtree(work, ignore_errors=True)
            (work / "scratch").mkdir(parents=True)
            try:
                build(work / "result", work / "scratch")
                (work / "result").rename(path)
            finally:
                shutil.rmtree(work, ignore_errors=True)
    return path
