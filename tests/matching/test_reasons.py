"""Every job that cannot run is told why, in words that its owner can act on."""

import pytest
from matching_kit import GB, HOUR, job, matched, offer

RULE = "MY.DESIRED_Sites =?= undefined || stringListMember(TARGET.GLIDEIN_Site, MY.DESIRED_Sites)"
OFFERS = [offer("small", cpus=32, memory=4 * GB, hours=48, OS="el8"), offer("campus", OS="el9")]


@pytest.mark.parametrize(
    ("ad", "reason"),
    [
        (job(), ""),
        (job(RequestMemory=64 * GB), "needs 64 GB; the largest entry, campus, offers 16 GB"),
        (job(RequestMemory=16 * GB + 1), "needs 16,385 MB; the largest entry, campus, offers 16,384 MB"),
        (job(RequestCpus=64), "needs 64 cores; the largest entry, small, offers 32 cores"),
        (job(RequestDisk=2**30), "needs 1 TB of disk; the largest entry, small, offers 100 GB"),
        (job(RequestGPUs=1), "needs 1 GPU; no entry offers any"),
        (
            job(MaxRuntime=60 * HOUR),
            "needs 60 h of run time; the longest-running entry, small, ends jobs after 48 h",
        ),
        (
            job(RequestMemory=8 * GB, DESIRED_Sites="small"),
            "needs 8 GB; the largest entry that suits it otherwise, small, offers 4 GB",
        ),
        (
            job(RequestMemory=8 * GB, RequestCpus=16),
            "needs 8 GB; the largest entry that suits it otherwise, small, offers 4 GB",
        ),
        (
            job('OS == "el7"'),
            'every entry fails its Requirements: OS == "el7" (the slot has OS = "el8" or "el9")',
        ),
        (
            job(DESIRED_Sites="Campus"),
            f"every entry fails the pool's match rule: {RULE} "
            '(the job has DESIRED_Sites = "Campus"; the slot has GLIDEIN_Site = "small" or "campus")',
        ),
        (
            job('OS == "el8"', DESIRED_Sites="campus"),
            'every entry that suits it otherwise fails its Requirements: OS == "el8"'
            ' (the slot has OS = "el9")',
        ),
        (job("HasCVMFS"), "depends on HasCVMFS, which only a running pilot can tell"),
    ],
)
def test_reason(ad, reason):
    assert matched([job(), ad], OFFERS, match=RULE).reason(1) == reason


def test_reason_at_one_entry():
    matches = matched([job(RequestMemory=8 * GB), job('OS == "el8"')], OFFERS)
    assert [matches.reason_at(0, entry) for entry in (0, 1)] == ["needs 8 GB; small offers 4 GB", ""]
    assert matches.reason_at(1, 1) == 'campus fails its Requirements: OS == "el8" (the slot has OS = "el9")'


@pytest.mark.parametrize(
    ("clause", "advice"),
    [
        ("TARGET.FileSystemDomain == MY.FileSystemDomain", "should_transfer_files = YES"),
        ("TARGET.HasContainer", "must say so in its attrs"),
    ],
)
def test_clauses_that_the_user_did_not_write_come_with_advice(clause, advice):
    assert advice in matched([job(clause)], OFFERS).reason(0)


def test_no_entries_and_no_group():
    assert matched([job()], []).reason(0) == "no factory offers any entry"
    reason = matched([job()], OFFERS, groups={"gpu": {"query": "RequestGPUs > 0"}}).reason(0)
    assert reason == "belongs to no group: it meets the query of none of gpu"


def test_many_values_are_counted_not_listed():
    offers = [offer(f"entry{number}") for number in range(100)]
    assert matched([job('GLIDEIN_Site == "x"')], offers).reason(0).endswith('"entry3" or 96 more)')
