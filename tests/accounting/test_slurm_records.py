"""Slurm's text, with the ids and times that are hard to get from a live one."""

import pytest
from support.job_ads import MARCH

from kuntur.accounting import files
from kuntur.accounting.strength import expanded

HEADER = "JobID|JobName|User|Start|End|Elapsed|TotalCPU|NCPUS|NNodes|NodeList|MaxRSS|State\n"


def row(job, start=MARCH, end=MARCH + 3600, elapsed="01:00:00", name="work", nodes="wn01", memory=""):
    return f"{job}|{name}|analyst|{start}|{end}|{elapsed}|30:00.400|4|1|{nodes}|{memory}|COMPLETED\n"


def completion(job, start, end, name="work"):
    return (
        f"JobId={job} UserId=analyst(1000) GroupId=users(100) Name={name} JobState=COMPLETED Partition=main "
        f"TimeLimit=60 StartTime={start} EndTime={end} NodeList=wn01 NodeCnt=1 ProcCnt=4 WorkDir=/ ExitCode=0:0 \n"
    )


def test_an_id_that_comes_round_again_is_another_job(office):
    office.ingest(
        HEADER + row(7) + row(7, MARCH + 10**6, MARCH + 10**6 + 3600) + row(7) + HEADER + row("8_1")
    )
    assert [each["LocalJobId"] for each in office.publish()] == [
        f"7#{MARCH}",
        f"7#{MARCH + 10**6}",
        f"8_1#{MARCH}",
    ]


def test_steps_give_the_memory_and_add_no_time(office, monkeypatch):
    monkeypatch.setattr(files, "_PIECE", 250)
    monkeypatch.setattr(files, "_HEAD", 150)
    jobs = (
        row(n, name="a|b") + row(f"{n}.batch", memory="900K") + row(f"{n}.0", memory="1.5G") for n in range(9)
    )
    office.ingest(HEADER + "".join(jobs))
    found = [(each["WallDuration"], each["CpuDuration"], each["MemoryReal"]) for each in office.publish()]
    assert found == [(3600, 1800, 1572864)] * 9


def test_a_month_ends_in_utc(office):
    office.configure('timezone = "Asia/Tokyo"')
    office.ingest(
        HEADER
        + "".join(
            row(n, "2026-04-01T08:00:00", f"2026-04-01T{t}") for n, t in enumerate(["08:59:59", "09:00:00"])
        )
    )
    assert [(each["month"], each["jobs"]) for each in office.json("report")["allocations"]] == [
        ("2026-03", 1),
        ("2026-04", 1),
    ]


@pytest.mark.parametrize("order", [1, -1])
def test_the_hour_that_the_clocks_repeat(office, order):
    office.configure('timezone = "Europe/London"')
    second_pass = 1792890000  # 2026-10-25 01:00 UTC
    texts = [
        HEADER + row(1, second_pass + 600, second_pass + 1200, "00:10:00"),
        completion(1, "2026-10-25T01:10:00", "2026-10-25T01:20:00"),
        completion(2, "2026-10-25T01:50:00", "2026-10-25T01:10:00"),
        HEADER + row(3, "2026-10-25T00:30:00", "2026-10-25T01:30:00", "02:00:00"),
    ]
    for number, text in enumerate(texts[::order]):
        office.ingest(text, f"file{number}")
    found = sorted(
        (each["LocalJobId"][0], each["EndTime"] - second_pass, each["WallDuration"])
        for each in office.publish()
    )
    assert found == [("1", 1200, 600), ("2", 600, 1200), ("3", 1800, 7200)]


def test_a_job_that_borrows_a_pilots_name_counts_apart(office):
    name = "kuntur-0123abcd-46c37b49f0"
    requeued = row(1, MARCH + 4000, MARCH + 7600, name=name)
    office.ingest(HEADER + row(1, name=name) + row(2, name=name) + requeued)
    found = {each["LocalJobId"]: each["WallDuration"] for each in office.publish()}
    assert found == {"kuntur-46c37b49f0.0#1": 7200, "kuntur-46c37b49f0.0#2": 3600}


def test_the_table_of_nodes(office):
    office.configure('[accounting.nodes]\n"wn0[12]" = 10\n"WN*" = 20')
    office.ingest(HEADER + row(1) + row(2, nodes="wn[02-03]") + row(3, nodes="other"))
    assert [each["ServiceLevel"] for each in office.publish()] == [10, 15, 14.5]
    assert office.total()["unknown_strength_core_hours"] == 4
    assert list(expanded("r[1-2]n[08,10],b")) == ["r1n08", "r1n10", "r2n08", "r2n10", "b"]


def test_the_lines_that_apels_own_parser_takes(office):
    office.ingest(
        "5|x|analyst|users|2026-03-01T10:00:00|2026-03-02T11:00:00|1-01:00:00|180000|main|2|1|wn01|||FAILED\n"
    )
    total = office.total()
    assert (total["core_hours"], total["cpu_efficiency"]) == (50, None)  # CPUTimeRAW is no CPU time


def test_bad_lines_and_dumps(office):
    result = office.ingest(
        HEADER + "torn|line\n" + row(1, start="03/01/26") + row(2, end="Unknown") + row(3) + row(4)[:30]
    )
    assert (result["new"], result["set_aside"], result["skipped"]) == (1, 2, {"not ended": 1})
    office("mend", "--reason", "is not a time", "--set", f"Start={MARCH}")
    assert office.total()["jobs"] == 2
    plain = office.write("plain", "JobID           JobName  Partition\n------------ ----------\n")
    assert "make it with: sacct --allusers" in office("ingest", plain, status=2)


@pytest.mark.parametrize("order", [1, -1])
def test_two_clusters_that_start_one_id_in_one_second(office, order):
    other = row(7, end=MARCH + 7200, elapsed="02:00:00", nodes="gpu[1-2]")
    texts = [HEADER + row(7), HEADER + other, completion(7, MARCH, MARCH + 3600), HEADER + other + row(7)]
    for number, text in enumerate(texts[::order]):
        office.ingest(text, f"file{number}")
    assert sorted(each["WallDuration"] for each in office.publish()) == [3600, 7200]
