"""The history, and the alerts that come of it."""

import json
import time

import pytest
from support.webhook import Webhook

from kuntur.app.config import Config
from kuntur.app.layout import Layout
from kuntur.app.probes_plan import prepared_plan
from kuntur.tasks.probes.delivery import deliver_next
from kuntur.tasks.probes.flapping import Watch, observe
from kuntur.tasks.probes.history import History
from kuntur.tasks.probes.ledger import Ledger
from kuntur.tasks.probes.result import Measure, Result, Status

STATES = {state[0]: state for state in Status}


@pytest.mark.parametrize(
    ("runs", "told"),
    [
        ("OOOO", ""),
        ("OCOCOCOC", ""),
        ("OCCCCCCOOO", "change C, change O"),
        ("WCWCWCWC", "change C"),
        ("WWOO" * 20 + "O" * 40, "change W, change O, change W, flapping O, settled O"),
        ("WWOO" * 5 + "CCOO" * 5 + "C" * 40, "change W, change O, change W, flapping O, change C, settled C"),
        (("CC" + "O" * 40) * 3, ", ".join(["change C, change O"] * 3)),
    ],
)
def test_a_change_is_told_once_and_flapping_is_not(runs, told):
    watch, alerts = Watch(), []
    for minute, letter in enumerate(runs):
        watch, kind = observe(watch, STATES[letter], minute * 60, confirm=2, calm=1800)
        alerts += [f"{kind} {letter}"] * bool(kind)
    assert ", ".join(alerts) == told


def ledger_for(folder, alerts=None, **keys):
    config = Config.model_validate({"probes": {"a": {"command": "true", **keys}}, "alerts": alerts})
    plan = prepared_plan(config, None, Layout(folder))
    return plan, plan.probes["a"], Ledger(plan)


def test_history_is_bounded(tmp_path):
    plan, probe, ledger = ledger_for(tmp_path, keep=20)
    ledger.db.execute("PRAGMA synchronous = OFF")
    pages = []
    for number in range(400):
        status = Status.OK if number < 350 else Status.WARNING
        ledger.record(probe, Result(status, "s", "x" * 3000, (Measure("n", number),)), number, number + 1)
        pages.append(ledger.db.execute("PRAGMA page_count").fetchone()[0])
    assert pages[-1] <= pages[40] + 2
    history = History(plan.folder)
    assert history.series("a") == {"n": [(number, number) for number in range(380, 400)]}
    (state,) = history.latest(now=401)
    assert (state.status, state.since, state.stopped) == (Status.WARNING, 350, False)
    (state,) = history.latest(now=600 + 60 + 121)
    assert (state.status, state.stopped) == (Status.UNKNOWN, True)


def test_each_channel_is_retried_by_itself_and_output_stays_text(tmp_path, open_folder):
    open_folder.chmod(0o777)
    (tmp_path / "token").write_text("sesame\n")
    summary = '<!channel> @all $(touch x) "quoted"'
    command = ["sh", "-c", 'echo "$KUNTUR_ALERT_STATUS" >> "$0"; cat >> "$0"', str(open_folder / "mail")]
    with Webhook() as webhook:
        alerts = {"webhook": webhook.url, "token_file": tmp_path / "token", "command": command, "confirm": 1}
        plan, probe, ledger = ledger_for(tmp_path, alerts)
        webhook.status = 500
        for status in (Status.CRITICAL, Status.OK):
            ledger.record(probe, Result(status, summary), time.time(), time.time())
        while deliver_next(plan, ledger.db):
            pass
        assert History(plan.folder).undelivered() == [("webhook", 2, "127.0.0.1 answered 500")]
        webhook.status = 200
        ledger.enrol(time.time())
        while deliver_next(plan, ledger.db):
            pass
    assert webhook.told("a") == [("change", "CRITICAL"), ("change", "OK")]
    assert webhook.headers["Authorization"] == "Bearer sesame"
    assert webhook.taken[0]["summary"] == summary
    assert "<!" not in webhook.taken[0]["text"] and "@all" not in json.dumps(webhook.taken[0]["text"])
    lines = (open_folder / "mail").read_text().splitlines()
    assert lines[::2] == ["CRITICAL", "OK"] and lines[1].endswith(f"is CRITICAL: {summary}")
