"""HTCondor's records: the hard cases, and files as they grow, rotate and get mangled."""

import gzip
import json
import os
import re

import pytest
from support.job_ads import MARCH, ad, as_history, as_json, as_long

from kuntur.accounting import files
from kuntur.accounting.ad_jobs import AdJobs

ADS = [ad(n, cores=n, MachineAttrApelSpecs0="[ HEPSPEC = 11; HEPscore23 = 20 ]") for n in (1, 2, 3)]
TOKEN = {
    "vo": None,
    "orig_AuthTokenIssuer": '"https://issuer.example.org/"',
    "orig_AuthTokenSubject": '"robot"',
}


def test_one_job_in_every_format_counts_once(office):
    assert office.ingest(as_history(*ADS), "history")["new"] == 3
    for name, text in [
        ("a.long", as_long(*ADS)),
        ("a.json", as_json(*ADS)),
        ("history.1.0", as_long(ADS[0])[:-1]),
    ]:
        result = office.ingest(text, name)
        assert result["known"] and not result["new"] + result["changed"] + result["set_aside"]
    assert office.total() == {
        "jobs": 3,
        "core_hours": 6,
        "cpu_hours": 1.5,
        "normalised_hours": 120,
        "cpu_efficiency": 0.25,
        "unknown_strength_core_hours": 0,
    }


@pytest.mark.parametrize(
    ("facts", "expected"),
    [
        # Evicted once: the plain CPU time is only the last run's.
        (
            {"RemoteUserCpu": 100.0, "CumulativeRemoteSysCpu": 7.0, "JobCurrentStartDate": MARCH + 86000},
            {"CpuDuration": 1807, "WallDuration": 3600, "StartTime": MARCH + 82800},
        ),
        ({"CumulativeRemoteUserCpu": None, "CumulativeRemoteSysCpu": None}, {"CpuDuration": 1800}),
        ({"JobStatus": 3, "CompletionDate": 0}, {"EndTime": MARCH + 86400}),  # field report 8
        ({"JobStatus": 3, "CompletionDate": None}, {"EndTime": MARCH + 86400}),
        ({"CumulativeSuspensionTime": 600}, {"WallDuration": 3000}),
        ({"cores": 8}, {"Processors": 8, "WallDuration": 3600}),
        ({"RequestCpus": "int(TARGET.TotalCpus)", "CpusProvisioned": 64}, {"Processors": 64}),
        ({"JobUniverse": 11, "MaxHosts": 4, "cores": 2}, {"Processors": 8, "NodeCount": 4}),
        ({}, {"VO": "astro", "VOGroup": "/astro", "VORole": "Role=pilot", "InfrastructureType": "grid"}),
        ({**TOKEN, "orig_AuthTokenGroups": '"/cms/uk,/cms"'}, {"VO": "cms", "GlobalUserName": "robot"}),
        ({"vo": None, "AuthTokenIssuer": '"example.org"'}, {"InfrastructureType": "local"}),
        ({"ResidentSetSize_RAW": None}, {"MemoryReal": 0, "MemoryVirtual": 2400000}),
        ({"MachineAttrApelScaling0": 2}, {"ServiceLevel": 29, "WallDuration": 3600, "CpuDuration": 1800}),
        ({"MATCH_EXP_MachineRalScaling": '"0.5"'}, {"ServiceLevel": 7.25}),
        ({"MachineAttrRalScaling0": 2, "MachineAttrApelSpecs0": "[ HEPscore23 = 9 ]"}, {"ServiceLevel": 9}),
        ({"MachineAttrApelSpecs0": "[ SI2K = 2500 ]"}, {"ServiceLevel": 10, "ServiceLevelType": "hepspec"}),
        ({"MachineAttrApelSpecs0": "undefined"}, {"ServiceLevel": 14.5, "ServiceLevelType": "hepscore23"}),
        ({"MATCH_EXP_JOB_GLIDEIN_Site": '"Unknown"'}, {"VO": "astro"}),
        ({"MachineAttrGLIDEIN_Site0": '"T2_Example"'}, {"Site": "UKI-EXAMPLE"}),  # on the site's own node
        (
            {"RoutedToJobId": "undefined", "KunturTag": "undefined"},
            {"LocalJobId": f"ce.example.org#1.0#{MARCH}"},
        ),
        ({"RequestCpus": "TotalCpus", "CpusProvisioned": None, "MachineAttrCpus0": 96}, {"Processors": 96}),
        ({"MATCH_EXP_MachineApelSpecs": '"[HS23=12.5]"'}, {"ServiceLevel": 12.5}),
        ({**TOKEN, "orig_AuthTokenGroups": '{ "/cms/uk", "/cms" }'}, {"VO": "cms", "VOGroup": "/cms/uk"}),
        ({**TOKEN, "orig_AuthTokenGroups": '"dune"'}, {"VO": "dune"}),
        ({**TOKEN, "orig_AuthTokenIssuer": '"https://atlas-auth.cern.ch/"'}, {"VO": "atlas"}),
        ({"user": "é%%\tx"}, {"LocalUserId": "\\xC3\\xA9\\x25%\\x09x"}),
    ],
)
def test_hard_cases(office, facts, expected):
    office.ingest(as_history(ad(1, **facts)))
    (record,) = office.publish()
    assert {name: record[name] for name in expected} == expected


