"""From job ads to shapes, and the attributes to ask HTCondor for."""

import time
import tracemalloc

import pytest
from matching_kit import job

from kuntur.condor.ads import Expr
from kuntur.frontend.config import FrontendConfig
from kuntur.frontend.matching import RUNNABLE, group_jobs, job_attributes, slot_attributes
from kuntur.frontend.model import Shape


def grouped(jobs, **config):
    return group_jobs(jobs, FrontendConfig(**config))


def counts(jobs, **config):
    return [shape.jobs for shape in grouped(jobs, **config)]


def test_only_what_matching_reads_tells_jobs_apart():
    shapes = grouped(job(ClusterId=7, ProcId=n, Args=str(n), DiskUsage=n % 2) for n in range(5000))
    assert [(shape.jobs, shape.example) for shape in shapes] == [(2500, "7.0"), (2500, "7.1")]
    assert shapes[1].ad == job(DiskUsage=1)


def test_an_attribute_counts_only_for_the_jobs_that_refer_to_it():
    jobs = [job("ProcId < 2" if n in (1, 3000) else None, ProcId=n) for n in range(5000)]
    assert counts(jobs) == [4998, 1, 1]


def test_names_in_any_case_are_one_attribute():
    assert counts([{"RequestCpus": 2}] * 2000 + [{"requestcpus": 2}, {"REQUESTCPUS": 3}, {}]) == [2001, 1, 1]


@pytest.mark.parametrize("run", [1, 1024])
def test_values_that_only_python_confuses_stay_apart(run):
    jobs = [{"X": value} for value in ("1", 1, 1.0, True, None) for _ in range(run)] + [{}]
    assert counts(jobs, match="X =?= 1") == [run] * 5 + [1]


def test_a_missing_request_keeps_what_its_default_reads():
    assert [shape.ad for shape in grouped([{"ImageSize": 5}, {"ImageSize": 5, "RequestMemory": 1}])] == [
        {"ImageSize": 5},
        {"RequestMemory": 1},
    ]


@pytest.mark.parametrize(
    ("ad", "runnable"),
    [
        ({}, True),
        ({"JobStatus": 1, "JobUniverse": 5}, True),
        ({"JobUniverse": 10}, True),
        ({"JobStatus": "1"}, True),
        *[({"JobStatus": status}, False) for status in (2, 3, 4, 5)],
        *[({"JobUniverse": universe}, False) for universe in (7, 9, 11, 12)],
        ({"DeferralTime": int(time.time()) + 60}, True),
        ({"DeferralTime": int(time.time()) + 86400}, False),
        ({"DeferralTime": int(time.time()) + 86400, "DeferralPrepTime": 90000}, True),
    ],
)
def test_only_runnable_jobs_count(ad, runnable):
    assert counts([job(**ad)]) == [1] * runnable


def test_a_schedds_groups_count_for_their_jobs():
    [shape] = grouped(
        [job(JobCount=40, JobIds="3.0 ... 3.39"), job(jobcount=2), job(), job(JobCount=0, RequestCpus=2)]
    )
    assert (shape.jobs, shape.example) == (43, "3.0")


def test_memory_follows_shapes_not_jobs():
    def peak(count):
        tracemalloc.start()
        try:
            assert counts({"ProcId": n, "RequestCpus": n % 2} for n in range(count)) == [count // 2] * 2
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(40_000) < 1.5 * peak(4000)


def test_attributes_to_ask_for():
    config = FrontendConfig(
        match="MY.A == TARGET.B && C", groups={"g": {"query": "D", "match": "time() > MY.a"}}
    )
    asked = {name.lower() for name in job_attributes(config, RUNNABLE)}
    assert {"requirements", "requestgpus", "maxruntime", "a", "c", "d"} <= asked
    assert not {"b", "time", "imagesize"} & asked
    shape = Shape({"Requirements": Expr("TARGET.E && MY.F"), "F": Expr("TARGET.G")}, 1)
    assert sorted(slot_attributes(config, [shape])) == ["B", "C", "D", "E", "G"]
