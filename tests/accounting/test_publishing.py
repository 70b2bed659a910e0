"""Messages, republishing, corrected benchmarks and reports."""

import csv
import json
import os

import pytest
from support.apel import Server, records_in, take_messages
from support.job_ads import MARCH, ad, as_history

from kuntur.accounting import usage_log

APRIL = MARCH + 31 * 86400
JOBS = as_history(ad(1, end=APRIL - 1, cores=8), ad(2, end=APRIL), ad(3, end=APRIL, vo="cms", node="fast"))
FAST = '[accounting.nodes]\n"fast" = 20\n'


def gateway_line(**more):
    times = {"start": APRIL - 3600, "end": APRIL - 2, "wall": 3598, "cores": 1}
    return (
        json.dumps({"kuntur": "gateway", "tag": "abc.0", "handle": "1.0", "vo": "cms", **times, **more})
        + "\n"
    )


def test_caps_by_count_and_by_bytes(office):
    """Field reports 3 to 6: no message is too large, also when republished, and none is empty."""
    office("publish")
    assert not list(office.outgoing.rglob("*"))
    office.ingest(as_history(*(ad(n, user="x" * 240) for n in range(1100))))
    for more, words, most, largest in [
        ("", [], 1000, 700_000),
        ("max_records = 300", ["--all"], 300, 300_000),
    ]:
        office.configure(more)
        office("publish", *words)
        messages = take_messages(office.outgoing)
        counts = [len(records_in(each)) for each in messages]
        assert (
            sum(counts) == 1100 and max(counts) <= most and 0.8 * largest < max(map(len, messages)) <= largest
        )
    assert office.publish() == []


def test_publish_from(office):
    office.configure(day=("2026-01-01", "2026-04-01"))
    office.ingest(JOBS)
    assert len(office.publish()) == 2
    assert "an earlier client may have sent" in office("publish", "--month", "2026-03", status=1)
    assert len(office.publish("--month", "2026-03", "--force")) == 1
    assert len(office.publish("--all")) == 2 and office.publish("--from", "2026-04-02") == []
    office.configure()
    assert [each["EndTime"] for each in office.publish()] == [APRIL - 1] and office.publish() == []


@pytest.mark.parametrize("form", ["jobs", "summaries", "normalised"])
def test_a_second_source_does_not_count_twice_at_the_server(office, form):
    office.configure(f'messages = ["{form}", "sync"]')
    office.ingest(gateway_line(), "usage")
    server = Server().load(office.publish())
    office.ingest(
        as_history(ad(1, end=APRIL + 1, vo=None, cores=2, KunturTag='"abc"'))
    )  # into the next month
    server.load(office.publish())
    assert (server.total("WallDuration", form), server.total("NumberOfJobs", "sync")) == (3600, 1)
    assert {each["VO"] for each in server.values() if each["form"] == form} == {"cms"}


@pytest.mark.parametrize("version", ["0.3", "0.4"])
@pytest.mark.parametrize("form", ["jobs", "summaries", "normalised"])
def test_a_corrected_benchmark_is_applied_once(office, form, version):
    def work():
        rows = [each for each in server.values() if each["WallDuration"]]
        return sum(
            each.get("NormalisedWallDuration") or each["WallDuration"] * each["ServiceLevel"] for each in rows
        )

    settings = f'messages = ["{form}"]\nmessage_version = "{version}"\n'
    office.configure(settings)
    office.ingest(JOBS)
    server = Server().load(office.publish())
    assert work() == 3600 * 14.5 * 3
    office.configure(settings + FAST, level=("14.5", "10"))
    office.ingest(JOBS, "copy")
    assert office.publish() == [] and office.total()["normalised_hours"] == 145
    assert "of 2 jobs" in office("rescore", "--from", "2026-04") and "of 0 jobs" in office(
        "rescore", "--month", "2026-04"
    )
    assert ("key of 2 records has changed" in office("publish", "--dry-run")) == (form == "summaries")
    assert take_messages(office.outgoing) == []
    server.load(office.publish())
    assert work() == 3600 * (14.5 + 10 + 20) and server.total("WallDuration", form) == 3 * 3600
    assert (office.total()["normalised_hours"], office.total()["unknown_strength_core_hours"]) == (146, 9)


def test_a_summary_holds_the_whole_month(office):
    office.configure('messages = ["summaries"]')
    office.ingest(JOBS)
    assert len(office.publish()) == 3
    office.ingest(as_history(ad(4, end=APRIL + 5)), "more")
    (record,) = office.publish()
    assert (record["NumberOfJobs"], record["EarliestEndTime"], record["LatestEndTime"]) == (
        2,
        APRIL,
        APRIL + 5,
    )
    assert len(office.publish("--month", "2026-04")) == 2


