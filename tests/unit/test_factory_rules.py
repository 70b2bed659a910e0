"""The factory's and the frontend's rules that need no daemon."""

import json
import random
import sqlite3
from dataclasses import replace

import pytest

from kuntur.app.config import load_config
from kuntur.auth.sealing import SealKey, seal
from kuntur.batch.backend import Cancel
from kuntur.core.accounts import Account
from kuntur.core.errors import BadInputError, KunturError
from kuntur.core.messages import TEST_GROUP, Health, Offer, Pilots, Request, Size
from kuntur.factory import ledger
from kuntur.factory.black_holes import Comparison, Run
from kuntur.factory.census import Census
from kuntur.factory.config import Downtime
from kuntur.factory.deadlines import dismissal
from kuntur.factory.records import Phase, Pilot
from kuntur.factory.vault import Vault
from kuntur.frontend.factories import Shares, by_entry, merged
from kuntur.frontend.unheard import Unheard
from kuntur.pilot.history import History
from kuntur.pilot.report import opened_answer, sealed_answer

DAY = 86400


def config_of(tmp_path, text):
    (tmp_path / "kuntur.toml").write_text(text)
    return load_config(tmp_path / "kuntur.toml")


def verdict(here, *others, running=()):
    comparison = Comparison()
    for number, runs in enumerate(others):
        comparison.note(("site", f"other{number}"), runs, running, 10)
    comparison.note(("site", "here"), here, [], 10)
    return comparison.verdict(("site", "here"), 10)


def runs(seconds, count=10, kind="a", ok=True):
    return [Run(kind=kind, seconds=seconds, ok=ok)] * count


def test_a_black_hole_shows_against_the_same_jobs_elsewhere():
    assert "sooner" in verdict(runs(5), runs(3600))
    assert "failed" in verdict(runs(1, ok=False), runs(1))
    assert "sooner" in verdict(runs(5), [], running=runs(600, 3)), "before any job has ended elsewhere"
    assert "sooner" in verdict(runs(5), runs(5, 1000), runs(3600, 2), runs(3600, 2)), (
        "a second one has one vote"
    )


@pytest.mark.parametrize(
    ("here", "others"),
    [
        (runs(0.1, 500), []),
        (runs(0.1, 500), [runs(1.5)]),
        (runs(1), [runs(3600, kind="b")]),
        (runs(1, ok=False), [runs(1, ok=False)]),
        (runs(5, 9), [runs(3600)]),
        (runs(5) + runs(3000, 1) + runs(5, 9), [runs(3600)]),
        (runs(1200), [runs(3600)]),
    ],
)
def test_short_or_failing_jobs_alone_are_no_sign(here, others):
    assert not verdict(here, *others)


@pytest.mark.parametrize("short_share", [0.05, 0.2, 0.5, 0.95])
def test_a_workload_of_long_and_short_jobs_bars_no_node(short_share):
    dice, comparison = random.Random(5), Comparison()
    for _ in range(3000):
        node, seconds = (
            ("site", str(dice.randrange(8))),
            dice.uniform(0, 3) if dice.random() < short_share else 3600,
        )
        comparison.note(node, [Run(kind="a", seconds=seconds, ok=dice.random() < 0.9)], [], 10)
        assert not comparison.verdict(node, 10)


def test_jobs_that_start_to_fail_everywhere_do_not_bar_every_node_in_turn():
    comparison, nodes, barred = Comparison(), [("site", str(n)) for n in range(8)], []
    for node in nodes:
        comparison.note(node, runs(3600), [], 10, now=5000)
    for node in nodes:
        comparison.note(node, runs(1, ok=False), runs(600, 3), 10, now=6000)
        if comparison.verdict(node, 10):
            barred.append(node)
            comparison.forget(node, 6000)
    assert barred == nodes[:1]
    for node in nodes[1:]:
        comparison.note(node, runs(60, 20), [], 10, now=9000)
    comparison.note(nodes[0], runs(1), [], 10, now=9000)
    assert comparison.verdict(nodes[0], 10), "a true one still shows, against later jobs"


