"""The bans that the admin's command keeps."""

import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from fcntl import LOCK_EX, flock
from pathlib import Path

from kuntur.auth.mapfiles import pattern_problem
from kuntur.auth.names import comparable
from kuntur.core.errors import BadInputError, KunturError
from kuntur.core.files import write_atomically

Ban = tuple[str, str, float]


class Bans:
    def __init__(self, file: Path) -> None:
        self.file = file

    def listing(self) -> list[Ban]:
        """Each pattern, with its reason and when it was added."""
        try:
            entries = json.loads(self.file.read_bytes())
            return [(str(ban["pattern"]), str(ban["reason"]), float(ban["time"])) for ban in entries]
        except FileNotFoundError:
            return []
        except OSError as error:
            raise KunturError(f"cannot read {self.file}: {error.strerror}") from None
        except (ValueError, KeyError, TypeError):
            raise KunturError(f"{self.file} is damaged; restore it, or remove it to lift its bans") from None

    def add(self, pattern: str, reason: str) -> None:
        pattern = pattern.strip()
        if problem := pattern_problem(pattern):
            raise BadInputError(problem)
        with self._locked():
            self._save([*self._without(pattern), (pattern, " ".join(reason.split()), time.time())])

    def remove(self, pattern: str) -> bool:
        with self._locked():
            rest = self._without(pattern.strip())
            if found := len(rest) < len(self.listing()):
                self._save(rest)
            return found

    def _without(self, pattern: str) -> list[Ban]:
        return [ban for ban in self.listing() if comparable(ban[0]).lower() != comparable(pattern).lower()]

    @contextmanager
    def _locked(self) -> Iterator[None]:
        # On the folder, for a lock file of root's would shut the service's account out.
        folder = os.open(self.file.parent, os.O_RDONLY | os.O_DIRECTORY)
        try:
            flock(folder, LOCK_EX)
            yield
        finally:
            os.close(folder)

    def _save(self, bans: list[Ban]) -> None:
        entries = [dict(zip(("pattern", "reason", "time"), ban, strict=True)) for ban in bans]
        write_atomically(self.file, json.dumps(entries, indent=1), owner=self.file.parent.stat().st_uid)