@pytest.mark.parametrize(
    ("facts", "reason"),
    [
        ({"RemoteWallClockTime": None}, "RemoteWallClockTime is missing"),  # field report 1
        ({"RemoteWallClockTime": '"3600"'}, "RemoteWallClockTime is not a number"),
        ({"RemoteWallClockTime": -5}, "wall time of -5 s is impossible"),
        ({"RemoteWallClockTime": 1e300}, "is impossible"),
        ({"cores": 10**9}, "1,000,000,000 cores"),
        ({"cpu": 10**9}, "CPU time of 1,000,000,000 s"),
        ({"cpu": -1}, "negative"),
        ({"RequestCpus": "TARGET.Cpus", "CpusProvisioned": None}, "RequestCpus is not a number"),
        ({"end": 4 * 10**9}, "in the future"),
        ({"JobStartDate": MARCH + 10**6}, "before it started"),
        (dict.fromkeys(["JobStartDate", "JobCurrentStartDate", "RemoteWallClockTime"]), "is missing"),
        ({"GlobalJobId": "undefined"}, "it has no id"),
        ({"GlobalJobId": None}, "GlobalJobId is missing"),
        ({"GlobalJobId": '"a%%b"'}, "its id is not"),
        ({"MachineAttrApelSpecs0": "[ HEPscore23 = -3 ]"}, "HEPscore23 of -3"),
        (TOKEN, "its token names no VO; give https://issuer.example.org/ one"),
    ],
)
def test_a_bad_record_is_set_aside_and_stops_no_other(office, facts, reason):
    result = office.ingest(as_history(ad(1), ad(2, **facts), ad(3)))
    assert (result["new"], result["set_aside"]) == (2, 1)
    assert reason in office("report") and len(office.publish()) == 2


def test_what_used_none_of_the_sites_cores_is_no_fault(office):
    unstarted = {"JobStatus": 3, "JobStartDate": None, "JobCurrentStartDate": None, "wall": 0, "cpu": 0}
    ads = [ad(1, **unstarted), ad(2, JobStatus=2), ad(3, JobUniverse=7), ad(4, RoutedToJobId='"9.0"')]
    result = office.ingest(as_long(*ads))
    assert sorted(result["skipped"].values()) == [1] * 4 and not result["new"] + result["set_aside"]


def test_mending(office):
    """Field report 7: nothing has to be deleted, and the source can be read again."""
    text = as_history(ad(1, cores='"8"'), ad(2, **TOKEN), ad(3, cores=10**9), ad(4, cpu=-1), ad(5, wall=-1))
    office.ingest(text)
    ids = {int(re.search(r"#(\d)", each["job"])[1]): each["id"] for each in office.json("aside")}
    assert 'RequestCpus = "8"' in office("aside", ids[1])
    assert "is not a number" in office("mend", ids[1], status=1)
    office("mend", ids[1], "--set", "requestcpus=8")
    office("mend", "--reason", "cores", "--drop")
    assert "no record nothing" in office("mend", "nothing", status=2)
    office.configure('[accounting.vos]\n"https://issuer.example.org" = "/cms/Role=pilot"')
    office.ingest(as_history(ad(5)), "corrected")
    editor = office.write("editor", '#!/bin/sh\nsed -i "s/-1.0/5/" "$1"\n')
    editor.chmod(0o755)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VISUAL", str(editor))
        office("mend", "--all", "--edit")
    assert office.ingest(text, "copy")["known"] == 5 and office.json("aside") == []
    found = [(each["Processors"], each["VO"], each["CpuDuration"]) for each in office.publish()]
    assert sorted(found) == [(1, "astro", 5), (1, "astro", 1800), (1, "cms", 1800), (8, "astro", 1800)]


