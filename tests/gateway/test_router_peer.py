"""The same rules and jobs, through HTCondor's own tools and through the gateway."""

import itertools
import subprocess
from pathlib import Path

import pytest

from kuntur.app.config import load_config
from kuntur.auth.identity import Identity
from kuntur.condor.ads import Expr
from kuntur.condor.config import CondorConfig
from kuntur.condor.expr import evaluate, literal
from kuntur.condor.old_syntax import from_old
from kuntur.condor.runtime import find_runtime
from kuntur.gateway.description import Description
from kuntur.gateway.routes.ads import resources_of
from kuntur.gateway.routes.config import RouteConfig
from kuntur.gateway.routes.router import Router
from kuntur.importers.htcondor_ce import import_htcondor_ce

PILOT = Identity("token", "pilot", "https://iam.example.org/")
QUEUED = {"ClusterId": 1, "ProcId": 0, "JobUniverse": 5, "JobStatus": 1, "AuthTokenSubject": "pilot"}


@pytest.fixture
def tool(tmp_path):
    """Gives the ad that one of HTCondor's tools prints for a job."""
    runtime = find_runtime(CondorConfig(), lambda *_: None)

    def run(job, config, program, *arguments):
        (tmp_path / "job_queue.log").touch()
        (tmp_path / "config").write_text(f"SPOOL = {tmp_path}\nLOG = {tmp_path}\n{config}")
        (tmp_path / "job").write_text(
            "".join(f"{name} = {literal(v)}\n" for name, v in (QUEUED | job).items())
        )
        environment = {"CONDOR_CONFIG": str(tmp_path / "config"), "PATH": "/usr/bin:/bin"}
        done = subprocess.run(
            [runtime.program(program), *arguments],
            cwd=tmp_path,
            env=environment,
            capture_output=True,
            text=True,
        )
        pairs = [line.split(" = ", 1) for line in done.stdout.splitlines() if " = " in line]
        return {name.lower(): Expr(from_old(text)) for name, text in pairs}

    return run


def results(ad):
    """The values of the attributes that these tests' rules write, on two kinds of node."""
    written = [name for name in ad if name.lower().startswith("z")]
    ad = {name: ad[name] for name in written}
    return {name.lower(): [evaluate(name, ad, {"XBatch": x}) for x in (True, False)] for name in written}


def place(router, job):
    return router.place(
        Description("run", resources=resources_of(job)), PILOT, job["Owner"], job, {}
    ).placement


@pytest.mark.parametrize(
    "rules",
    [
        "SET Za 1; DEFAULT Za 2; DEFAULT Zb Za + 1; EVALSET Zc Zb * RequestCpus; SET Za 10",
        "COPY Zone Zcopy; RENAME Ztwo Zmoved; DELETE Zone; COPY Absent Znone; DEFAULT Zone 7",
        r"COPY /^Z(o.e)$/ Zc_\1; RENAME /^ztw.*$/ Z\0; DELETE /^Zone$/",
        'a = 2; b = $(a)0; a = 3; EVALMACRO c RequestCpus * $(b); SET Za $(c); SET Zb "$(MY.Owner)-$(c)-$(no:x)"',
        'EVALMACRO a strcat(Owner, "!"); a = $(a) $(MY.Zone); SET Za "$(a)"; SET Zb $(MY.Absent:4) + $(MY.Zone)',
        "EVALMACRO big RequestCpus > 4; if $(big); SET Za 1; elif defined MY.Zone; SET Za 2; else; SET Za 3; endif",
        "if ! defined a; if false; SET Za 1; else; SET Za 2; endif; else; SET Za 3; endif",
        'SET Za TARGET.XBatch =?= True; SET Zb $(MY.Za) || Zone > 5; EVALSET Zc ifThenElse(Zone > 0, "a", 1.5)',
    ],
)
@pytest.mark.parametrize("cpus", [2, 8])
def test_edits_give_what_condor_transform_ads_gives(tool, tmp_path, rules, cpus):
    job = {"Owner": "cms001", "RequestCpus": cpus, "Zone": 1, "Ztwo": "two"}
    lines = rules.split("; ")
    (tmp_path / "rules").write_text("\n".join([*lines, "TRANSFORM\n"]))
    theirs = results(tool(job, "", "condor_transform_ads", "-rules", "rules", "-in", "job"))
    assert theirs and theirs != results(job)
    assert results(place(Router({"r": RouteConfig(edits=lines)}, ["grid"]), job).attributes) == theirs


