import re
import subprocess
import sys
from pathlib import Path

import pytest

from kuntur.app.config import load_config
from kuntur.auth.identity import Identity
from kuntur.auth.names import Patterns, glob
from kuntur.auth.rules import Rule
from kuntur.core.errors import BadInputError
from kuntur.gateway.description import Description, Resources
from kuntur.gateway.routes.ads import resources_of
from kuntur.gateway.routes.router import Router
from kuntur.importers.ce_maps import globs_of
from kuntur.importers.htcondor_ce import import_htcondor_ce

IAM = "https://iam.example.org/"
ROUTE = "JOB_ROUTER_ROUTE_NAMES = r\nJOB_ROUTER_ROUTE_r @=x\nUNIVERSE vanilla\n{}\n@x\n"


class Imported:
    def __init__(self, folder, **files):
        (folder / "in").mkdir()
        for name, text in files.items():
            (folder / "in" / name).write_text(text)
        draft = import_htcondor_ce([folder / "in"])
        (folder / "kuntur.toml").write_text(draft.toml(Path("bans")))
        self.gateway = load_config(folder / "kuntur.toml").gateway
        self.notes, self.bans = "\n".join(draft.notes()), Patterns((ban, True) for ban in draft.bans)

    def account(self, client):
        if self.bans.first(client.name, *client.groups):
            return None
        identity = self.gateway.identity
        return next(
            (rule.account for rule in identity.map if Rule(rule, identity.issuers).fits(client)), None
        )

    def place(self, **own):
        job = Description("run", resources=resources_of(own))
        router = Router(self.gateway.routes, list(self.gateway.queues))
        return router.place(job, Identity("token", "pilot", IAM), "cms001", own, {}).placement


def test_map_files(tmp_path):
    site = Imported(
        tmp_path,
        a=ROUTE.format("")
        + "DENY_WRITE = $(DENY_WRITE), retired@*\nSCITOKENS_SERVER_AUDIENCE = ce.example.org:9619",
        b=r"""# pilots
SCITOKENS /^https\:\/\/iam\.example\.org\/,(pilot|probe)$/ cmspilot
SCITOKENS /^https:\/\/iam.example.org\/,old$/ retired
SCITOKENS /^https:\/\/iam\.example\.org\/,/ cms@users.htcondor.org
SCITOKENS /^https:\/\/other\.example\.org,(.*)$/ \1
SSL "/O=Example/CN=analyst one" analyst
SSL /.*,\/atlas\/Role=production.*/ atlasprd
SSL /.*/ ssl@unmapped
SSL /.*,\/lhcb.*/ lhcb
""",
        c=r"SCITOKENS /^https:\/\/iam\.example\.org\/,stranger$/ x@banned.htcondor.org",
    )
    tokens = {"pilot": "cmspilot", "probe": "cmspilot", "pilots": "cms", "old": None, "stranger": None}
    assert {sub: site.account(Identity("token", sub, IAM)) for sub in tokens} == tokens
    people = {("analyst one", "/cms"): "analyst", ("pilot", "/atlas/Role=production"): "atlasprd"}
    people |= {("pilot", "/atlas"): None, ("pilot", "/lhcb"): None}
    found = {
        key: site.account(Identity("x509", f"/O=Example/CN={key[0]}", "/CN=CA", "", key[1:]))
        for key in people
    }
    assert found == people
    assert [(i.url, i.audience) for i in site.gateway.identity.issuers.values()] == [
        (IAM, ("ce.example.org:9619",))
    ]
    assert "b:5: no glob" in site.notes and "b:9: left out" in site.notes


@pytest.mark.parametrize(
    "regex",
    ["^a.b$", "a|^b$", "^(a|b)c?$", "^a[bc]+$", r"^a\d$", "^a(?!b)", "^(a(b|c))$", "^a.+", r"^a\*$", "^ab*$"],
)
def test_a_glob_that_admits_is_never_wider_and_one_that_bans_never_narrower(regex):
    strict, loose = globs_of(regex, loose=False) or [], globs_of(regex, loose=True)
    for text in ("", "a", "b", "ab", "ac", "abb", "a.b", "axb", "a1", "a*", "xa", "bc"):
        admitted, banned = (any(glob(each).match(text) for each in globs) for globs in (strict, loose))
        assert admitted <= bool(re.search(regex, text)) <= banned, text


