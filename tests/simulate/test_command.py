import json

import pytest
from click.testing import CliRunner

from kuntur.cli.main import main

CONFIG = """
[frontend]
[factory.entries.campus]
kind = "slurm"
cpus = 2
memory = "4GB"
"""
RAN = {
    "QDate": 1000,
    "JobCurrentStartDate": 5000,
    "CompletionDate": 8600,
    "JobStatus": 4,
    "Requirements": True,
}
HISTORY = [
    RAN | {"ClusterId": 2, "RequestMemory": 9000},
    {"ClusterId": 3, "QDate": 1000, "JobStatus": 3},
    RAN | {"ClusterId": 4, "JobUniverse": 7},
    *(RAN | {"ClusterId": 1, "ProcId": i, "RequestMemory": 2000} for i in range(4)),
]


def long_form(separator):
    return "".join("".join(f"{k} = {json.dumps(v)}\n" for k, v in ad.items()) + separator for ad in HISTORY)


@pytest.fixture
def simulate(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "kuntur.toml").write_text(CONFIG)
    (tmp_path / "history").write_text(long_form("\n"))
    (tmp_path / "empty").write_text("")
    return lambda *args: CliRunner().invoke(
        main, ["--dir", "state", "simulate", *args], env={"KUNTUR_CONFIG": None}
    )


@pytest.mark.parametrize(
    "text", [long_form("\n"), long_form("*** Offset = 0 ClusterId = 1\n"), json.dumps(HISTORY)]
)
def test_a_history_is_replayed_on_the_configured_entries(simulate, tmp_path, text):
    (tmp_path / "history").write_text(text)
    summary = json.loads(simulate("history", "--json", "--queue-wait", "0", "--startup", "10s").stdout)
    assert (summary["jobs"], summary["finished"], summary["unrunnable"]) == (5, 4, 1)
    assert (summary["core_hours"]["used"], summary["wait_seconds"]["max"]) == (4, 10)
    assert summary["pilots"]["started"] == 2


def test_an_outage_delays_the_jobs(simulate):
    summary = json.loads(
        simulate("history", "--json", "--outage", "campus", "0", "20m", "--cycle", "10s").stdout
    )
    assert summary["wait_seconds"]["mean"] == 1200 + 120


def test_a_workload_needs_no_configuration_and_is_drawn(simulate, tmp_path):
    (tmp_path / "kuntur.toml").unlink()
    result = simulate("--plot", "burst.png")
    assert "15,000 of 15,000 jobs finished" in result.stdout
    assert (tmp_path / "burst.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["stedy"], "steady"),
        (["empty"], "no job that ran"),
        (["--plot", "picture.txt"], ".png"),
        (["--queue-wait", "soon"], "24h"),
        (["--cycle", "0"], "at least 1s"),
        (["history", "--outage", "campos", "0", "1h"], "campus"),
        (["history", "--outage", "campus", "2h", "1h"], "UNTIL must come after FROM"),
    ],
)
def test_bad_input_is_named(simulate, args, words):
    result = simulate(*args)
    assert result.exit_code == 2
    assert words in result.stderr
