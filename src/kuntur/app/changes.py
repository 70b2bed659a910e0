"""Files as they should be: the difference from how they are, and making all of the changes or none."""

import contextlib
import difflib
import stat
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from kuntur.policy.host import File, Folder, Fragment


@dataclass(frozen=True)
class Change:
    path: Path
    old: File | Folder | None
    new: File | Folder | None

    @property
    def action(self) -> str:
        return "change" if self.old and self.new else "add" if self.new else "remove"

    @property
    def texts(self) -> tuple[str, str]:
        old, new = (each.text if isinstance(each, File) else "" for each in (self.old, self.new))
        return old, new

    def diff(self) -> Iterator[str]:
        for mark, each in (("---", self.old), ("+++", self.new)):
            owner = f", owner {each.owner}" if each and each.owner >= 0 else ""
            slash = "/" * isinstance(each, Folder)
            yield f"{mark} {self.path}{slash}\t(mode {each.mode:o}{owner})" if each else f"{mark} /dev/null"
        if any(isinstance(each, File) and not each.mode & stat.S_IROTH for each in (self.old, self.new)):
            yield "(a private file; its content is not shown)"
        else:
            old, new = self.texts
            yield from list(difflib.unified_diff(old.splitlines(), new.splitlines(), lineterm=""))[2:]


def changes_for(states: Mapping[Path, File | Folder | None]) -> tuple[Change, ...]:
    return tuple(filter(_differs, (Change(path, _found(path), new) for path, new in states.items())))


@contextlib.contextmanager
def making(changes: Sequence[Change]) -> Iterator[None]:
    """If one fails, or the block does, all are undone."""
    done: list[Change] = []
    try:
        for change in changes:
            put(change.path, change.new)
            done.append(change)
        yield
    except BaseException:
        for change in reversed(done):
            with contextlib.suppress(OSError):
                put(change.path, change.old)
        raise


def put(path: Path, state: File | Folder | None) -> None:
    if state:
        Fragment(files={path: state}).write_files()
    elif path.is_dir():
        path.rmdir()
    else:
        path.unlink(missing_ok=True)


def _found(path: Path) -> File | Folder | None:
    if not path.exists():
        return None
    facts = path.stat()
    mode, owner = stat.S_IMODE(facts.st_mode), facts.st_uid
    return Folder(mode, owner) if path.is_dir() else File(path.read_text(errors="replace"), mode, owner)


def _differs(change: Change) -> bool:
    old, new = change.old, change.new
    if not (old and new):
        return old != new
    return len({*change.texts}) > 1 or old.mode != new.mode or new.owner not in (-1, old.owner)