def test_a_slurm_site_with_the_ces_defaults(tmp_path):
    site = Imported(
        tmp_path,
        a="include : more.rpmsave\ninclude ifexist : absent\nROUTED_JOB_MAX_TIME = 60\nMAX_HISTORY_LOG = 1\n",
        **{
            "more.rpmsave": """CONDORCE_PILOT_JOB_ENV = "A=1 B=1"
JOB_ROUTER_ROUTE_NAMES = pbs slurm
JOB_ROUTER_ROUTE_pbs @=x
  GridResource = "batch pbs"
@x
JOB_ROUTER_ROUTE_slurm @=x
  GridResource = "batch slurm"
  MaxIdleJobs = 5
  default_queue = grid
  default_xcount = 8
  default_pilot_job_env = "B='2 3'"
  SET default_CERequirements "Walltime"
@x
JOB_ROUTER_POST_ROUTE_TRANSFORM_NAMES = $(JOB_ROUTER_POST_ROUTE_TRANSFORM_NAMES) Double
JOB_ROUTER_TRANSFORM_Double @=x
  EVALSET RequestMemory RequestMemory * 2
@x"""
        },
    )
    usual = site.place()
    assert usual.resources == Resources("grid", cpus=8, memory=4000, walltime=3600)
    assert site.place(queue="gpu", maxMemory=100, xcount=2).resources == Resources(
        "gpu", 2, memory=200, walltime=3600
    )
    assert (usual.environment, site.gateway.routes["slurm"].max_idle) == ({"A": "1", "B": "2 3"}, 5)
    for note in (
        "a:4: MAX_HISTORY_LOG",
        "rpmsave:3: route pbs is left out",
        "rpmsave:12: default_CERequirements",
    ):
        assert note in site.notes


def test_an_edit_that_cannot_be_carried_over_is_named_and_the_rest_stay(tmp_path):
    lines = 'SET A 1\nif userMap("m", Owner) == "x"\nSET B 1\nelse\nSET C 1\nendif\nSET Owner "x"\nSET D 1'
    site = Imported(tmp_path, a=ROUTE.format(lines))
    assert site.place().attributes.keys() & set("ABCD") == {"A", "D"}
    assert "a:5: this condition" in site.notes and "a:10: this edit" in site.notes


def test_submit_requirements_still_keep_jobs_out(tmp_path):
    rule = "SUBMIT_REQUIREMENT_NAMES = Small\nSUBMIT_REQUIREMENT_Small = RequestCpus < 4\n"
    site = Imported(tmp_path, a=ROUTE.format("") + rule)
    assert site.place(xcount=2) and not site.place(xcount=8)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("A @=x\nB\n", "a:1: this block has no closing"),
        ("A = 1\nnonsense\n", "a:2: expected"),
        ("include : a\n", "includes itself"),
        ("JOB_ROUTER_ENTRIES = [ a = 1\n", "a:1: this route has no closing"),
        ("A = $(B)x\nB = $(A)\n" + ROUTE.format("SET C $(A)"), "refers to itself"),
        ("A = 1\n", "no route"),
    ],
)
def test_unreadable_input(tmp_path, text, cause):
    with pytest.raises(BadInputError, match=cause):
        Imported(tmp_path, a=text)


def test_the_command(tmp_path):
    def run(*files):
        command = [Path(sys.executable).with_name("kuntur"), "import", "htcondor-ce", *files]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    (tmp_path / "ce.conf").write_text(ROUTE.format(""))
    (tmp_path / "ban.conf").write_text('SSL "/O=Example/CN=stranger" x@banned.htcondor.org\n')
    done = run("ce.conf", "ban.conf")
    assert done.returncode == 0 and 'ban_files = ["imported.bans"]' in done.stdout
    assert '"/O=Example/CN=stranger"' in done.stderr
    missing = run("absent")
    assert (missing.returncode, missing.stdout) == (2, "") and "absent: No such file" in missing.stderr
