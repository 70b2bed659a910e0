"""What a released Kuntur stored opens whole."""

import contextlib
import json
import shutil
import sqlite3
from pathlib import Path

import pytest

from kuntur.app.instance import Instance
from kuntur.app.layout import Layout
from kuntur.factory import ledger
from kuntur.factory.records import Pilot


def holds(new, old):
    if isinstance(old, dict):
        return all(holds(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return all(holds(*pair) for pair in zip(new, old, strict=True))
    return old in (new, isinstance(new, dict) and new["file"])  # a script is now a table


@pytest.mark.parametrize("name", ["instance-1.json", "instance-1-gateway.json"])  # of 0.1 and of 0.2
def test_an_instance_record_opens_whole(tmp_path, name):
    layout = Layout(tmp_path)
    shutil.copy(Path(__file__).with_name(name), layout.record)
    stored = json.loads(layout.record.read_text()) | {"folder": str(tmp_path)}
    instance = Instance.load(layout)
    assert holds(instance.model_dump(mode="json"), stored)
    assert instance.ports == {key: port for key, port in stored.items() if key.endswith("port")}


def test_a_pilot_ledger_of_format_2_opens_whole(tmp_path):
    stored = {"id": "a.0", "entry": "here", "vo": "vo", "group": "main", "site": "s", "submitted": 1.0}
    stored |= {"phase": "running", "served": "bio", "cpus": 8, "reported": 5.0, "log": "so far"}
    with contextlib.closing(sqlite3.connect(tmp_path / "db")) as db, db:
        db.executescript(";".join([*ledger._MIGRATIONS[:2], "PRAGMA user_version = 2"]))
        row = vars(Pilot(**stored))
        columns = [name for _, name, *_ in db.execute("PRAGMA table_info(pilots)")]
        db.execute(f"INSERT INTO pilots VALUES ({', '.join('?' * len(columns))})", [row[c] for c in columns])
    assert ledger.Ledger(tmp_path / "db").live() == [Pilot(**stored)]
