"""The store as this host last saw it, with one small file for each user that the lookup reads."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

_SCHEDD = re.compile(r"[\w@+][\w.@+-]{0,254}", re.ASCII)


class Assignment(NamedTuple):
    current: str
    old: tuple[str, ...] = ()  # where the user may still have jobs
    since: float = 0

    @property
    def line(self) -> str:
        return " ".join((self.current, *self.old))

    def moved(self, schedd: str, now: float) -> "Assignment":
        if schedd == self.current:
            return self
        return Assignment(schedd, tuple(each for each in (self.current, *self.old) if each != schedd), now)


def is_schedd_name(name: str) -> bool:
    return bool(_SCHEDD.fullmatch(name))


def is_user_name(name: str) -> bool:
    return name.isprintable() and 0 < len(name.encode()) < 256 and "/" not in name and name[0] != "."


def parsed(current: str, old: str = "", since: float = 0) -> Assignment | None:
    """None for text that names no schedd."""
    current, others = current.strip(), dict.fromkeys(old.replace(",", " ").split())
    if not is_schedd_name(current):
        return None
    return Assignment(
        current, tuple(each for each in others if each != current and is_schedd_name(each)), since
    )


class Lines:
    """A folder of one-line files that all may read. They are not synced: one that a crash empties is written again."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._new = folder, folder / ".new"
        self._make_folder()
        self._lines = {name: self.read(name) for name in os.listdir(folder) if is_user_name(name)}

    def _make_folder(self) -> None:
        self._folder.mkdir(exist_ok=True)
        self._folder.chmod(0o755)

    def read(self, name: str) -> str:
        try:
            return (self._folder / name).read_text(errors="replace").strip()
        except FileNotFoundError:
            return ""

    def found(self) -> Mapping[str, str]:
        return self._lines

    def put(self, name: str, line: str, *, look: bool = False) -> None:
        """An empty line removes the file. Without `look` the file is taken to be as it was left."""
        if line == (self.read(name) if look else self._lines.get(name, "")):
            return
        if line:
            if not self._folder.exists():
                self._make_folder()
            with open(self._new, "w") as new:
                os.fchmod(new.fileno(), 0o644)
                new.write(line + "\n")
            os.replace(self._new, self._folder / name)
        else:
            (self._folder / name).unlink(missing_ok=True)
        self._lines[name] = line


class Known:
    def __init__(self, state: Path) -> None:
        self._files = Lines(state / "users")
        found = ((user, parsed(line.partition(" ")[0], line)) for user, line in self._files.found().items())
        self.users = {user: assignment for user, assignment in found if assignment}
        self.closed = frozenset[str]()

    def learn(self, user: str, assignment: Assignment | None, *, look: bool = False) -> None:
        self._files.put(user, assignment.line if assignment else "", look=look)
        if assignment:
            self.users[user] = assignment
        else:
            self.users.pop(user, None)