SITE = r"""
JOB_ROUTER_USE_DEPRECATED_ROUTER_ENTRIES = true
JOB_ROUTER_SOURCE_JOB_CONSTRAINT = target.Owner =!= "stranger"
MANY = 4
JOB_ROUTER_ROUTE_NAMES = cloud, twice
JOB_ROUTER_ROUTE_NAMES = $(JOB_ROUTER_ROUTE_NAMES) wide \
    # a comment inside a continued line \
    replaced rest

JOB_ROUTER_DEFAULTS = [ TargetUniverse = 5; set_Zsite = "a;b]"; ]
JOB_ROUTER_ENTRIES @=end
  [ name = "twice"; Requirements = true; set_Zold = 0; ]
  /* the order of edits is not the written one */
  [ name = "twice";
    factor = 3;
    Requirements = TARGET.Owner == "atlas001" && RequestCpus < factor;
    eval_set_Zz = factor * Zset;
    eval_set_Zb = Zz ?: -1;
    set_Zset = 2;
    delete_Zone = true;
    copy_Zone = "Zcopy";
  ]
  [ name = "replaced"; Requirements = true; ]
  [ name = "unlisted"; Requirements = true; ]
@end

JOB_ROUTER_ROUTE_cloud @=end
  UNIVERSE vanilla
  REQUIREMENTS queue =?= "externalcloud"
  SET Zrequirements TARGET.XBatch =?= True
@end
JOB_ROUTER_ROUTE_wide @=end
  TargetUniverse = 5
  REQUIREMENTS RequestCpus > 4 && \
      regexp("^cms\d+$", Owner)
  share = 0.5
  EVALSET Zshare $(share) * RequestCpus
  SET Zpath "a\b"
@end
JOB_ROUTER_ROUTE_replaced @=end
  UNIVERSE vanilla
  REQUIREMENTS Owner == "atlas001"
  if defined MANY
    SET Zmany $(MANY)
  endif
@end
if defined MANY
  JOB_ROUTER_ROUTE_rest = [ TargetUniverse = 5; Requirements = RequestCpus <= 2; set_Zrest = Zone + 1; ]
else
  JOB_ROUTER_ROUTE_rest = [ TargetUniverse = 5; Requirements = true; ]
endif

JOB_ROUTER_PRE_ROUTE_TRANSFORM_NAMES = Tag
JOB_ROUTER_TRANSFORM_Tag @=end
  tag = $(MY.Owner)
  EVALSET Zsubject AuthTokenSubject
@end
JOB_ROUTER_POST_ROUTE_TRANSFORM_NAMES = Group
JOB_ROUTER_TRANSFORM_Group @=end
  SET Zgroup "group.$(tag)"
  REQUIREMENTS RequestCpus > 2
@end
"""


def test_imported_routes_place_jobs_as_the_real_router_does(tool, tmp_path):
    (tmp_path / "site.conf").write_text(SITE)
    (tmp_path / "kuntur.toml").write_text(import_htcondor_ce([tmp_path / "site.conf"]).toml(Path("bans")))
    gateway = load_config(tmp_path / "kuntur.toml").gateway
    router = Router(gateway.routes, list(gateway.queues))
    seen = set()
    for owner, cpus, more in itertools.product(
        ["cms001", "atlas001", "stranger"], [2, 3, 8], [{}, {"queue": "externalcloud"}]
    ):
        job = {"Owner": owner, "RequestCpus": cpus, "Zone": 1} | more
        theirs = tool(
            job, SITE, "condor_job_router_info", "-route-jobs", "-", "-ignore-prior-routing", "-jobads", "job"
        )
        ours = place(router, job)
        assert (ours and ours.route) == evaluate("RouteName", theirs), job
        assert results(ours.attributes if ours else {}) == results(theirs), job
        seen.add(ours and ours.route)
    assert seen == {"cloud", "twice", "wide", "replaced", "rest", None}
