"""An instance's state and keys in one file, taken while it runs, and an instance made from such a file."""

import contextlib
import io
import itertools
import json
import os
import re
import shutil
import sqlite3
import stat
import tarfile
import tempfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath

from pydantic import BaseModel

from kuntur.app.instance import Instance
from kuntur.app.layout import Layout
from kuntur.app.prepare import claim_folder
from kuntur.core.accounts import provided_account
from kuntur.core.errors import BadInputError, KunturError

FORMAT = 1
COPIES = "restored"  # the files from outside the instance's folder
_MANIFEST = "kuntur-backup.json"
_LARGEST_NAMED_FILE = 16 * 1024**2
_DEEPEST = 100
# Logs, caches, jobs' own folders, and what only a running process needs.
_LEFT_OUT = re.compile(
    r"(condor|gateway/condor|worker)/(log|lock|execute|runs|policy/[^/]+-credentials)"
    rf"|gateway/(sessions|state/cache)|factory/jobs|daemons/[^/]+/(work|data)|lost\+found|{COPIES}"
    r"|.*(\.(lock|stderr|ready|db-wal|db-shm)|/\.new-[^/]*|/\.schedd_address|/gateway\.log[^/]*)"
)
_OF_A_JOB = re.compile(r"(gateway/)?condor/spool\d*/\d+/")  # where any name may be a user's
_STORE = re.compile(r"(\w+|gateway/state)/\w+\.db")


def back_up(layout: Layout, file: Path, warn: Callable[[str], None]) -> int:
    """Returns how many files it holds. `file` appears only when it is whole."""
    instance = Instance.load(layout)
    if instance is None and not any(layout.root.glob("*/*.db")):
        raise KunturError(f"there is no instance in {layout.root}")
    if file.resolve().is_relative_to(layout.root):
        raise BadInputError(f"{file} is inside the instance's folder; name a place outside it")
    if file.is_symlink() or (file.exists() and not file.is_file()):
        raise BadInputError(
            f"{file} is a link, a pipe or a device, which the backup would replace; name a file"
        )
    if not os.access(file.parent, os.W_OK):
        raise BadInputError(f"{file.parent} is not a folder that you can write to")
    with tempfile.TemporaryDirectory(dir=file.parent, prefix=".new-") as scratch:
        new = Path(scratch, "backup")
        new.touch(0o600)
        with tarfile.open(new, "w:gz", compresslevel=1, dereference=True) as archive:
            text = json.dumps({"format": FORMAT, "folder": str(layout.root)}).encode()
            manifest = tarfile.TarInfo(_MANIFEST)
            manifest.size = len(text)
            archive.addfile(manifest, io.BytesIO(text))
            files = itertools.chain(_walk(layout.root, "", warn), _named_files(instance) if instance else ())
            count = sum(_add(archive, path, name, layout, Path(scratch, "copy")) for path, name in files)
        with new.open("rb") as whole:
            os.fsync(whole.fileno())
        new.replace(file)
    return count


def _walk(folder: Path, prefix: str, warn: Callable[[str], None]) -> Iterator[tuple[Path, str]]:
    """Links are followed only at the top, where they are Kuntur's own. Below, a job may make one at any moment.

    So each path is that of a descriptor, which stays with its file whatever happens to the name.
    """
    for child in sorted(os.listdir(folder)):
        name = prefix + child
        if not (is_a_jobs := _OF_A_JOB.match(name)) and _LEFT_OUT.fullmatch(name):
            continue
        try:
            descriptor = os.open(folder / child, os.O_PATH | (os.O_NOFOLLOW if prefix else 0))
        except FileNotFoundError:
            continue
        try:
            path, mode = Path(f"/proc/self/fd/{descriptor}"), os.fstat(descriptor).st_mode
            is_folder = stat.S_ISDIR(mode)
            if not (is_folder or stat.S_ISREG(mode)):
                continue
            if name.count("/") > _DEEPEST:
                warn(f"warning: {prefix[:100]}... is over {_DEEPEST} folders deep; the rest is left out")
                return
            if not os.access(path, os.R_OK | (os.X_OK if is_folder else 0)):
                if not is_a_jobs:
                    raise KunturError(f"cannot read {name} in the instance's folder")
                warn(f"warning: {name} cannot be read, and is left out")
                continue
            yield path, name
            if is_folder:
                yield from _walk(path, f"{name}/", warn)
        finally:
            os.close(descriptor)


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


def _add(archive: tarfile.TarFile, path: Path, name: str, layout: Layout, copy: Path) -> bool:
    """Through a copy, for a file may change as it is read. HTCondor's queue is a log, whole at any length."""
    try:
        member = archive.gettarinfo(path, name)
        if member.isdir():
            archive.addfile(member)
            return False
        if _STORE.fullmatch(name) and not name.startswith(COPIES):
            _snapshot(layout.root / name, copy)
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
    """Returns the folder that it was taken from. Its files appear only when all are whole."""
    if layout.root.exists() and {each.name for each in layout.root.iterdir()} - {"lost+found"}:
        raise BadInputError(f"{layout.root} is not empty; move it away, or name another folder with --dir")
    # One that exists stays, for it may be a mount point, or in a folder that only root may write to.
    is_new = not layout.root.exists()
    claim_folder(layout.root)
    try:
        with tempfile.TemporaryDirectory(dir=layout.root, prefix=".new-") as scratch:
            was = _unpack(file, Path(scratch))
            for each in sorted(Path(scratch).iterdir(), key=lambda path: path.name == layout.record.name):
                each.rename(layout.root / each.name)
    except (tarfile.TarError, EOFError, zlib.error, ValueError, LookupError, TypeError) as error:
        raise BadInputError(f"{file} is not a whole backup of Kuntur's: {error}") from None
    finally:
        if is_new and not any(layout.root.iterdir()):
            layout.root.rmdir()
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
