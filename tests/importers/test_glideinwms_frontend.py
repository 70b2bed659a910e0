import random
from fnmatch import fnmatchcase

import pytest
from matching_kit import job, matched, reference_truth
from support.glideinwms_xml import attr, attrs, credentials, entry, factory, frontend, group, match, tag

from kuntur.app.preflight import preflight
from kuntur.condor.ads import Expr

VOS = ["A", "B", "C", "D"]
QUERIES = [
    'Project =?= "a"',
    'Project == "A"',
    'Project =!= "b"',
    "Gpus > 0",
    "(Gpus ?: 0) == 0",
    "Gpus >= 2",
]
QUERIES += ['isUndefined(Project) || Project == "b"', "Flag", "TARGET.Flag =!= True", "Gpus + 1 < 3", "True"]
PYTHON = [
    "True",
    'job["Project"] != "A"',
    'glidein["attrs"]["GLIDEIN_Site"] in job.get("Sites", "s0,s1").split(",")',
]
PYTHON += ['job["Gpus"] > 1 or glidein["attrs"]["GLIDEIN_CPUS"] == "8"']
STARTS = ["True", "TARGET.Flag =!= False", 'TARGET.Project != "b" || GLIDEIN_Site == "s1"']
DECLARED = {"Project": "string", "Sites": "string", "Gpus": "int"}
JOBS = {
    "Project": ["a", "A", "b", 7],
    "Gpus": [0, 1, 2, "1"],
    "Flag": [True, False, 2],
    "Sites": ["s1, s2", "s2,s3"],
}


def fits(done, jobs):
    offers = [each.offer(name, 0) for name, each in done.entries.items()]
    return matched([job(**ad) for ad in jobs], offers, **dict(done.frontend)), offers


def counted_by_glideinwms(rule, ad, site):
    try:
        if not eval(rule["python"], {"job": ad, "glidein": {"attrs": site}}):  # noqa: S307
            return False
    except (KeyError, TypeError):
        return False
    tests = [(rule["jobs"], ad), (rule["sites"], site), (rule["start"], site, ad)]
    return all(reference_truth(f"({text}) && true", *ads) is True for text, *ads in tests)


@pytest.mark.parametrize("seed", range(12))
def test_a_job_keeps_exactly_its_sites_and_no_credential_goes_anywhere_new(imported, tmp_path, seed):
    pick = random.Random(seed)
    sites = {
        f"e{n}": {
            "GLIDEIN_Site": f"s{n % 4}",
            "GLIDEIN_CPUS": pick.choice("18"),
            "VOs": ",".join(pick.sample(VOS, 2)),
        }
        for n in range(8)
    }
    rules = [
        {
            "python": pick.choice(PYTHON),
            "jobs": " && ".join(f"({each})" for each in pick.sample(QUERIES, pick.randint(1, 2))),
            "sites": f'stringListMember("{pick.choice(VOS)}", VOs)',
            "start": pick.choice(STARTS),
        }
        for _ in range(5)
    ]
    tokens = [tmp_path / pick.choice(["one", "two", "three"]) for _ in rules]
    for token in tokens:
        token.write_text("token")
    groups = [
        group(f"g{n}", match(**rule, declared=DECLARED), credentials({"absfname": token}))
        for n, (rule, token) in enumerate(zip(rules, tokens, strict=True))
    ]
    done = imported(frontend(*groups), factory(*(entry(name, attrs(**site)) for name, site in sites.items())))
    jobs = [{key: pick.choice(each) for key, each in JOBS.items() if pick.random() < 0.7} for _ in range(50)]
    matches, offers = fits(done, jobs)
    names = list(done.frontend.groups)
    for row, ad in enumerate(jobs):
        for column, offer in enumerate(offers):
            site, name = sites[offer.name], names[matches.group[row]]
            starts = reference_truth(done.frontend.groups[name].start, site, ad) is True
            expected = any(counted_by_glideinwms(rule, ad, site) for rule in rules)
            assert (matches.fits[row, column] and starts) == expected, (ad, site, done.toml)
            if matches.fits[row, column]:
                used = next(
                    each.file
                    for each in done.frontend.credentials.values()
                    if name in (each.groups or names)
                    and any(fnmatchcase(offer.name, it) for it in each.entries)
                )
                assert used in [
                    token
                    for rule, token in zip(rules, tokens, strict=True)
                    if reference_truth(rule["sites"], site)
                ]


def test_without_the_entries_sites_are_shared_only_under_the_same_credential(imported, tmp_path):
    def one(name, token, jobs):
        (tmp_path / token).write_text(token)
        sites = f'stringListMember("{name}", VOs)'
        return group(name, match(jobs=jobs, sites=sites), credentials({"absfname": tmp_path / token}))

    done = imported(frontend(one("all", "a", "True"), one("gpu", "a", "G > 0"), one("own", "b", "G == 0")))
    groups = done.frontend.groups
    assert list(groups) == ["gpu", "own", "all"]
    assert '"all"' in groups["gpu"].match
    assert '"all"' not in groups["own"].match
    assert "(group own)" in done.note("lose the sites of group all")
    assert 'GLIDEIN_TrustDomain =?= "grid"' in done.frontend.match


@pytest.mark.parametrize(
    ("rule", "words"),
    [
        (match(python="not lookup(job)"), "lookup(job)"),
        (match(policy_file="/etc/policy.py"), "/etc/policy.py"),
        (match(sites="VOs = 1"), "the factory query"),
        (match(jobs="(Flag"), "the job query"),
        (match(sites="$$(UNSET) == 1"), "the factory query"),
    ],
    ids=lambda value: value[:20],
)
def test_a_rule_that_is_lost_admits_no_job(imported, rule, words):
    done = imported(frontend(group("lost", rule), group("sound", match(jobs="Flag"))), factory(entry("a")))
    matches, _ = fits(done, [{"Flag": False}, {"Flag": True}])
    assert (matches.fits | matches.maybe)[:, 0].tolist() == [False, True]
    assert "(group lost)" in done.note(words)