@pytest.mark.parametrize(
    "mark",
    [
        {"MATCH_EXP_JOB_GLIDEIN_Entry_Name": '"far"'},
        {"MachineAttrGLIDEIN_Site0": '"Far"', "LastRemoteHost": '"slot1@pilot7@wn1"'},
        {"MachineAttrGLIDEIN_Site0": '"Far"', "LastRemoteHost": None},
        {"LastRemoteHost": '"slot1_2@glidein_123_456@wn1"'},
        {"LastRemoteHost": '"slot1_1@kuntur-46c37b49f0.0@wn1"'},
    ],
)
def test_a_payload_is_neither_added_to_its_pilot_nor_published(office, mark):
    office.ingest(as_history(ad(1, cores=8), ad(2, **mark)))
    assert (office.total()["core_hours"], office.total("payloads")["core_hours"]) == (8, 1)
    assert [each["Processors"] for each in office.publish()] == [8]


@pytest.mark.parametrize("form", [as_history, as_long, as_json])
def test_a_half_written_record_waits_for_its_end(office, form):
    text = form(*ADS)
    ends = [found.end() for found in re.finditer(r'x509userproxysubject"?(:| =) ', text)]
    file, written = office.write("file", ""), 0
    for cut, jobs in [
        (1, 0),
        (200, 0),
        (ends[0] + 900, 1),
        (text.index("\n", ends[1] - 400) + 1, 1),
        (ends[2] + 5, 2),
    ]:
        office.write("file", text[written:cut], "a")
        written = cut
        result = office.json("ingest", file)
        assert (office.total()["jobs"], result["set_aside"]) == (jobs, 0) and "no end yet" in result["notes"][
            0
        ]
    office.write("file", text[written:], "a")
    result = office.json("ingest", file)
    assert (result["new"], result["known"], result["notes"]) == (1, 0, [])
    assert office.total()["core_hours"] == 6


def test_rotation_truncation_and_replacement_lose_nothing(office):
    """Field report 2: every job in the history reaches APEL."""

    def taken():
        result = office.json("ingest", file)
        return result["new"], result["known"]

    file = office.write("history", as_history(ad(1)))
    assert [taken(), taken()] == [(1, 0), (0, 0)]
    office.write("history", as_history(ad(2)), "a")
    rotated = file.rename(file.with_name("history.20260302T000000"))
    office.write("history", as_history(ad(3)))
    assert taken() == (2, 0)
    office.write("history", as_history(ad(4), ad(5)))  # cut, and grown past the cursor
    assert taken() == (2, 0)
    office.write("history", as_history(ad(6), ad(5)))  # as long as before
    os.utime(file, (1, 1))
    assert taken() == (1, 1)
    file.with_name("history.1.gz").write_bytes(gzip.compress(as_history(ad(7), ad(1)).encode()))
    assert [taken(), taken()] == [(1, 1), (0, 0)]
    assert len(office.publish()) == 7 and rotated.exists()


def test_records_that_straddle_pieces(office, monkeypatch):
    monkeypatch.setattr(files, "_PIECE", 3001)
    monkeypatch.setattr(files, "_HEAD", 5000)
    for base, form in enumerate([as_history, as_long, as_json]):
        result = office.ingest(
            form(*(ad(base * 100 + n, user="é", Args='"{a},{b}"') for n in range(30))), form.__name__
        )
        assert (result["new"], result["set_aside"], result["notes"]) == (30, 0, [])


@pytest.mark.parametrize(
    "mangle",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.strip(),
        lambda text: text.replace(" = ", "=").replace("\n", " \n  "),
        lambda text: re.sub(r"(?m)^\w+", lambda name: name[0].lower(), text),
        lambda text: f"\n-- Schedd: ce.example.org\n\n\n{text}\n\n",
    ],
)
def test_a_dump_as_people_save_it(make_office, mangle):
    clean, other = make_office("clean"), make_office("other")
    clean.ingest(as_long(*ADS))
    assert other.ingest(mangle(as_long(*ADS)))["set_aside"] == 0
    assert other.publish() == clean.publish()


