"""Reading files on from where the ledger stopped. A cursor moves in the transaction that stores what it passed."""

import gzip
import hashlib
import os
import re
import stat
import time
import zlib
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from io import BufferedIOBase
from itertools import chain, islice
from pathlib import Path
from typing import Any

from kuntur.accounting.ahead import ahead
from kuntur.accounting.formats import Format, Formats
from kuntur.accounting.intake import Intake
from kuntur.core.errors import BadInputError

_PIECE = 4 << 20
_PIECES_AT_ONCE = 16
_LARGEST_RECORD = 16 << 20
_HEAD, _SAMPLE = 1 << 16, 4096
_QUIET = 60  # after which nobody is taken to be writing a dump
_FILES_AT_ONCE = 1000
_ROTATED = r"[.-]\d[\dT-]*(\.gz)?|\.old|\.gz"
_PER_JOB = re.compile(r"history\.(\d+\.\d+|.+#\d+\.\d+#\d+)")


def take_path(intake: Intake, formats: Formats, path: Path, may_be_missing: bool = False) -> None:
    """A folder's files, or a file with its rotations."""
    is_folder = path.is_dir()
    if not is_folder and not _PER_JOB.fullmatch(path.name):
        if path.exists() or not may_be_missing:
            _take_file(intake, formats, path)  # first, so that if it is rotated just now it is not missed
        if not path.parent.is_dir():
            return
        pattern = re.compile(re.escape(path.name) + f"({_ROTATED})")
        files: Iterator[Path] = (
            each for each in _listing(path.parent, intake) if pattern.fullmatch(each.name)
        )
    else:
        files = _listing(path, intake) if is_folder else iter([path])
    while some := sorted(islice(files, _FILES_AT_ONCE)):
        _take_per_job_files(intake, formats, [each for each in some if _PER_JOB.fullmatch(each.name)])
        for file in (each for each in some if not _PER_JOB.fullmatch(each.name)):
            _take_file(intake, formats, file, is_named=False)


def _listing(folder: Path, intake: Intake) -> Iterator[Path]:
    with intake.trying(folder), os.scandir(folder) as entries:
        yield from (Path(entry) for entry in entries if entry.is_file() and not entry.name.startswith("."))


class _Cursor:
    """It follows a file that is renamed. One that was cut, replaced or edited is read anew, which doubles nothing."""

    def __init__(self, intake: Intake, path: Path, status: os.stat_result) -> None:
        self._db, self._path, self._size = intake.ledger.db, path, status.st_size
        self._file, self._stamp = f"{status.st_dev}:{status.st_ino}", f"{status.st_size}:{status.st_mtime_ns}"
        query = "SELECT path, stamp, offset, digest FROM cursors WHERE file = ?"
        self._was = self._db.execute(query, [self._file]).fetchone() or ("", "", 0, "")
        self.is_done = self._was[:2] == (os.fsencode(path.absolute()), self._stamp)

    def start(self, stream: BufferedIOBase) -> int:
        _, stamp, offset, digest = self._was
        is_edited = stamp != self._stamp and stamp.startswith(f"{self._size}:")
        return 0 if is_edited or _digest(stream, offset) != digest else offset

    def move(self, stream: BufferedIOBase | None, offset: int, *, is_done: bool) -> None:
        digest = _digest(stream, offset) if stream else ""
        row = [self._file, os.fsencode(self._path.absolute()), self._stamp * is_done, offset, digest]
        self._db.execute("REPLACE INTO cursors VALUES (?, ?, ?, ?, ?)", row)


def _digest(stream: BufferedIOBase, offset: int) -> str:
    """Of the file's beginning, and of what lies just before the offset."""
    digest, size, place = hashlib.sha256(), min(offset, _SAMPLE), stream.tell()
    for start in (0, offset - size):
        stream.seek(start)
        digest.update(stream.read(size))
    stream.seek(place)
    return digest.hexdigest()[:16]


def _take_per_job_files(intake: Intake, formats: Formats, files: list[Path]) -> None:
    """HTCondor renames each into place, whole. A copy may still be on its way."""
    texts, cursors = [], []
    for file in files:
        with intake.trying(file):
            if not (cursor := _Cursor(intake, file, file.stat())).is_done:
                with file.open("rb") as stream:
                    text = stream.read(_LARGEST_RECORD)
                if not text.endswith((b"\n", b'"')) and time.time() < file.stat().st_mtime + _QUIET:
                    intake.notes.append(f"{file}: its last line has no end yet, and waits for it")
                    continue
                texts.append(text)
                cursors.append(cursor)
    if texts:
        with intake.ledger.transaction():
            intake.take(formats.ads(b"\n\n".join(texts)), str(files[0].parent))
            for cursor in cursors:
                cursor.move(None, 0, is_done=True)


