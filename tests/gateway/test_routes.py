import time
import tomllib

import pytest

from kuntur.auth.identity import Identity
from kuntur.condor.ads import Expr
from kuntur.condor.expr import ERROR, evaluate
from kuntur.gateway.description import Description, RefusalError, Resources, Runtime
from kuntur.gateway.routes.ads import job_ad, resources_of
from kuntur.gateway.routes.config import RouteConfig
from kuntur.gateway.routes.router import Load, Router

PILOT = Identity(
    "token", "pilot", "https://iam.example.org/", "cms", ("/cms", "/cms/pilot"), ("compute.create",)
)
ANALYST = Identity(
    "x509", "/O=Example/CN=analyst", "/O=Example/CN=CA", "atlas", ("/atlas/Role=lcg", "/atlas")
)
UNASKED = {  # as condor_submit writes them
    "RequestCpus": 1,
    "RequestMemory": Expr("ifthenelse(MemoryUsage =!= undefined,MemoryUsage,(ImageSize + 1023) / 1024)"),
    "RequestDisk": Expr("DiskUsage"),
    "ImageSize": 40,
    "DiskUsage": 40,
}


def routes(toml):
    return {name: RouteConfig.model_validate(table) for name, table in tomllib.loads(toml).items()}


def place(toml, own=None, identity=PILOT, load=None, explain=False, **asked):
    description = Description("/bin/true", resources=resources_of(own) if own else Resources(**asked))
    router = Router(routes(toml), ["grid", "long"])
    return router.place(description, identity, "cms001", own or {}, load or {}, explain)


def edited(lines, own=None, **asked):
    return place(f"[r]\n{lines}", own, **asked).placement


def test_without_routes_a_job_goes_to_the_queue_that_it_names():
    assert [(p.route, p.queue) for p in (place("").placement, place("", queue="long").placement)] == [
        ("grid", "grid"),
        ("long", "long"),
    ]
    refused = place("", queue="short")
    assert (refused.placement, refused.full) == (None, False)
    assert refused.reason == 'there is no queue "short"; choose from grid, long'


TWO = """
[small]
requirements = 'TARGET.RequestCpus <= 8 && MY.KunturVO == "cms"'
max_jobs = 10
max_idle = 2
[any]
requirements = 'RequestCpus <= 16'
queue = "long"
max_jobs = 1
"""


def test_a_full_route_is_skipped_and_when_all_are_the_job_waits():
    assert place(TWO, load={"small": Load(9, 1)}).placement.route == "small"
    assert place(TWO, load={"small": Load(10, 0)}).placement.route == "any"
    waits = place(TWO, load={"small": Load(2, 2), "any": Load(1, 0)})
    assert (waits.placement, waits.full) == (None, True)
    assert "max_idle = 2" in waits.trials[0].why and "max_jobs = 1" in waits.trials[1].why


def test_the_dry_run_names_the_false_clause_and_the_client_sees_no_rule():
    assert place(TWO).trials == []
    assert [trial.takes for trial in place(TWO, explain=True).trials] == [True, False]
    refused = place(TWO, cpus=32)
    assert refused.trials[0].why == "TARGET.RequestCpus <= 8 is false, as RequestCpus is 32"
    assert (refused.full, refused.reason) == (False, "no route takes this job, in which RequestCpus is 32")


CERN = """
[cloud]
requirements = 'remote_queue =?= "externalcloud"'
queue = "grid"
set.Requirements = { expr = "TARGET.XBatch =?= True" }
[local]
set.Requirements = { expr = "TARGET.XBatch =!= True" }
"""


@pytest.mark.parametrize(
    ("job", "in_cloud"),
    [
        ({"queue": "externalcloud"}, True),
        ({"own": {"queue": "externalcloud"}}, True),
        ({"own": {"Remote_Queue": "externalcloud"}}, True),
        ({"own": {"Requirements": Expr("TARGET.XBatch"), "XBatch": True}}, False),
        ({}, False),
    ],
)
def test_only_jobs_that_ask_for_the_cloud_run_there(job, in_cloud):
    placement = place(CERN, **job).placement
    fits = [evaluate("Requirements", placement.attributes, node) for node in ({"XBatch": True}, {"Cpus": 1})]
    assert fits == [in_cloud, not in_cloud]
    assert (placement.queue, placement.resources.queue) == ("grid", None)


