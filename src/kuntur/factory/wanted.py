"""The VOs' files that requests name, and the shelf lacks. The HTTP server takes an upload of these alone."""

import logging
import re
import time
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from kuntur.core.files import private_folder
from kuntur.core.messages import Request

log = logging.getLogger(__name__)

_MOST = 20  # for one VO, at a time
_MOST_A_DAY = 10 * 1024**3
_LEAST_COST = 1024**2  # so that small files have a limit too


class Wanted:
    def __init__(self, shelf: Path, marks: Path) -> None:
        self._shelf, self._marks = shelf, private_folder(marks)
        self._by_vo: dict[str, set[str]] = {}
        self._arrived: defaultdict[str, list[tuple[float, int]]] = defaultdict(list)
        for stale in marks.iterdir():
            stale.unlink()

    def lacking(self, vo: str, requests: Iterable[Request]) -> dict[str, tuple[str, ...]]:
        """By entry."""
        named = [
            (each.entry, each.payload.files) for each in requests if each.payload.files and each.pressure
        ]
        missing = {digest for digest in {d for _, files in named for d in files} if not self._has(digest)}
        before = set().union(*self._by_vo.values())
        most = _MOST if self._may_send(vo) else 0
        self._by_vo[vo] = {digest for digest in sorted(missing)[:most] if _is_digest(digest)}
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

    def _may_send(self, vo: str) -> bool:
        """The disk is everyone's."""
        now = time.time()
        new = [(now, (self._shelf / d).stat().st_size) for d in self._by_vo.get(vo, ()) if self._has(d)]
        self._arrived[vo] = [each for each in self._arrived[vo] if each[0] > now - 86400] + new
        may = not vo or sum(max(size, _LEAST_COST) for _, size in self._arrived[vo]) < _MOST_A_DAY
        if new and not may:
            log.warning("%s has sent its 10 GB of files for the day", vo)
        return may

    def _has(self, digest: str) -> bool:
        return _is_digest(digest) and (self._shelf / digest).exists()


def _is_digest(text: str) -> bool:
    return bool(re.fullmatch("[0-9a-f]{64}", text))