def _take_file(intake: Intake, formats: Formats, path: Path, is_named: bool = True) -> None:
    with intake.trying(path, is_named), path.open("rb") as raw:
        status = os.fstat(raw.fileno())
        cursor = _Cursor(intake, path, status) if stat.S_ISREG(status.st_mode) else None  # or else a pipe
        if not (cursor and cursor.is_done):
            is_quiet = not cursor or time.time() > status.st_mtime + _QUIET
            try:
                stream = gzip.GzipFile(fileobj=raw) if path.suffix == ".gz" else raw
                _Reading(intake, path, stream, cursor, is_quiet).read(formats)
            except (EOFError, zlib.error, gzip.BadGzipFile) as error:
                raise BadInputError(f"cannot unpack it: {error}") from None


@dataclass
class _Reading:
    intake: Intake
    path: Path
    stream: BufferedIOBase
    cursor: _Cursor | None
    is_quiet: bool
    offset: int = 0
    before: bytes = b""  # some of what lies before the offset
    rest: bytes = b""  # what has been read after it

    def read(self, formats: Formats) -> None:
        self.rest = self.stream.read(_HEAD)
        if not (
            form := formats.of(self.rest + b"\n" * (self.is_quiet or len(self.rest) == _HEAD), self.path.name)
        ):
            state = "its first record has no end yet" if self.rest.strip() else "it is empty"
            self.intake.notes.append(f"{self.path}: {state}")
            return
        seekable = None if self.path.suffix == ".gz" else self.stream
        if self.cursor and seekable and (offset := self._take_bulk(form, self.cursor)):
            self.stream.seek(max(offset - _HEAD, 0))
            self.offset, self.before, self.rest = offset, self.stream.read(min(offset, _HEAD)), b""
        is_last = False
        while not is_last:
            with self.intake.ledger.transaction():
                is_last = any(self._take_piece(form) for _ in range(_PIECES_AT_ONCE))
                is_done = is_last and (not self.rest.strip() or self._take_rest(form))
                if self.cursor:  # it stays before a last record that has no end, in case that grows
                    self.cursor.move(seekable, self.offset, is_done=is_done)

    def _take_bulk(self, form: Format, cursor: _Cursor) -> int:
        """All but the end of a long file of ads, on two cores. Returns where to go on."""
        offset, file = cursor.start(self.stream), self.stream.fileno()
        if not (ads := form.ads) or os.fstat(file).st_size - offset < 4 * _PIECE:
            return offset

        def scans(at: int) -> Iterator[tuple[int, tuple[Any, ...]]]:
            while len(piece := os.pread(file, _PIECE, at)) == _PIECE and (size := form.whole(piece, False)):
                yield size, ads.scan(piece[:size])
                at += size

        with closing(ahead(scans(offset))) as scanned:
            for first in scanned:
                with self.intake.ledger.transaction():
                    for size, columns in chain([first], islice(scanned, _PIECES_AT_ONCE - 1)):
                        text = partial(os.pread, file, size, offset)
                        self.intake.take(ads.harvest(columns, text), str(self.path))
                        offset += size
                    cursor.move(self.stream, offset, is_done=False)
        return offset

    def _take_piece(self, form: Format) -> bool:
        """Whether it was the last."""
        more = self.stream.read(_PIECE)
        piece, is_last = self.rest + more, len(more) < _PIECE
        end = form.whole(piece, is_last)
        if not end and len(piece) > _LARGEST_RECORD:
            raise BadInputError(f"the record at byte {self.offset:,} is larger than the limit of 16 MB")
        piece, self.rest = piece[:end], piece[end:]
        self.intake.take(form.read(piece), str(self.path))
        self.offset, self.before = self.offset + end, piece[-_HEAD:] or self.before
        return is_last

    def _take_rest(self, form: Format) -> bool:
        note, looks_whole = (
            f"{self.path}: its last record has no end",
            form.looks_whole(self.before, self.rest),
        )
        if form.always_ended and not looks_whole:
            self.intake.notes.append(f"{note} yet, and waits for it")
            return False
        harvest = form.read(self.rest + b"\n")
        if not looks_whole or (not self.before and not harvest.jobs):
            if not self.is_quiet:
                self.intake.notes.append(
                    f"{note} yet, and waits; if it is complete, put a blank line after it"
                )
                return False
            self.intake.notes.append(f"{note}, and may have been cut short")
        self.intake.take(harvest, str(self.path))
        return True


def forget_lost_files(intake: Intake) -> None:
    """A renamed file has its new name by now. At worst, one is read again."""
    db = intake.ledger.db
    with intake.ledger.transaction():
        db.create_function("is_there", 1, os.path.exists)
        db.execute("DELETE FROM cursors WHERE NOT is_there(path)")
