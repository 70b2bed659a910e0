"""The VOs' files that requests name, and the shelf lacks. The HTTP server takes an upload of these alone."""

import re
from collections.abc import Iterable
from pathlib import Path

from kuntur.core.files import private_folder
from kuntur.core.messages import Request

_MOST = 20  # for one VO, at a time


class Wanted:
    def __init__(self, shelf: Path, marks: Path) -> None:
        self._shelf, self._marks = shelf, private_folder(marks)
        self._by_vo: dict[str, set[str]] = {}
        for stale in marks.iterdir():
            stale.unlink()

    def lacking(self, vo: str, requests: Iterable[Request]) -> dict[str, tuple[str, ...]]:
        """By entry."""
        named = [
            (each.entry, each.payload.files) for each in requests if each.payload.files and each.pressure
        ]
        missing = {digest for digest in {d for _, files in named for d in files} if not self._has(digest)}
        before = set().union(*self._by_vo.values())
        self._by_vo[vo] = {digest for digest in sorted(missing)[:_MOST] if _is_digest(digest)}
        after = set().union(*self._by_vo.values())
        for digest in before - after:
            (self._marks / digest).unlink(missing_ok=True)
        for digest in after - before:
            (self._marks / digest).touch()
        lacks: dict[str, tuple[str, ...]] = {}
        for entry, files in named if missing else ():
            if absent := missing.intersection(files):
                lacks[entry] = tuple(sorted(absent.union(lacks.get(entry, ()))))
        return lacks

    def _has(self, digest: str) -> bool:
        return _is_digest(digest) and (self._shelf / digest).exists()


def _is_digest(text: str) -> bool:
    return bool(re.fullmatch("[0-9a-f]{64}", text))
