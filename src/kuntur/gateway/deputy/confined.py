"""Files in a session folder. No path and no link leads out of it, whatever the job does meanwhile."""

import contextlib
import errno
import os
import shutil
import stat
from collections.abc import Iterator
from typing import Any

MOST_ENTRIES = 100_000
_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


@contextlib.contextmanager
def _parent(root: str, name: str, *, create: bool = False) -> Iterator[tuple[int, str]]:
    """The open folder that holds it, and its name there. Links that stay inside are followed."""
    base = os.path.join(os.path.realpath(os.path.dirname(root)), os.path.basename(root))
    *folders, last = os.path.relpath(os.path.realpath(os.path.join(base, name)), base).split("/")
    if ".." in (*folders, last):
        raise OSError(errno.EACCES, "it leads out of the session directory")
    # A link that was put in since then stops the walk.
    with contextlib.ExitStack() as stack:
        folder = None
        for part in (base, *folders):
            if create:
                with contextlib.suppress(FileExistsError):
                    os.mkdir(part, 0o700, dir_fd=folder)
            folder = os.open(part, _FOLDER, dir_fd=folder)
            stack.callback(os.close, folder)
        assert folder is not None
        yield folder, last


@contextlib.contextmanager
def _open_folder(root: str, name: str) -> Iterator[int]:
    with _parent(root, name) as (parent, last):
        folder = os.open(last, _FOLDER, dir_fd=parent)
    try:
        yield folder
    finally:
        os.close(folder)


def open_file(root: str, name: str, flags: int, mode: int = 0o600) -> int:
    with _parent(root, name, create=bool(flags & os.O_CREAT)) as (folder, last):
        # Without O_NONBLOCK a named pipe would hold us for ever.
        file = os.open(last, flags | os.O_NOFOLLOW | os.O_NONBLOCK, mode, dir_fd=folder)
    kind = os.fstat(file).st_mode
    if not stat.S_ISREG(kind):
        os.close(file)
        raise OSError(
            *((errno.EISDIR, "Is a directory") if stat.S_ISDIR(kind) else (errno.EACCES, "Not a file"))
        )
    os.set_blocking(file, True)
    return file


def make_folder(root: str, name: str) -> None:
    with _parent(root, name, create=True) as (folder, last), contextlib.suppress(FileExistsError):
        os.mkdir(last, 0o700, dir_fd=folder)


def entry(root: str, name: str) -> list[Any]:
    """Its name, whether it is a folder, its size, and when it was last changed."""
    with _parent(root, name) as (folder, last):
        facts = os.stat(last, dir_fd=folder, follow_symlinks=False)
    if not stat.S_ISDIR(facts.st_mode) and not stat.S_ISREG(facts.st_mode):
        raise OSError(errno.EACCES, "Not a file")
    return [name, stat.S_ISDIR(facts.st_mode), facts.st_size, facts.st_mtime]


def entries(root: str, name: str, deep: bool) -> list[list[Any]]:
    """It, and then what is in it, less what cannot be served. Links to folders are not entered."""
    found = [entry(root, name)]
    waiting = [name] if found[0][1] else []
    while waiting:
        within = waiting.pop()
        with _open_folder(root, within) as folder:
            children = sorted((child.name, child.is_symlink()) for child in os.scandir(folder))
        if len(found) + len(children) > MOST_ENTRIES:
            raise OSError(errno.E2BIG, f"it holds more than the limit of {MOST_ENTRIES:,} files")
        for child, is_link in children:
            with contextlib.suppress(OSError):
                facts = entry(root, os.path.join(within, child))
                if child.isprintable() and not (facts[1] and is_link):
                    found.append(facts)
                    waiting += [facts[0]] * (deep and facts[1])
    return found


def remove(root: str, name: str) -> None:
    with _open_folder(root, os.path.dirname(name)) as folder:
        remove_tree(os.path.basename(name), folder)


def remove_tree(path: str, folder: int | None = None) -> None:
    """A link goes, not what it points to. A job may have closed its own folders."""
    if not stat.S_ISDIR(os.stat(path, dir_fd=folder, follow_symlinks=False).st_mode):
        os.unlink(path, dir_fd=folder)
        return
    os.chmod(path, 0o700, dir_fd=folder)
    for _, children, _, opened in os.fwalk(path, dir_fd=folder):
        for child in children:
            if not stat.S_ISLNK(os.stat(child, dir_fd=opened, follow_symlinks=False).st_mode):
                os.chmod(child, 0o700, dir_fd=opened)
    shutil.rmtree(path, dir_fd=folder)


def link_targets(root: str, names: list[str]) -> Iterator[str]:
    """What the links among these files, and in these folders, lead to inside."""
    base = os.path.realpath(root)
    for top in (os.path.join(base, name) for name in names):
        inside = (os.path.join(folder, file) for folder, _, files in os.walk(top) for file in files)
        for path in (top, *(() if os.path.islink(top) else filter(os.path.islink, inside))):
            yield os.path.relpath(os.path.realpath(path), base)