def test_attributes_in_rules(imported):
    rule = match(
        python='job["Owner"] in attr_dict["OWNERS"].split(",") and "Unfetched" not in job',
        sites='GLIDEIN_CPUS == "8" && EntryName != "c" && VO == $$(VO)',
        declared={"Owner": "string"},
    )
    head = attrs(OWNERS="nobody", VO="x", GLIDEIN_Singularity_Use="NEVER")
    sites = {"a": {}, "b": {"GLIDEIN_CPUS": "4"}, "c": {}, "d": {"GLIDEIN_SINGULARITY_REQUIRE": "REQUIRED"}}
    entries = [entry(name, attrs(**{"GLIDEIN_CPUS": "8", "VO": "x"} | own)) for name, own in sites.items()]
    done = imported(
        frontend(group("main", rule, attrs(OWNERS="analyst,pilot")), head=head), factory(*entries)
    )
    matches, _ = fits(done, [{"Owner": Expr('"analyst"'), "Unfetched": 1}, {"Owner": "Analyst"}])
    assert matches.fits.tolist() == [[True, False, False, False], [False] * 4]
    assert done.note("Unfetched")


def test_what_rules_now_see_differently_is_reported(imported):
    rule = match(
        python='glidein["attrs"]["GLIDEIN_MaxMemMBs"] > 0 and glidein["attrs"]["vo"]', sites="Tier == 1"
    )
    known = {"GLIDEIN_MaxMemMBs": 100, "vo": "x", "Tier": 1}
    without = {name: {key: it for key, it in known.items() if key != name} for name in known}
    entries = [
        entry(name, attrs(**own, **{"VO": "x"} if name == "vo" else {})) for name, own in without.items()
    ]
    done = imported(frontend(group("main", rule)), factory(*entries))
    assert "(entry GLIDEIN_MaxMemMBs)" in done.note("other jobs may match")
    assert "(entry vo)" in done.note("letter case")
    assert "(entry Tier)" in done.note("may send a pilot")


def test_a_credential_does_not_follow_a_scout_to_an_entry_that_was_not_selected(imported, tmp_path):
    (tmp_path / "token").write_text("token")
    main = group("main", match(sites="Tier == 1"), credentials({"absfname": tmp_path / "token"}))
    done = imported(frontend(main), factory(entry("known", attrs(Tier=1)), entry("silent")))
    assert [each.entries for each in done.frontend.credentials.values()] == [("known",)]


def test_a_factory_wide_attribute_is_assumed_only_for_fragments_and_if_all_groups_agree(imported):
    def kinds(*wanted):
        return frontend(*(group(f"g{n}", match(sites=f'Kind == "{it}"')) for n, it in enumerate(wanted)))

    assert imported(kinds("good", "good"), factory(entry("a"))).entries["a"].attrs["Kind"] == "good"
    assert "Kind" not in imported(kinds("good", "test"), factory(entry("a"))).entries["a"].attrs
    assert "Kind" not in imported(kinds("good"), factory(entry("a"), factory_name="whole")).entries["a"].attrs


def test_files_credentials_and_hosts_that_are_not_here_are_commented_out(imported, tmp_path):
    for name in ("check", "watch", "wrap", "late", "proxy"):
        (tmp_path / name).write_text("#!/bin/sh\n")
    files = tag(
        "files",
        tag("file", absfname=tmp_path / "check", executable=True, after_entry=False),
        tag("file", absfname="/no/such", executable=True),
        tag("file", absfname=tmp_path / "watch", executable=True, period=180, prefix="NOPREFIX"),
        tag("file", absfname=tmp_path / "late", executable=True, time="cleanup"),
        tag("file", absfname=tmp_path / "wrap", wrapper=True),
    )
    context = "{'type': 'scitoken', 'issuer': 'https://issuer.invalid', 'password': 'hunter2'}"
    head = files + tag("high_availability", enabled=True) + attrs(attr("VO", "x", glidein_publish=True))
    head += tag("collectors", tag("collector", node="pool.invalid:9618"))
    head += tag("config", tag("running_glideins_total", max=70))
    done = imported(
        frontend(
            group("a", match(jobs="A"), credentials({"absfname": tmp_path / "proxy", "type": "grid_proxy"})),
            group(
                "b",
                match(jobs="!A"),
                credentials({"absfname": "Plugin", "type": "generator", "context": context}),
            ),
            group("off", credentials({"absfname": "/no/token"}), enabled=False),
            head=head,
        )
    )
    preflight(done.config, done.file)
    vo = done.frontend
    assert [(each.file.name, each.after_entry, each.period, each.prefix) for each in vo.scripts] == [
        ("check", False, None, "GLIDEIN_PS_"),
        ("watch", None, 180, ""),
    ]
    assert (vo.wrappers, vo.attrs, vo.standby, vo.max_pilots) == ((tmp_path / "wrap",), {"VO": "x"}, True, 70)
    assert [(each.kind, each.groups) for each in vo.credentials.values()] == [("proxy", ("a",))]
    assert (vo.pool, vo.groups["off"].max_pilots) == (None, 0)
    comments = [line for line in done.toml.splitlines() if line.lstrip().startswith("#")]
    for words in ("/no/such", "/late", "/no/token", "pool.invalid:9618", "https://issuer.invalid"):
        assert any(words in line for line in comments)
    for words in ("/no/such", "/late", "credential token", "[frontend.pool]", "credential Plugin"):
        assert "commented out" in done.note(words)
    assert "hunter2" not in done.toml + done.notes
