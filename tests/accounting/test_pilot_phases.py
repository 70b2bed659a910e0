"""From a pilot's own clock to the line that the factory logs."""

from dataclasses import replace

from kuntur.factory.records import Pilot, Report, after_report
from kuntur.factory.timeline import usage
from kuntur.pilot import history

PILOT = Pilot("a.0", "far", "astro", "main", '["slurm", {"ssh": "login"}]', 0, cpus=4, started=1030)


def test_each_core_second_is_in_one_phase(tmp_path, monkeypatch):
    def job_ends(seconds):
        with (tmp_path / "history").open("a") as file:
            file.write(f"JobDuration = {seconds}\nCpusProvisioned = 2\nRemoteUserCpu = 5e5\n***\n")

    told = history.History(tmp_path / "history", started=1000, cpus=4)
    monkeypatch.setattr(history, "time", clock := type("Clock", (), {}))
    clock.time = lambda: 1010
    told.joined()
    job_ends(60)
    clock.time = lambda: 1100
    told.draining()
    job_ends(40)
    clock.time = lambda: 1150
    told.draining()
    told.catch_up()
    pilot = after_report(PILOT, Report(pilot="a.0", sequence=1, ended="it retired", **told.totals()), 1150)
    expected = {"start": 1000, "wall": 150, "cpu": 1e6, "validating": 40, "working": 200, "draining": 120}
    assert usage(pilot) is None
    assert usage(replace(pilot, ended=9999)).items() >= (expected | {"remote": True}).items()


def test_a_pilot_that_vanished_while_the_factory_was_down_is_not_charged_for_that_time():
    assert usage(replace(PILOT, reported=2030, age=1000, ended=10**6))["wall"] == 1900
