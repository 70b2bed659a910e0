"""What fits where, what needs a scout, and which live slots take a job."""

import pytest
from matching_kit import GB, HOUR, job, live_slot, matched, offer

from kuntur.condor.ads import Expr

WANTS_GPU = "countMatches(MY.RequireGPUs, TARGET.AvailableGPUs) >= RequestGPUs"


def verdict(ad, entry, learned=()):
    matches = matched([ad], [entry], learned={entry.name: learned})
    return "fits" if matches.fits[0, 0] else "maybe" if matches.maybe[0, 0] else "no"


@pytest.mark.parametrize(
    ("ad", "need"),
    [
        ({}, [1, 1, 0, 0]),
        ({"ImageSize": 2049, "DiskUsage": 1025}, [1, 3, 2, 0]),
        ({"requestcpus": 1.5, "REQUESTMEMORY": 100.2, "RequestDisk": 2048, "RequestGpus": 2}, [2, 101, 2, 2]),
        ({"RequestCpus": 0, "RequestGPUs": None}, [1, 1, 0, 0]),
        ({"RequestMemory": Expr("ifThenElse(MemoryUsage =!= undefined, MemoryUsage, 500)")}, [1, 500, 0, 0]),
        (
            {"RequestMemory": Expr("MemoryUsage * 2"), "MemoryUsage": Expr("Rss / 1024"), "Rss": 4096},
            [1, 8, 0, 0],
        ),
        ({"RequestCpus": Expr("min({TARGET.Cpus, 6})")}, [4, 1, 0, 0]),
    ],
)
def test_need(ad, need):
    assert matched([ad, job()], [offer(cpus=4), offer("big")]).need[0].tolist() == need


@pytest.mark.parametrize(
    ("attribute", "most"),
    [
        ("RequestCpus", 8),
        ("RequestMemory", 16 * GB),
        ("RequestDisk", 100 * GB * 1024),
        ("RequestGPUs", 2),
        ("MaxRuntime", 24 * HOUR - 1),
    ],
)
def test_size_counts_even_where_requirements_do_not_mention_it(attribute, most):
    assert matched([{attribute: most}, {attribute: most + 1}], [offer(gpus=2)]).fits.tolist() == [
        [True],
        [False],
    ]


@pytest.mark.parametrize(
    ("clause", "expected"),
    [
        ('TARGET.HasFileTransfer && stringListIMember("HTTPS", TARGET.HasFileTransferPluginMethods)', "fits"),
        ('versioncmp(split(TARGET.CondorVersion)[1], "8.9.7") >= 0', "fits"),
        (
            "TARGET.HasJobDeferral && TARGET.HasSelfCheckpointTransfers && TARGET.HasJobTransferPlugins",
            "fits",
        ),
        ('stringListIMember("osdf", TARGET.HasFileTransferPluginMethods)', "no"),
        ("TARGET.FileSystemDomain == MY.FileSystemDomain", "no"),
        ("TARGET.HasContainer && TARGET.HasSIF", "no"),
        ("TARGET.HasDocker", "no"),
        ("TARGET.HasJava", "no"),
        ("TARGET.Licences >= RequestLicences", "no"),
    ],
)
def test_what_condor_submit_adds_never_causes_a_scout(clause, expected):
    assert verdict(job(clause, RequestLicences=1), offer()) == expected


def test_attrs_replace_defaults_in_any_case():
    entry = offer(ARCH="aarch64", hascontainer=True)
    assert verdict(job(), entry) == "no"
    assert verdict({"Requirements": Expr('HasContainer && Arch == "aarch64"')}, entry) == "fits"


@pytest.mark.parametrize(
    ("clause", "expected"),
    [
        ("HasCVMFS", "maybe"),
        ("TARGET.HasCVMFS =?= true", "maybe"),
        ("TARGET.IsBlackHole =!= true", "fits"),
        ("HasCVMFS && Cpus > 100", "no"),
        ('(HasCVMFS && GLIDEIN_Site == "other") || GLIDEIN_Site == "third"', "no"),
        ('(HasCVMFS && GLIDEIN_Site == "campus") || GLIDEIN_Site == "third"', "maybe"),
        ("MY.HasCVMFS", "no"),
        ("NumJobStarts > 3", "no"),
    ],
)
def test_a_scout_goes_only_where_it_could_change_the_answer(clause, expected):
    assert verdict(job(clause), offer()) == expected


def test_no_scout_goes_where_the_job_is_too_large():
    assert verdict(job("HasCVMFS", RequestCpus=9), offer()) == "no"