@pytest.mark.parametrize("ok", [True, False])
@pytest.mark.parametrize("jobs_changed", [True, False])
def test_a_barred_node_is_acquitted_only_if_later_jobs_fare_as_badly_elsewhere(jobs_changed, ok):
    comparison, here, other = Comparison(), ("site", "here"), ("site", "other")
    comparison.note(other, runs(3600), [], 10, now=5000)
    comparison.note(here, runs(1, ok=ok), [], 10, now=6000)
    assert comparison.verdict(here, 10)
    comparison.forget(here, 6000)
    comparison.note(other, [], runs(3, 5), 10, now=6005)
    assert comparison.acquitted() == [], "jobs that have just begun say nothing"
    comparison.note(other, runs(1, 3, ok=ok) if jobs_changed else runs(900, 3), [], 10, now=7000)
    assert comparison.acquitted() == [here] * jobs_changed


@pytest.mark.parametrize(("how", "is_sign"), [("OF_ITS_OWN_ACCORD", True), ("DEACTIVATE_CLAIM", False)])
def test_jobs_that_their_owner_removed_are_no_sign(tmp_path, how, is_sign):
    (tmp_path / "history").write_text(
        f'JobDuration = 1.5\nExitSignal = 15\nToE = [ How = "{how}" ]\n***\n' * 10
    )
    (tmp_path / "others").write_text("JobDuration = 900.0\nExitCode = 0\n***\n" * 10)
    histories = [History(tmp_path / name) for name in ("history", "others")]
    assert all(each.catch_up() for each in histories)
    assert bool(verdict(*([Run(**run) for run in each.totals()["runs"]] for each in histories))) == is_sign


def test_complaint_10_each_entry_says_how_long_its_pilots_may_wait(tmp_path):
    text = '[factory.defaults]\nkind = "slurm"\n[factory.entries.hpc]\nqueue_timeout = "60d"\n[factory.entries.grid]'
    entries = config_of(tmp_path, text).factory.entries

    class Desk:
        tests, requests = (), {}

    Desk.entries = set(entries)

    def fate(name, days, **facts):
        entry = entries[name]
        pilot = replace(Pilot("a.0", name, "vo", "main", entry.site_key, 0, phase=Phase.QUEUED), **facts)
        return (dismissal(pilot, entry, entry.site_key, Desk, days * DAY) or [None])[0]

    assert [fate("grid", 8), fate("hpc", 50), fate("grid", 15)] == [None, None, Cancel.IF_QUEUED]
    running = {"phase": Phase.RUNNING, "started": 50 * DAY, "walltime": DAY}
    assert [fate("hpc", 51, **running), fate("hpc", 52, **running)] == [None, Cancel.BY_FORCE]
    entries["grid"] = entries["grid"].model_copy(update={"downtimes": (Downtime(),)})
    Desk.tests = [Request("vo", "main", "grid", 1, 1, test="a")]
    assert [fate("grid", 1), fate("grid", 1, group=TEST_GROUP)] == [Cancel.IF_QUEUED, None]


def test_complaint_14_credentials_are_plain_data_and_open_across_a_rotation(tmp_path):
    key = SealKey(tmp_path / "seal.key")
    vault = Vault(tmp_path / "vo", Account.current(), key)
    request = Request("vo", "main", "site", 1, 1)
    sealed = seal(json.dumps({"pool_token": "t", "proxy": "p" * 90_000, "../../x": "y"}), key.public)
    before = key.public
    assert key.rotate_if_older(-1) and key.public != before
    vault.take(replace(request, sealed=sealed, revoked=100))
    assert sorted(path.name for path in tmp_path.rglob("*") if path.is_file())[:3] == [
        "pool_token",
        "proxy",
        "revoked",
    ]
    assert [vault.pool_token("site", "main", submitted) for submitted in (99, 101)] == ["", "t"]
    for wrong in (
        seal("cos\nsystem\n(S'true'\ntR.", key.public),
        seal("{}", SealKey(tmp_path / "other").public),
    ):
        with pytest.raises(KunturError, match="credentials"):
            vault.take(replace(request, sealed=wrong))
    assert not replace(request, group="../x").is_sound


def test_only_the_pilot_reads_the_answer_to_its_own_report():
    sealed = sealed_answer("key", "report", b"\0a new token")
    assert b"token" not in sealed and sealed != sealed_answer("key", "report", b"\0a new token")
    assert opened_answer("key", "report", sealed) == b"\0a new token"
    for wrong in (("other", "report", sealed), ("key", "earlier", sealed), ("key", "report", sealed[:-1])):
        with pytest.raises(ValueError, match="not the factory's"):
            opened_answer(*wrong)


