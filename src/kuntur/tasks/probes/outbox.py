"""Alerts that wait for delivery. Each is written in the transaction that changes the state that it tells of."""

import json
import secrets
import socket
import sqlite3
from dataclasses import asdict
from datetime import UTC, datetime

from kuntur.tasks.probes.config import AlertsConfig
from kuntur.tasks.probes.flapping import Watch, observe
from kuntur.tasks.probes.result import Result, Status

_MOST = 2000


def note(
    db: sqlite3.Connection,
    alerts: AlertsConfig,
    source: str,
    name: str,
    result: Result,
    now: float,
    confirm: int = 1,
) -> bool:
    """Takes in the state of a probe or a daemon. Returns whether a change awaits confirmation."""
    row = db.execute("SELECT watch FROM watches WHERE source = ? AND name = ?", (source, name)).fetchone()
    before = _watch(row[0]) if row else Watch()
    after, kind = observe(before, result.status, now, confirm, alerts.calm)
    if after != before:
        db.execute("REPLACE INTO watches VALUES (?, ?, ?)", (source, name, json.dumps(asdict(after))))
    if kind:
        post(db, alerts, alert_of(source, name, result, now, kind, before.state))
    return after.doubts > 0


def alert_of(
    source: str, name: str, result: Result, now: float, kind: str, previous: Status
) -> dict[str, str]:
    return {
        "id": secrets.token_hex(16),
        "time": f"{datetime.fromtimestamp(now, UTC):%Y-%m-%dT%H:%M:%SZ}",
        "host": socket.gethostname(),
        "source": source,
        "name": name,
        "kind": kind,
        "status": result.status,
        "previous": previous,
        "summary": result.summary,
        "details": result.details,
    }


def post(db: sqlite3.Connection, alerts: AlertsConfig, alert: dict[str, str]) -> None:
    rows = [(channel, json.dumps(alert)) for channel in alerts.channels]
    db.executemany("INSERT INTO alerts (channel, alert) VALUES (?, ?)", rows)
    db.execute("DELETE FROM alerts WHERE id <= (SELECT max(id) FROM alerts) - ?", (_MOST,))


def _watch(text: str) -> Watch:
    fields = json.loads(text)
    changes = tuple((at, Status(state)) for at, state in fields["changes"])
    return Watch(
        Status(fields["state"]), fields["doubts"], changes, tuple(fields["times"]), fields["flapping"]
    )