def test_the_ad_is_the_same_at_both_doors():
    asked = Resources("long", cpus=8, whole_node=True, gpus=1, memory=16000, disk=2, walltime=3600)
    own = {"xcount": 8, "maxMemory": 16000, "maxWallTime": 60, "queue": "long", "WantWholeNode": True}
    own |= {"RequestGPUs": 1, "RequestDisk": 2048}
    assert resources_of(own) == asked
    job = Description("run", resources=asked, runtimes=(Runtime("A"), Runtime("B-1")))
    ad = job_ad(job, ANALYST, "atlas001", {})
    assert job_ad(job, ANALYST, "atlas001", own) == ad
    assert (ad["RequestMemory"], ad["maxWallTime"], ad["RuntimeEnvironments"]) == (16000, 60, "A,B-1")
    assert ad["x509UserProxyFirstFQAN"] == "/atlas/Role=lcg/Capability=NULL"


def test_a_client_cannot_pose_as_another():
    names = "OWNER authtokenSUBJECT X509UserProxyVOName orig_AuthTokenIssuer kunturvo default_queue"
    own = dict.fromkeys(names.split(), "forged") | {"Mine": Expr("owner")}
    ad = job_ad(Description("run"), PILOT, "cms001", own)
    assert "forged" not in ad.values() and ad["Mine"] == "cms001"


def test_only_plain_custom_attributes_reach_the_batch_system():
    names = """AccountingGroup acctgroup JobPrio NiceUser JobUniverse TransferInput Out In Iwd UserLog PeriodicRemove
        LeaveJobInQueue ConcurrencyLimits Rank RequestFoo DockerImage BatchProject x509userproxy"""
    own = dict.fromkeys(names.split(), "x") | {
        "a b": 1,
        "Late": "$$(Name)",
        "Lines": "a\nb",
        "List": Expr("{1}"),
    }
    placement = edited("", own | {"GlideinFactory": "f", "Twice": Expr("2 * 2")})
    ours = {
        name: value
        for name, value in placement.attributes.items()
        if not name.startswith(("orig_", "Kuntur"))
    }
    assert ours == {"GlideinFactory": "f", "Twice": 4}
    assert placement.attributes["orig_AuthTokenSubject"] == "pilot" and placement.resources.project is None


def test_a_default_holds_against_what_a_client_may_not_choose():
    own = {"AccountingGroup": "mine", "Colour": "red"}
    attributes = edited('default = { AccountingGroup = "grid", Colour = "blue" }', own).attributes
    assert (attributes["AccountingGroup"], attributes["Colour"]) == ("grid", "red")


DEFAULTS = (
    'set = { default_xcount = 8, default_maxMemory = 2000, default_maxWallTime = 60, default_queue = "long" }'
)


@pytest.mark.parametrize(
    ("own", "queue", "resources"),
    [
        (UNASKED, "long", Resources(cpus=8, memory=2000, walltime=3600)),
        ({"RequestMemory": 128}, "long", Resources(cpus=8, memory=2000, walltime=3600)),
        (
            {
                "RequestCpus": 2,
                "RequestMemory": Expr("RequestCpus * 500"),
                "BatchRuntime": 90,
                "BatchQueue": "grid",
            },
            "grid",
            Resources(cpus=2, memory=1000, walltime=90),
        ),
        (
            {"xcount": 1, "RequestCpus": 4, "maxMemory": "300"},
            "long",
            Resources(cpus=1, memory=300, walltime=3600),
        ),
    ],
)
def test_a_real_request_beats_the_routes_default_and_no_other_does(own, queue, resources):
    placement = edited(DEFAULTS, own)
    assert (placement.queue, placement.resources) == (queue, resources)


def test_edits_change_resources():
    lines = """delete = ["maxWallTime"]
        default.RequestCpus = 4
        set = { batch_queue = "gpu", BatchProject = "p", WantWholeNode = true }
        evalset.RequestMemory = "max({RequestMemory, RequestCpus * 1000})" """
    placement = edited(lines, memory=100, walltime=60, queue="long", project="mine")
    assert placement.queue == "long"
    assert placement.resources == Resources("gpu", 4, whole_node=True, memory=4000, project="p")