def test_factories_that_share_an_entry_share_its_numbers():
    site = Offer("site", Size(1, 1, 1), 1, 1, 10, 10)
    sick = replace(
        site, factory="a", health=Health(failures=1), pilots=(Pilots("main", 2, 3, oldest_queued=5),)
    )
    entries = by_entry(
        {
            "a": {"site": sick},
            "b": {"site": replace(site, factory="b", pilots=(Pilots("main", 1, oldest_queued=9),))},
        }
    )
    assert (merged(entries["site"]).max_pilots, merged(entries["site"]).pilots[0].queued) == (10, 3)
    shares = Shares(entries).of(Request("vo", "main", "site", 4, 10, keep_queued=4, pool_limit=8))
    found = {
        name: (each.pressure, each.max_pilots, each.keep_queued, each.pool_limit) for name, _, each in shares
    }
    assert found == {"a": (0, 9, 4, 7), "b": (2, 5, 2, 3)}


def test_a_silent_factorys_queued_pilots_count_until_a_later_one_starts():
    site, unheard = Offer("site", Size(1, 1, 1), 1, 1, 50, 50), Unheard()

    def asked_of_b(now=0, **pilots):
        entries = by_entry(
            {name: {"site": replace(site, factory=name, pilots=(each,))} for name, each in pilots.items()}
        )
        request, count = Request("vo", "main", "site", 10, 50), unheard.queued(entries, now)["site", "main"]
        return sum(share.pressure for name, _, share in Shares(entries).of(request, count) if name == "b")

    earlier = Pilots("main", running=1, starting=("earlier",))
    for end in ({"b": replace(earlier, starting=("later",))}, {"b": earlier, "now": 2 * DAY}):
        assert asked_of_b(a=Pilots("main", 10), b=earlier) == 0
        assert asked_of_b(b=earlier) == 1
        assert asked_of_b(**end) == 10
    asked_of_b(a=Pilots("main", 4), b=earlier)
    assert asked_of_b(b=earlier) == 6


def test_templates_and_defaults_are_said_once(tmp_path):
    text = """
    [factory.defaults]
    kind = "slurm"
    attrs = { Country = "NO", Os = "any" }
    [factory.templates.big]
    cpus = 8
    Max-Pilots = 5
    [factory.entries.one]
    use = "big"
    max_pilots = 7
    attrs = { OS = "el9" }
    """
    entry = config_of(tmp_path, text).factory.entries["one"]
    assert (entry.cpus, entry.max_pilots, entry.attrs) == (8, 7, {"Country": "NO", "OS": "el9"})
    with pytest.raises(BadInputError, match='did you mean "big"'):
        config_of(tmp_path, text.replace('use = "big"', 'use = "bog"'))


def test_a_ledger_of_format_1_opens_whole(tmp_path):
    with sqlite3.connect(tmp_path / "db") as db:
        db.executescript(f"{ledger._MIGRATIONS[0]}; PRAGMA user_version = 1")
        row = (
            "a.0",
            "here",
            "vo",
            "main",
            "site",
            1,
            0,
            "running",
            "7",
            0,
            2,
            3,
            None,
            None,
            "",
            "n",
            1,
            4,
            5,
            2,
            "",
            0,
            0,
            "log",
        )
        db.execute(f"INSERT INTO pilots VALUES ({', '.join('?' * 24)})", row)
        db.execute(
            """INSERT INTO entries VALUES ('here', '{"waits": [7.0], "unused": {"main": [1, 2.0]}}')"""
        )
    opened = ledger.Ledger(tmp_path / "db")
    (pilot,) = opened.live()
    assert tuple(vars(pilot).values())[:24] == row
    assert opened.track_records[pilot.record_name].health.queue_wait == 7


def test_logs_go_by_age_and_by_size_and_their_records_stay(tmp_path):
    opened = ledger.Ledger(tmp_path / "db")
    ended = [
        Pilot(f"a.{n}", "ab"[n % 2], "vo", "main", "s", 0, phase=Phase.DONE, ended=n, log="x" * 100)
        for n in range(1, 8)
    ]
    opened.add([*ended, Pilot("live.0", "a", "vo", "main", "s", 0, log="x" * 1000)])
    opened.prune_logs({"a": 5, "b": 0}, most_bytes=350)
    assert {pilot.id for pilot in Census(opened._db).newest(-1) if pilot.log} == {
        "live.0",
        "a.7",
        "a.6",
        "a.5",
    }
    assert len(Census(opened._db).last_ended(10)) == 7
