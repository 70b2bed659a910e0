"""What a command names may lie in a folder that is closed to its account, such as root's home.

It then gets a descriptor, which leads past the folders above and leaves the file's own mode in force.
"""

import contextlib
import os
import shutil
import stat
from collections.abc import Iterable, Sequence
from pathlib import Path

from kuntur.core.accounts import Account


def closed_to(account: Account, paths: Iterable[Path]) -> Path | None:
    """The first of these folders that it cannot enter, or programs that it cannot run."""
    groups = os.getgrouplist(account.name, account.gid)

    def is_closed(found: os.stat_result) -> bool:
        shift = 6 if found.st_uid == account.uid else 3 if found.st_gid in groups else 0
        return not found.st_mode >> shift & stat.S_IXOTH

    return next((path for path in paths if path.exists() and is_closed(path.stat())), None)


class Reach(contextlib.ExitStack):
    def __init__(self, account: Account, folder: Path) -> None:
        super().__init__()
        self._account, self._folder = account, folder
        self.files: dict[int, str] = {}  # with the name that each stands for
        self.variables: dict[str, str] = {}

    def command(self, program: Path, arguments: Sequence[str]) -> list[str]:
        if self._account.uid == os.getuid():
            return [str(program), *arguments]
        with program.open("rb") as file:
            first = file.readline(256)
        interpreter = os.fsdecode(first[2:]).strip().split(maxsplit=1) if first.startswith(b"#!") else []
        words = [self._program(program), *map(self._argument, arguments)]
        if interpreter and self._is_hidden(Path(interpreter[0])):
            return [self._program(Path(interpreter[0])), *interpreter[1:], *words]
        return words

    def with_names(self, text: str) -> str:
        for number, name in sorted(self.files.items(), reverse=True):
            text = text.replace(f"/proc/self/fd/{number}", name)
        return text

    def _is_hidden(self, program: Path) -> bool:
        real = program.resolve()
        return real.exists() and bool(closed_to(self._account, [*program.parents, *real.parents, real]))

    def _program(self, program: Path) -> str:
        real = program.resolve()
        if not self._is_hidden(program):
            return str(program)
        if closed_to(self._account, [real]):
            copy = self._hand_over(os.memfd_create(real.name), str(program))
            shutil.copyfile(real, copy)
            return copy
        if real.name.startswith("python") and any(real.parents[1].glob("lib/python3*/os.py")):
            return self._python(program, real)
        return self._way_to(program)

    def _python(self, program: Path, real: Path) -> str:
        """It needs its own libraries, and its virtual environment's."""
        home, packages = self._way_to(real.parents[1]), program.parents[1].glob("lib/python3*/site-packages")
        self.variables = {
            "PYTHONHOME": home,
            "PYTHONPATH": os.pathsep.join(map(self._way_to, packages)),
            "LD_LIBRARY_PATH": f"{home}/lib",
        }
        return f"{home}/{real.parent.name}/{real.name}"

    def _argument(self, word: str) -> str:
        """Never through a link, which the account itself may have made."""
        file = self._folder.resolve() / word
        if not os.path.isfile(file) or file.resolve() != file:
            return word
        above = file.parents if os.path.isabs(word) else file.parents[: len(Path(word).parts)]
        return self._way_to(file, os.O_NOFOLLOW) if closed_to(self._account, above) else word

    def _way_to(self, path: Path, flags: int = 0) -> str:
        return self._hand_over(os.open(path, os.O_PATH | flags), str(path))

    def _hand_over(self, descriptor: int, name: str) -> str:
        self.callback(os.close, descriptor)
        self.files[descriptor] = name
        return f"/proc/self/fd/{descriptor}"