def test_broken_json_costs_one_ad(office):
    result = office.ingest(as_json(*ADS).replace('"ClusterId": 2', '"ClusterId" 2'))
    assert (result["new"], result["set_aside"]) == (2, 1)
    nested = json.loads(as_json(ad(4)))[0] | {"MachineAttrApelSpecs0": {"HEPscore23": 30.5}}
    office.ingest(json.dumps([nested]), "compact")
    assert office.publish()[-1]["ServiceLevel"] == 30.5


def test_a_file_that_cannot_be_read_stops_no_other(office):
    paths = [
        office.folder / "absent",
        office.write("letter", "Dear admin,\n"),
        office.write("good", as_long(ad(1))),
    ]
    (wide := office.folder / "wide").write_text(as_long(ad(2)), "utf-16")
    said = office("ingest", *paths, wide, status=2)
    assert all(
        part in said
        for part in ("absent: No such file", "letter: not HTCondor's", "save it as UTF-8", "1 new")
    )


def test_a_per_job_file_that_is_being_copied_waits(office):
    text = as_long(ad(1))[:-1]
    folder = office.write("jobs/history.1.0", text[: text.index("RemoteWallClockTime") + 24]).parent
    office.write("jobs/history.2.0", as_long(ad(2))[:-1])
    assert office.json("ingest", folder)["new"] == 1
    office.write("jobs/history.1.0", text)
    result = office.json("ingest", folder)
    assert (result["new"], result["known"], office.total()["core_hours"]) == (1, 0, 2)


def test_junk_between_ads_is_set_aside_at_once(office):
    result = office.ingest(as_long(ad(1)) + "#" * 200 + "\nrubbish\n\n" + as_long(ad(2)))
    assert (result["new"], result["set_aside"]) == (2, 1)


def test_a_history_without_its_last_line_break(office):
    assert office.ingest(as_history(*ADS).strip(), "history")["new"] == 3
    result = office.json("ingest", office.write("history", "\n" + as_history(ad(4)), "a"))
    assert (result["new"], result["set_aside"], office.total()["jobs"]) == (1, 0, 4)


def test_ads_that_run_together_stay_aside_though_one_of_them_is_known(office):
    office.ingest(as_long(ad(1))[:-1] + as_long(ad(2)), "joined")
    office.ingest(as_long(ad(2)))
    assert "a blank line must follow each ad" in office("aside")


@pytest.mark.parametrize(("between", "last"), [("\n", ""), ("***\n", "***")])
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_ads_as_they_are_typed(office, between, last, line_end):
    times = f"JobStartDate = {MARCH}\nCompletionDate = {MARCH + 7200}\nRemoteWallClockTime = 7200\nRemoteUserCpu = 9\n"
    first = f'GlobalJobId = "a#1.0#1"\n{times}RequestCpus = 8\nMachineAttrRalScaling0 = 2\n'
    office.ingest(f'{first}{between}GlobalJobId = "a#2.0#1"\n{times}{last}'.replace("\n", line_end))
    total = office.total()
    assert (total["normalised_hours"], total["unknown_strength_core_hours"]) == ((2 * 16 + 2) * 14.5, 2)


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
@pytest.mark.parametrize("fails", [False, True])
def test_a_second_process_scans_a_long_file(office, monkeypatch, line_end, fails):
    def scan(text):
        if os.getpid() != parent:
            (office.folder / "helped").touch()
            assert not (fails and b"#20.0#" in text)
        return original(text)

    parent, original = os.getpid(), AdJobs.scan
    monkeypatch.setattr(AdJobs, "scan", staticmethod(scan))
    monkeypatch.setattr(files, "_PIECE", 9000)
    monkeypatch.setattr("threading.active_count", lambda: 1)  # other tests may leave some
    text = as_history(*(ad(n, cores=10**9 if n == 7 else n) for n in range(1, 61)))
    result = office.ingest(text.replace("\n", line_end))
    assert (result["new"], result["known"], office.total()["core_hours"]) == (59, 0, 30 * 61 - 7)
    assert "ClusterId = 7" in office.json("aside")[0]["text"] and (office.folder / "helped").exists()
