"""An instance's state and keys in one file, taken while it runs, and an instance made from such a file."""

import contextlib
import io
import json
import os
import shutil
import sqlite3
import tarfile
import tempfile
import zlib
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

from pydantic import BaseModel

from kuntur.app.instance import Instance
from kuntur.app.layout import Layout
from kuntur.core.accounts import provided_account
from kuntur.core.errors import BadInputError, KunturError

FORMAT = 1
COPIES = "restored"  # the files from outside the instance's folder
_MANIFEST = "kuntur-backup.json"
_LARGEST_NAMED_FILE = 16 * 1024**2
# Logs, caches, jobs' own folders, and what only a running process needs.
_LEFT_OUT = (
    *(
        f"{master}/{folder}"
        for master in ("condor", "gateway/condor", "worker")
        for folder in ("log", "lock")
    ),
    *(
        "worker/execute",
        "*/policy/kerberos-credentials",
        "gateway/sessions",
        "gateway/state/cache",
        "factory/jobs",
        "condor/runs",
        COPIES,
    ),
    *(
        "*.lock",
        "*.stderr",
        "*.ready",
        "*.db-wal",
        "*.db-shm",
        "*/.new-*",
        "*/.schedd_address",
        "*/gateway.log*",
    ),
)


def back_up(layout: Layout, file: Path) -> int:
    """Returns how many files it holds. `file` appears only when it is whole."""
    instance = Instance.load(layout)
    if instance is None and not any(layout.root.rglob("*.db")):
        raise KunturError(f"there is no instance in {layout.root}")
    if file.resolve().is_relative_to(layout.root):
        raise BadInputError(f"{file} is inside the instance's folder; name a place outside it")
    with tempfile.TemporaryDirectory(dir=file.parent, prefix=".new-") as scratch:
        new = Path(scratch, "backup")
        new.touch(0o600)
        with tarfile.open(new, "w:gz", compresslevel=1, dereference=True) as archive:
            text = json.dumps({"format": FORMAT, "folder": str(layout.root)}).encode()
            manifest = tarfile.TarInfo(_MANIFEST)
            manifest.size = len(text)
            archive.addfile(manifest, io.BytesIO(text))
            files = [*_walk(layout.root, ""), *(_named_files(instance) if instance else ())]
            count = sum(_add(archive, path, name, Path(scratch, "copy")) for path, name in files)
        with new.open("rb") as whole:
            os.fsync(whole.fileno())
        new.replace(file)
    return count


def _walk(folder: Path, prefix: str) -> Iterator[tuple[Path, str]]:
    """Links are followed only at the top, where they are Kuntur's own. Below, a job may have made them."""
    with contextlib.suppress(FileNotFoundError):
        for path in sorted(folder.iterdir()):
            name = prefix + path.name
            if any(fnmatchcase(name, pattern) for pattern in _LEFT_OUT) or (prefix and path.is_symlink()):
                continue
            if path.is_file() or path.is_dir():
                yield path, name
            if path.is_dir():
                yield from _walk(path, f"{name}/")


def _named_files(instance: Instance) -> Iterator[tuple[Path, str]]:
    """kuntur.toml, and the keys, tokens, map files and scripts that it names."""
    for path in dict.fromkeys([instance.config_file, *_paths_in(instance.config)]):
        if path and path.is_file() and path.stat().st_size <= _LARGEST_NAMED_FILE:
            yield path, f"{COPIES}{os.path.normpath(path)}"


def _paths_in(value: object) -> Iterator[Path]:
    if isinstance(value, Path):
        yield value
    elif isinstance(value, BaseModel | dict | tuple | list):
        for each in dict(value).values() if isinstance(value, BaseModel | dict) else value:
            yield from _paths_in(each)


def _add(archive: tarfile.TarFile, path: Path, name: str, copy: Path) -> bool:
    """Through a copy, for a file may change as it is read. HTCondor's queue is a log, whole at any length."""
    try:
        member = archive.gettarinfo(path, name)
        if member.isdir():
            archive.addfile(member)
            return False
        if path.suffix == ".db" and "spool" not in name:
            _snapshot(path, copy)
        else:
            shutil.copyfile(path, copy)
    except FileNotFoundError:
        return False
    member.size = copy.stat().st_size
    with copy.open("rb") as content:
        archive.addfile(member, content)
    copy.unlink()
    return True


def _snapshot(store: Path, copy: Path) -> None:
    try:
        with (
            contextlib.closing(sqlite3.connect(f"{store.as_uri()}?mode=rw", uri=True, timeout=60)) as source,
            contextlib.closing(sqlite3.connect(copy)) as target,
        ):
            source.backup(target)
    except sqlite3.Error as error:
        raise KunturError(f"cannot copy {store}: {error}") from None


def restore(file: Path, layout: Layout) -> Path:
    """Returns the folder that it was taken from. The new one appears only when it is whole."""
    if layout.root.exists() and any(layout.root.iterdir()):
        raise BadInputError(f"{layout.root} is not empty; move it away, or name another folder with --dir")
    layout.root.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=layout.root.parent, prefix=".new-") as scratch:
        (new := Path(scratch, "instance")).mkdir(0o700)
        try:
            was = _unpack(file, new)
        except (tarfile.TarError, EOFError, zlib.error, ValueError, LookupError, TypeError) as error:
            raise BadInputError(f"{file} is not a whole backup of Kuntur's: {error}") from None
        new.replace(layout.root)
    return was


def _unpack(file: Path, folder: Path) -> Path:
    with tarfile.open(file, "r:gz") as archive:
        manifest, *members = archive.getmembers()
        if manifest.name != _MANIFEST or not (content := archive.extractfile(manifest)):
            raise ValueError(f"it has no {_MANIFEST}")
        facts = json.load(content)
        if facts["format"] > FORMAT:
            raise KunturError(f"{file} was written by a newer Kuntur; upgrade to restore it")
        for member in members:
            name = PurePosixPath(member.name)
            if not (member.isfile() or member.isdir()) or name.is_absolute() or ".." in name.parts:
                raise ValueError(f"{member.name} is a link, or lies outside the instance")
            member.mode &= 0o1777
        for owner in {each.uname for each in members if each.uname.startswith("kuntur") and os.getuid() == 0}:
            provided_account(owner, "[accounts]")  # files go to their owners by name
        archive.extraction_filter = lambda member, _: member
        archive.extractall(folder, members)
        while archive.fileobj and archive.fileobj.read(1 << 20):  # gzip's checksum comes last
            pass
    return Path(facts["folder"])
