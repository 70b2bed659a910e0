"""Unpacking a tarball so that nothing lands outside its folder. Python 3.9 has no filter for that."""

from __future__ import annotations

import os
import shutil
import tarfile
import zlib
from pathlib import Path

from kuntur.pilot.bootstrap import INVALID_NODE, PilotError

_MOST_MEMBERS = 500_000


def unpack(tarball: Path, folder: Path, within: Path) -> None:
    """Links may point anywhere, as into CVMFS, but nothing is written through one."""
    try:
        _inside(within, folder.relative_to(within)).mkdir(parents=True)
        room = shutil.disk_usage(folder).free
        with tarfile.open(tarball) as archive:
            for count, member in enumerate(archive):
                room -= member.size
                if room < 0 or count >= _MOST_MEMBERS:
                    raise ValueError(f"it needs more than the free disk, or has over {_MOST_MEMBERS} members")
                _extract(archive, member, folder)
    except (OSError, EOFError, ValueError, OverflowError, tarfile.TarError, zlib.error) as error:
        raise PilotError(INVALID_NODE, f"cannot unpack {tarball.name}: {error}") from None
    tarball.unlink()


def _inside(top: Path, name: str | Path) -> Path:
    """Step by step: realpath gives up without a word at a loop of links, or at a very long path."""
    path = top
    for part in Path(name).parts:
        path /= part
        if part == ".." or part.startswith("/") or path.is_symlink():
            raise ValueError(f"{name} leads out of its folder, or through a link")
    return path


def _extract(archive: tarfile.TarFile, member: tarfile.TarInfo, top: Path) -> None:
    path = _inside(top, member.name)
    (path if member.isdir() else path.parent).mkdir(parents=True, exist_ok=True)
    if member.issym():
        path.symlink_to(member.linkname)
    elif member.islnk():
        os.link(_inside(top, member.linkname), path)
    elif member.isreg() and (content := archive.extractfile(member)):
        with path.open("wb") as file:
            shutil.copyfileobj(content, file, 1 << 20)
        path.chmod(member.mode & 0o755 | 0o600)
        os.utime(path, (member.mtime, member.mtime))
    elif not member.isdir():
        raise ValueError(f"{member.name} is not a file, a folder or a link")