@pytest.mark.parametrize(
    ("change", "warning"),
    [
        ({"site": ("UKI-EXAMPLE", "UKI-RENAMED")}, "2026-04 was published for the site UKI-EXAMPLE"),
        ({"more": 'messages = ["normalised"]'}, "2026-04 was published as jobs"),
    ],
)
def test_it_says_beforehand_where_the_server_would_count_twice(office, change, warning):
    office.ingest(JOBS)
    office.publish()
    office.configure(**change)
    assert warning in office("publish", "--month", "2026-04", status=1)
    assert take_messages(office.outgoing) == [] and office.publish("--month", "2026-04", "--force")


def test_a_sender_that_fails_loses_nothing(office):
    office.configure('send = ["sh", "-c", "echo no certificate >&2; exit 1"]')
    office.ingest(JOBS)
    assert "no certificate" in office("publish", status=1)
    assert len(office.publish("--no-send")) == 3


def test_reports(office):
    office.ingest(JOBS + as_history(ad(4, vo=None, user="=cmd|' /c calc'!A1")))
    rows = office.json("report", "--by", "site,vo", "--month", "2026-04")["allocations"]
    assert [(each["site"], each["vo"], each["jobs"]) for each in rows] == [
        ("UKI-EXAMPLE", vo, 1) for vo in ("astro", "cms")
    ]
    assert office.json("report", "--vo", "astro")["totals"]["allocations"]["core_hours"] == 9
    table = list(csv.DictReader(office("report", "--by", "user", "--csv").splitlines()))
    assert [(each["user"][:4], each["core_hours"]) for each in table] == [("/DC=", "10.0"), ("'=cm", "1.0")]
    assert 'did you mean "month"' in office("report", "--by", "months", status=2)
    assert "no month or day" in office("report", "--month", "03/2026", status=2)


def test_another_sites_pilot_is_reported_and_not_published(office):
    phases = {"validating": 360, "working": 3600, "draining": 720}
    pilot = gateway_line(kuntur="pilot", entry="far", remote=True, cores=2, wall=3600, **phases)
    office.ingest(pilot + gateway_line(tag="lost.0", handle="", backend="slurm"))
    (row,) = office.json("report", "--by", "site")["pilots"]
    shares = [row[f"{phase}_core_hours"] for phase in ("validating", "idle", "draining", "working")]
    assert (row["site"], shares, office.total()["jobs"]) == ("far", [0.1, 0.7, 0.2, 1], 0)
    assert office.publish() == [] and "the batch system's id is unknown" in office("aside")


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"day": ("publish_from = 2026-01-01", "")}, "publish_from: is missing"),
        ({"day": ("2026-01-01", '"01/02/2026"')}, "must be a day"),
        ({"level": ("14.5", "nan")}, "per_core"),
        ({"more": 'messages = ["jobs", "summaries"]'}, "would count both"),
        ({"more": 'timezone = "CEST"'}, "unknown time zone"),
    ],
)
def test_bad_configuration(office, change, complaint):
    office.configure(**change)
    assert complaint in office("report", status=2)


def test_usage_logs_expire_only_where_accounting_has_never_read_them(office):
    office.configure("[factory]")
    office("report")
    (folder := office.folder / "state/factory/usage").mkdir(parents=True)
    for month in ("01", "02", "03"):
        os.utime(
            office.write(folder / f"2026-{month}.jsonl", gateway_line(tag=month)), (int(month), int(month))
        )
    usage_log.prune(folder, written_before=2)
    assert office.json("ingest")["new"] == 2
    usage_log.prune(folder, written_before=10)
    usage_log.append(folder, [json.loads(gateway_line())])
    office.write(max(folder.iterdir()), '{"kuntur": "gatew', "a")  # as a crash leaves it
    usage_log.append(folder, [json.loads(gateway_line(tag="next"))])
    result = office.json("ingest")
    assert (result["new"], result["set_aside"], len(list(folder.iterdir()))) == (2, 1, 3)


def test_a_pilot_in_the_sites_batch_records_is_the_sites_however_it_was_sent(office):
    office.ingest(as_history(ad(1, end=APRIL, KunturTag='"abc"')))
    office.ingest(gateway_line(kuntur="pilot", entry="by-ssh", remote=True), "usage")
    assert (office.total()["jobs"], office.total("pilots")["jobs"], len(office.publish())) == (1, 1, 1)


@pytest.mark.parametrize("form", ["jobs", "summaries"])
def test_a_published_job_that_turns_out_to_be_a_payload_is_withdrawn(office, form):
    office.configure(f'messages = ["{form}"]')
    office.ingest(as_history(ad(1), ad(2, wall=100)))
    server = Server().load(office.publish())
    mark = {"MachineAttrGLIDEIN_Entry_Name0": '"far"'}
    office.ingest(as_history(ad(1, **mark), ad(3, **mark)), "fuller")
    assert len(again := office.publish()) == 1 and server.load(again).total("WallDuration", form) == 100
