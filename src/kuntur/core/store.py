"""A role's state: one SQLite file, with a schema version."""

import sqlite3
from collections.abc import Sequence
from pathlib import Path

from kuntur.core.errors import KunturError


def open_store(path: Path | None, migrations: Sequence[str]) -> sqlite3.Connection:
    """Version n is the first n migrations, so a released one is never edited. With no path it is in memory."""
    if path and not path.exists():
        path.touch(mode=0o600)
    db = sqlite3.connect(path or ":memory:", timeout=30)
    db.row_factory = sqlite3.Row
    db.execute("PRAGMA journal_mode = WAL")
    version = db.execute("PRAGMA user_version").fetchone()[0]
    if version > len(migrations):
        raise KunturError(f"{path} was written by a newer Kuntur (format {version}); upgrade to open it")
    for number, migration in enumerate(migrations[version:], start=version + 1):
        db.executescript(f"BEGIN IMMEDIATE; {migration}; PRAGMA user_version = {number}; COMMIT")
    return db