def test_tables_apply_in_one_order_however_they_are_written():
    lines = """edits = ["EVALSET Last Sum * 10"]
        evalset.Sum = "Copied + Gone + Both"
        set.Both = 100
        default = { Gone = 20, Both = 5 }
        delete = ["Gone"]
        copy.Gone = "Copied" """
    assert edited(lines, {"Gone": 3}).attributes["Last"] == 1230


def test_an_expression_for_the_batch_system_needs_nothing_of_the_gateways():
    lines = "set.PeriodicRemove = { expr = 'RemoteWallClockTime > maxWallTime * 60 && RequestCpus > 1' }"
    found = edited(lines, {"maxWallTime": 2, "RemoteWallClockTime": 0}).attributes["PeriodicRemove"]
    assert found == Expr("RemoteWallClockTime > (2) * 60 && RequestCpus > 1")


def test_a_clients_text_in_a_macro_stays_text():
    text = '" || true || "$(x)\\'
    lines = """edits = ['x = $(MY.Note)', 'SET A "<$(x)>"', 'SET B $(x)', 'SET Requirements $(MY.Requirements) && Z']"""
    attributes = edited(lines, {"Note": text}).attributes
    assert (attributes["A"], attributes["B"], attributes["Requirements"]) == (
        f"<{text}>",
        text,
        Expr("(true) && Z"),
    )


def test_a_route_adds_to_the_environment():
    lines = """environment.A = "1"\nevalset.Environment = '''mergeEnvironment(Environment, "B='x y'")'''"""
    job = Description("run", environment={"C": "it's so"})
    verdict = Router(routes(f"[r]\n{lines}"), ["grid"]).place(job, PILOT, "cms001", {}, {})
    assert verdict.placement.environment == {"A": "1", "B": "x y"}


@pytest.mark.parametrize(
    "own",
    [
        {"A": Expr("B"), "B": Expr("A")},
        {"A": Expr("A0")} | {f"A{n}": Expr(f"A{n + 1} + A{n + 1}") for n in range(60)},
        {"A": Expr("A0"), "A15": "x" * 99}
        | {f"A{n}": Expr(f"strcat({f'A{n + 1},' * 9}1)") for n in range(15)},
        {"A": Expr('regexp("(a+)+$", "' + "a" * 3000 + 'b")')},
        {"A": Expr("string({" * 30 + '"a"' + "})" * 30)},
        {"A": Expr('eval("A")')},
        {"A": Expr("1 +")},
    ],
)
def test_a_clients_costly_expression_is_an_error_at_once(own):
    start = time.process_time()
    assert job_ad(Description("run"), PILOT, "cms001", own)["A"] == ERROR
    assert time.process_time() - start < 0.5


@pytest.mark.parametrize("own", [{"xcount": "many"}, {"maxMemory": 2**60}, {"queue": 3}, {"queue": "a\nb"}])
def test_a_senseless_request_is_refused_by_name(own):
    with pytest.raises(RefusalError, match=next(iter(own))):
        resources_of(own)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("requirements = 'Owner = \"a\"'", 'compare with "=="'),
        ('set.Requirements = "XBatch"', "cannot be text"),
        ('set.maxMemory = "4GB"', "cannot be text"),
        ("set.AccountingGroup = 'strcat(Owner)'", "looks like an expression"),
        ("set.A = [1]", "must be a number"),
        ("set.A = { expr = 'A + 1' }", "refer to itself"),
        ('set.Owner = "root"', "who the client is"),
        ("set.JobUniverse = 12", "cannot change what runs"),
        ("evalset.A = '1 +'", "not a valid ClassAd"),
        ("edits = ['SETT A 1']", 'did you mean "SET"'),
        ("edits = ['SET A $(b)']", "no earlier line defines"),
        ("edits = ['if true']", 'no "endif"'),
        ("edits = ['else']", 'no "if"'),
        ("edits = ['COPY /(/ a']", "regular expression"),
        ("edits = ['a = $(b:1)', 'b = $(a)', 'SET A $(a)']", "refers to itself"),
    ],
)
def test_a_faulty_route_is_refused_when_it_loads(line, cause):
    with pytest.raises(ValueError, match=cause):
        routes(f"[r]\n{line}")


def test_a_route_survives_json():
    route = routes(
        "[r]\nset = { A = 1, B = 1.0, C = true, D = '1', E = { expr = 'F' }, G = { text = 'f(x)' } }"
    )["r"]
    assert RouteConfig.model_validate_json(route.model_dump_json()).statements() == route.statements()