def test_one_past_pilot_must_meet_all_clauses():
    learned = [{"HasA": True}, {"HasB": True}]
    assert [verdict(job(text), offer(), learned) for text in ("HasB", "HasA && HasB", "HasC")] == [
        "fits",
        "no",
        "no",
    ]


def test_past_pilots_do_not_override_the_entry():
    busy = {"Cpus": 0, "Memory": 5, "State": "Claimed", "GLIDEIN_ToDie": 1, "Colour": "red"}
    wishes = 'Cpus == 8 && State == "Unclaimed" && GLIDEIN_ToDie > time() && Colour == "blue"'
    assert verdict(job(wishes), offer(Colour="blue"), [busy]) == "fits"


def test_a_past_pilots_smaller_disk_wins():
    jobs = [job(RequestDisk=gb * GB * 1024) for gb in (10, 11, 101)]
    learned = {"small": [{"TotalSlotDisk": 10 * GB * 1024}], "large": [{"TotalSlotDisk": 500 * GB * 1024}]}
    matches = matched(jobs, [offer("small"), offer("large")], learned=learned)
    assert matches.fits.tolist() == [[True, True], [False, True], [False, False]]
    assert matches.disk.tolist() == [10 * GB, 100 * GB]


@pytest.mark.parametrize(
    ("clause", "expected"),
    [
        ('Machine != "bad.campus.edu"', "fits"),
        ('Name != "slot1@bad.campus.edu"', "fits"),
        ('Machine == "bad.campus.edu"', "fits"),
        ('!regexp("campus.edu$", Machine)', "no"),
    ],
)
def test_the_next_pilot_may_land_on_another_node(clause, expected):
    assert (
        verdict(job(clause), offer(), [{"Machine": "bad.campus.edu", "Name": "slot1@bad.campus.edu"}])
        == expected
    )


@pytest.mark.parametrize(
    ("entry", "capability", "expected"),
    [
        (offer(), None, "no"),
        (offer(gpus=1), None, "maybe"),
        (offer(gpus=1), 8.6, "fits"),
        (offer(gpus=1), 7.0, "no"),
        (offer(gpus=1, GPUs_Capability=8.0), None, "fits"),
        (offer(gpus=1, GPUs_Capability=7.0), None, "no"),
        (offer(gpus=1, GPUs_GlobalMemoryMb=16000), None, "maybe"),
    ],
)
def test_require_gpus(entry, capability, expected):
    ad = job(
        WANTS_GPU, RequestGPUs=1, RequireGPUs=Expr("Capability >= GPUsMinCapability"), GPUsMinCapability=8.0
    )
    past = {"AvailableGPUs": Expr("{GPUs_GPU_1f}"), "GPUs_GPU_1f": Expr(f"[Capability = {capability}]")}
    assert verdict(ad, entry, [past] if capability else []) == expected


def test_time_is_the_snapshots():
    jobs = [job("time() == 5000 && CurrentTime == 5000"), job(f"GLIDEIN_ToDie == 5000 + {24 * HOUR}")]
    assert matched(jobs, [offer()], now=5000).fits.all()
    assert not matched(jobs, [offer()], now=5001).fits.any()


def test_a_job_belongs_to_the_first_group_that_it_meets():
    groups = {
        "gpu": {"query": "RequestGPUs > 0"},
        "astro": {"query": 'Project == "astro"', "match": "TARGET.Dark"},
    }
    jobs = [job(RequestGPUs=1, Project="astro"), job(Project="ASTRO"), job()]
    matches = matched(jobs, [offer(gpus=1, Dark=False), offer("dark", Dark=True)], groups=groups)
    assert matches.group.tolist() == [0, 1, -1]
    assert matches.fits.tolist() == [[True, False], [False, True], [False, False]]


def test_live_slots_that_take_the_same_jobs_are_one_kind():
    slots = [live_slot(offer(), Memory=n * 100, Disk=n, GLIDEIN_ToDie=n) for n in range(300)]
    accepts, kind = matched([job(), job("TARGET.Memory > 8000")], [offer()], slots=slots).slots()
    assert accepts.shape == (2, 2)
    assert accepts[0, kind].all()
    assert accepts[1, kind].tolist() == [n > 80 for n in range(300)]


@pytest.mark.parametrize(("jobs", "offers"), [(0, 0), (0, 2), (2, 0)])
def test_nothing_to_match(jobs, offers):
    matches = matched([job("HasX")] * jobs, [offer()] * offers, slots=[live_slot(offer(), HasX=True)])
    assert matches.fits.shape == matches.maybe.shape == (jobs, offers)
    assert matches.need.shape == (jobs, 4)
    assert matches.slots()[0].tolist() == [[True]] * jobs
