"""Delivering alerts: in order for each channel, and again until one is taken."""

import html
import json
import logging
import sqlite3
import time
from pathlib import Path
from urllib.parse import urlsplit

from filelock import FileLock, Timeout

from kuntur.core.errors import KunturError
from kuntur.core.text_files import text_of
from kuntur.tasks.probes.config import AlertsConfig
from kuntur.tasks.probes.plan import Plan
from kuntur.tasks.probes.result import plain

log = logging.getLogger(__name__)

_LONGEST_PAUSE = 300
_WORDING = {
    "change": "is {status}",
    "flapping": "is flapping, now {status}",
    "settled": "has settled as {status}",
    "notice": "has news",
}


def headline(alert: dict[str, str]) -> str:
    what = _WORDING[alert["kind"]].format(status=alert["status"])
    return f"{alert['source']} {alert['name']} on {alert['host']} {what}: {alert['summary']}"


def deliver_next(plan: Plan, db: sqlite3.Connection) -> bool:
    """Tries the oldest of each channel. Returns whether any was taken."""
    try:
        with FileLock(plan.folder / "delivery.lock", mode=0o600, blocking=False):
            return sum(_try(plan, db, each) for each in (plan.alerts.channels if plan.alerts else ())) > 0
    except Timeout:
        return False


def _try(plan: Plan, db: sqlite3.Connection, channel: str) -> bool:
    query = "SELECT * FROM alerts WHERE channel = ? AND delivered IS NULL ORDER BY id LIMIT 1"
    row = db.execute(query, (channel,)).fetchone()
    if not row or row["retry_at"] > time.time():
        return False
    alert, error = json.loads(row["alert"]), ""
    try:
        send(plan, channel, alert)
        log.info("told the %s: %s", channel, headline(alert))
    except KunturError as failure:
        error = plain(str(failure), 600)
        log.warning("cannot deliver an alert: %s", error)
    now = time.time()
    with db:
        db.execute(
            "UPDATE alerts SET attempts = attempts + 1, error = ?, delivered = ?, retry_at = ? WHERE id = ?",
            (
                error,
                None if error else now,
                now + min(2 ** min(row["attempts"], 20), _LONGEST_PAUSE),
                row["id"],
            ),
        )
    return not error


def send(plan: Plan, channel: str, alert: dict[str, str]) -> None:
    assert plan.alerts
    if channel == "webhook":
        return _post(plan.alerts, alert)
    assert plan.alerts_launcher
    variables = {f"KUNTUR_ALERT_{key.upper()}": value for key, value in alert.items()}
    text = f"{headline(alert)}\n\n{alert['details']}".strip() + "\n"
    outcome = plan.alerts_launcher.run(plan.alerts.command, plan.alerts.timeout, variables, text)
    if outcome.status:
        why = f"no answer within {plan.alerts.timeout} s" if outcome.timed_out else outcome.complaint
        raise KunturError(f"{Path(plan.alerts.command[0]).name} failed: {why}")
    return None


def token_in(file: Path) -> str:
    token = text_of(file).strip()
    if len(token.split()) != 1 or not (token.isascii() and token.isprintable()):
        raise KunturError(f"{file} does not hold one token and nothing else")
    return token


def _post(config: AlertsConfig, alert: dict[str, str]) -> None:
    import httpx  # slow to import

    url = str(config.webhook)
    host = str(urlsplit(url).hostname)  # the rest of it may be a secret
    # Chat servers show `text`, and would take a probe's words for links and mentions.
    body = alert | {"text": html.escape(headline(alert), quote=False).replace("@", "@\u200b")}
    headers = {"Idempotency-Key": alert["id"]}
    if config.token_file:
        headers["Authorization"] = f"Bearer {token_in(config.token_file)}"
    proxied = host not in ("localhost", "::1") and not host.startswith("127.")
    try:
        with httpx.stream(
            "POST", url, json=body, headers=headers, timeout=config.timeout, trust_env=proxied
        ) as answer:
            if not answer.is_success:
                raise KunturError(f"{host} answered {answer.status_code}")
    except (httpx.HTTPError, httpx.InvalidURL, UnicodeError) as error:
        raise KunturError(f"{host}: {error or type(error).__name__}") from None
