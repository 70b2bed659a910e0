"""probes.db."""

import sqlite3
from pathlib import Path

from kuntur.core.store import open_store

# Several processes may find it new at once.
_MIGRATIONS = [
    """
    CREATE TABLE IF NOT EXISTS probes (
        name TEXT PRIMARY KEY, schedule TEXT NOT NULL, due REAL NOT NULL, deadline REAL NOT NULL,
        last INTEGER, since REAL);
    CREATE TABLE IF NOT EXISTS runs (
        id INTEGER PRIMARY KEY, probe TEXT NOT NULL, number INTEGER NOT NULL,
        started REAL NOT NULL, seconds REAL NOT NULL,
        status TEXT NOT NULL, summary TEXT NOT NULL, performance TEXT NOT NULL, details TEXT NOT NULL);
    CREATE UNIQUE INDEX IF NOT EXISTS runs_of_probe ON runs (probe, number);
    CREATE TABLE IF NOT EXISTS watches (
        source TEXT, name TEXT, watch TEXT NOT NULL, PRIMARY KEY (source, name));
    CREATE TABLE IF NOT EXISTS alerts (
        id INTEGER PRIMARY KEY, channel TEXT NOT NULL, alert TEXT NOT NULL, delivered REAL,
        attempts INTEGER NOT NULL DEFAULT 0, retry_at REAL NOT NULL DEFAULT 0, error TEXT NOT NULL DEFAULT '');
    CREATE INDEX IF NOT EXISTS alerts_waiting ON alerts (channel, id) WHERE delivered IS NULL
    """
]


def store_in(folder: Path) -> Path:
    return folder / "probes.db"


def connect(folder: Path) -> sqlite3.Connection:
    return open_store(store_in(folder), _MIGRATIONS)
