"""The rules in an existing pool. Under root its users are ordinary accounts; otherwise they are its owner."""

import pytest
from support.grid import eventually
from support.policy_pool import WITH_NODE, PolicyPool, account_for

from kuntur.batch.backend import Batch, Place
from kuntur.batch.htcondor_submit import HTCondorOptions, submit_description
from kuntur.core.messages import Size

SITE = """
JOB_TRANSFORM_NAMES = Site
JOB_TRANSFORM_Site @=end
  SET SiteMark 7
@end
SUBMIT_REQUIREMENT_NAMES = Site
SUBMIT_REQUIREMENT_Site = TARGET.Forbidden =!= true
SUBMIT_REQUIREMENT_Site_REASON = "the site forbids it"
SYSTEM_PERIODIC_REMOVE = Doomed =?= 1
SYSTEM_PERIODIC_REMOVE_NAMES = Site
SYSTEM_PERIODIC_REMOVE_Site = Doomed =?= 2
IMMUTABLE_JOB_ATTRS = SiteMark
"""
POLICY = """
[policy]
exact_quotas = false
slot_shares = {{ tomorrow = "50%", nextweek = "25%" }}
[policy.groups.physics]
members = ["{user}"]
[policy.groups.physics.theory]
members = ["{user}"]
[policy.groups.physics.detector]
[policy.groups.biology]
"""
SECOND_NODE = """
DAEMON_LIST = $(DAEMON_LIST) MORE
DC_DAEMON_LIST = + MORE
MORE = $(STARTD)
MORE_ARGS = -local-name MORE
MORE.STARTD_NAME = more@
MORE.STARTD_LOG = $(LOG)/MoreLog
MORE.STARTD_ADDRESS_FILE = $(LOG)/.more_address
MORE.EXECUTE = $(LOCAL_DIR)/execute2
"""
HOLD = "hold = true\n"
FACTORY = "max_materialize = 10\n"


@pytest.fixture(scope="module")
def pool(module_folder):
    with PolicyPool(module_folder / "pool", WITH_NODE + SITE) as pool:
        pool.earlier = pool.queue().submit(f"{HOLD}+MaxRuntime = 1\narguments = 3\nrequest_memory = 3GB")
        pool.apply(POLICY.format(user=account_for("analyst").name), "--reconfig")
        eventually(lambda: pool.queue().offer('+JobFlavour = "none"\nhold = true').status)
        yield pool


@pytest.fixture(scope="module")
def user(pool):
    return pool.queue()


@pytest.fixture(scope="module", autouse=True)
def begun(pool, user):
    """Jobs that take their time, and run while the first tests only queue theirs."""
    user("condor_release", pool.earlier)
    (user.folder / "node.sub").write_text('executable = /bin/true\n+JobFlavour = "longlunch"\nqueue\n')
    (user.folder / "flow.dag").write_text("JOB only node.sub\n")
    return {
        "dag": int(user("condor_submit_dag", "flow.dag").split("to cluster ")[1].partition(".")[0]),
        "unfilled": user.submit(
            f"{FACTORY}universe = local\narguments = 0\n+MaxRuntime = $(time)",
            'queue time from (\n9\n"$$([9])"\n)',
        ),
        "rerun": user.submit("+MaxRuntime = 5\narguments = 2\non_exit_remove = NumJobStarts > 2"),
    }


def ended(user, cluster, expression):
    return eventually(lambda: user.values(cluster, expression, "condor_history"))[0]


def running(user, constraint="true"):
    cores = user("condor_q", "-constraint", f"JobStatus == 2 && {constraint}", "-af", "CpusProvisioned ?: 1")
    return sum(map(int, cores.split()))


@pytest.mark.parametrize(
    ("lines", "seconds"),
    [
        ("", 1200),
        ('+JobFlavour = "workday"', 28800),
        ('+jobflavour = "NextWeek"', 604800),
        ('+JobFlavor = "longlunch"', 7200),
        ("+MaxRuntime = 90", 90),
        ("+MAXRUNTIME = 1.5 * 3600", 5400),
        ('+MaxRuntime = 90\n+JobFlavour = "workday"', 90),
        ("+KunturWalltime = 5000", 5000),
        ("+BatchRuntime = 4000\n+maxWallTime = 1", 4000),
        ("+JobTimeLimit = 3000", 3000),
        ("+maxWallTime = 100", 6000),
        ("+JobFactoryId = 1", 1200),
        ("+Kind = 7\n+JobUniverse = Kind", 1200),
        ("universe = local", None),
        ('universe = scheduler\n+JobFlavour = "none"\nrequest_memory = 9GB', None),
    ],
)
def test_the_schedd_sets_the_run_time(user, lines, seconds):
    assert user.values(user.submit(HOLD + lines), "MaxRuntime") == [seconds]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ('+JobFlavour = "forever"', '"espresso" (20 min), "microcentury" (1 h), "longlunch" (2 h), "workday"'),
        ("+JobFlavour = workday", "+JobFlavour = workday is not a flavour here"),
        ('+JobFlavour = "QDate"\n+MaxRuntime = 5', "is not a flavour"),
        ("+JobFlavour = 3", "is not a flavour"),
        ('+JobFlavour = {"workday"}', "is not a flavour"),
        ('universe = local\n+MaxRuntime = "$$([60])"', "known at submission"),
        ('request_memory = "2GB"', "without quotes"),
        ("+MaxRuntime = 604801", "as in +MaxRuntime = 604800"),
        ('+MaxRuntime = "3600"', "without quotes"),
        ("+MaxRuntime = 0", "from 1 to 604800"),
        ("+MaxRuntime = true", "number of seconds"),
        ("+MaxRuntime = Later", "number of seconds"),
        ("+MaxRuntime = 1/0", "number of seconds"),
        ("+KunturWalltime = 9999999", "from 1 to 604800"),
        ("+MATCH_EXP_MaxRuntime = 9999999", "MaxRuntime"),
        ("request_memory = 2049", "Set request_cpus = 2, or at most request_memory = 2048MB"),
        ("request_cpus = 2\nrequest_disk = 61GB", "4, or at most request_memory = 4096MB and request_disk = 40960MB"),
        ("+DiskUsage = 30 * 1024 * 1024", "request_cpus = 2"),
        ("+Wish = 9000\nrequest_memory = Wish", "request_cpus = 5"),
        ("request_cpus = TARGET.Cpus", "request_cpus must be a number"),
        ('+RequestCpus = "8"', "request_cpus must be a number"),
        ("+_condor_RequestMemory = 9000", "may not set"),
        ("concurrency_limits_expr = TARGET.Name", "concurrency_limits must be text"),
        ("accounting_group = biology", '"biology". Set accounting_group to one of: physics,physics.theory'),
        ("accounting_group = physics.detector", "not in the accounting group"),
        ('+AccountingGroup = "biology.someone"', 'not in the accounting group "biology"'),
        ('+AccountingGroup = "biology"', 'not in the accounting group "biology"'),
        ('+acctgroup = "BIOLOGY"', "not in the accounting group"),
        ('+AcctGroup = "-"', "not in the accounting group"),
        ("+AcctGroup = biology", "not in the accounting group"),
        ("nice_user = true", 'not in the accounting group "nice-user"'),
        ("+Forbidden = true", "the site forbids it"),
    ],
)  # fmt: skip
def test_a_refusal_says_what_would_pass(user, lines, message):
    assert message in user.refusal(HOLD + lines)


@pytest.mark.parametrize(
    ("lines", "group"),
    [
        ("", "physics"),
        ("accounting_group = physics.theory", "physics.theory"),
        ("accounting_group = PHYSICS.Theory", "physics.theory"),
        ("accounting_group = physics\naccounting_group_user = detector.someone", "physics"),
        ("accounting_group_user = biology.someone", "physics"),
        ('+AccountingGroup = "physics.theory.someone"', "physics.theory"),
        ('+AccountingGroup = "physics.theory"', "physics.theory"),
        ('+AcctGroup = "physics"\n+AccountingGroup = "biology.someone"', "physics"),
    ],
)
def test_the_owner_is_charged_in_a_group_of_theirs(user, lines, group):
    cluster = user.submit(HOLD + lines)
    assert user.values(cluster, 'strcat(AcctGroup, " ", AccountingGroup, " ", AcctGroupUser ?: Owner)') == [
        f"{group} {group}.{user.account.name} {user.account.name}"
    ]


def test_what_an_expression_reads_cannot_be_edited_to_any_effect(user):
    lines = '+Time = 90\n+Cores = 2\n+Size = 100\n+Group = "physics"\n+Limit = "licence"\n'
    lines += "+MaxRuntime = Time\nrequest_cpus = Cores\nrequest_memory = Size\nrequest_disk = Size\n"
    lines += (
        '+AcctGroup = Group\n+AccountingGroup = strcat(Group, ".", Owner)\nconcurrency_limits_expr = Limit'
    )
    cluster = user.submit(HOLD + lines)
    edits = {"Time": 10**7, "Cores": 1, "Size": 10**9, "Group": '"biology"', "Limit": '"kuntur_tomorrow:nan"'}
    assert all(user.can_edit(cluster, *edit) for edit in edits.items())
    facts = (
        'join(" ", MaxRuntime, RequestCpus, RequestMemory, RequestDisk, ConcurrencyLimits, AccountingGroup)'
    )
    assert user.values(cluster, facts) == [f"90 2 4096 {40 * 1024**2} licence physics.{user.account.name}"]


def test_a_request_that_is_an_expression_can_be_raised_within_the_unit(user):
    cluster = user.submit(f"{HOLD}+Wanted = 500\nrequest_memory = Wanted")
    assert user.can_edit(cluster, "Wanted", 1500)
    assert user.values(cluster, "RequestMemory") == [1500]


def test_the_default_requests_grow_only_as_far_as_the_unit(user):
    cluster = user.submit(HOLD)
    for usage, request in ((500, 500), (10**8, 2048)):
        assert user.can_edit(cluster, "MemoryUsage", usage)
        assert user.values(cluster, "RequestMemory") == [request]
    assert user.can_edit(cluster, "DiskUsage", 10**9)
    assert user.values(cluster, "RequestDisk") == [20 * 1024**2]


@pytest.mark.parametrize("lines", ["", FACTORY])
def test_condor_qedit_is_refused(user, lines):
    cluster = user.submit(HOLD + lines)
    eventually(lambda: user.values(cluster, "ProcId"))
    for attribute in (
        *("MaxRuntime", "maxruntime", "JobFlavour", "KunturRunStart", "JobUniverse", "AccountingGroup"),
        *("AcctGroup", "RequestCpus", "RequestMemory", "RequestDisk", "_condor_RequestMemory"),
        *("ConcurrencyLimits", "SiteMark"),
    ):
        assert not user.can_edit(cluster, attribute, 5), attribute
        assert not user.can_edit(f"{cluster}.0", attribute, 5), attribute
    assert user.can_edit(cluster, "JobPrio", 5)


@pytest.mark.parametrize("lines", ["", FACTORY])
def test_each_job_of_a_cluster_is_judged_by_itself(user, lines):
    lines += HOLD + '+JobFlavour = "$(kind)"\nrequest_memory = $(memory)\naccounting_group = $(group)'
    items = "queue kind, memory, group from (\ntomorrow 100 physics.theory\nespresso 200 physics\n{})"
    cluster = user.submit(lines, items.format(""))
    facts = 'join(" ", MaxRuntime, RequestMemory, AcctGroup, ConcurrencyLimits ?: "-")'
    wanted = ["86400 100 physics.theory kuntur_tomorrow:1", "1200 200 physics -"]
    eventually(lambda: len(user.values(cluster, "ProcId")) == 2)
    assert user.values(cluster, facts) == wanted
    bad = ("forever 100 physics\n", "espresso 9000 physics\n", "espresso 100 biology\n")
    reasons = [user.refusal(lines.replace(FACTORY, ""), items.format(each)) for each in bad]
    if FACTORY in lines:
        cluster = user.submit(lines, items.format("".join(bad) + "espresso 100 physics\n"))
        eventually(lambda: len(user.values(cluster, "ProcId", "condor_history")) == 3)
        assert user.values(cluster, "ProcId") == [0, 1, 5]
        told = user.values(cluster, "RemoveReason", "condor_history")
        assert [each in reason for each, reason in zip(told, reasons, strict=True)] == [True] * 3


def test_a_cluster_that_the_schedd_makes_is_refused_at_once_if_its_first_job_is(user):
    for lines, reason in (
        ('+JobFlavour = "forever"', "is not a flavour"),
        ("+MaxRuntime = 10000000", "from 1 to 604800"),
        ("request_memory = 9GB", "Set request_cpus = 5"),
        ("accounting_group = biology", "not in the accounting group"),
    ):
        assert reason in user.refusal(HOLD + FACTORY + lines, "queue 5")


@pytest.mark.parametrize(
    ("lines", "limits"),
    [
        ("+MaxRuntime = 28800", None),
        ("+MaxRuntime = 28801\nrequest_cpus = 3", "kuntur_tomorrow:3"),
        ('+JobFlavour = "nextweek"\nconcurrency_limits = licence', "licence,kuntur_tomorrow:1,kuntur_nextweek:1"),
        ('+JobFlavour = "tomorrow"\n+ConcurrencyLimits = undefined', "kuntur_tomorrow:1"),
        ('+JobFlavour = "tomorrow"\n+ConcurrencyLimits = "a,KUNTUR_tomorrow:0.01"', "a,kuntur_tomorrow:1"),
        ('+ConcurrencyLimits = "kuntur_tomorrow:99"', ""),
    ],
)  # fmt: skip
def test_a_long_job_counts_against_its_shares(user, lines, limits):
    assert user.values(user.submit(HOLD + lines), "ConcurrencyLimits") == [limits]


def test_jobs_end_by_the_clock_whatever_their_owner_edits(pool, user):
    chirp = f"{pool.runtime.program('condor_chirp')} set_job_attr"
    (user.folder / "chirps").write_text(
        f"#!/bin/sh\n{chirp} Chirped 1; {chirp} MaxRuntime 999; {chirp} KunturRunStart 0\nexec sleep 600\n"
    )
    (user.folder / "chirps").chmod(0o755)
    limit = "+MaxRuntime = 3\nlog = overrun.log\n"
    chirping = user.submit(f"{limit}executable = {user.folder}/chirps\nwant_io_proxy = true")
    edited = {status: user.submit(limit) for status in (2, 3)}
    for status, cluster in edited.items():
        eventually(lambda: user.values(cluster, "JobCurrentStartExecutingDate") != [None])  # noqa: B023
        dates = ("JobCurrentStartDate", "JobCurrentStartExecutingDate", "EnteredCurrentStatus", "ShadowBday")
        edits = [word for name in (*dates, "MATCH_EXP_KunturRunStart") for word in (name, "time()")]
        user("condor_qedit", cluster, *edits, "JobStatus", status)
    for cluster in (chirping, *edited.values()):
        assert "longer than its MaxRuntime of 3 s" in ended(user, cluster, "RemoveReason")
    assert ended(user, chirping, "Chirped") == 1
    assert (user.folder / "overrun.log").read_text().count("longer than its MaxRuntime of 3 s") == 3


def test_a_later_job_that_would_end_the_schedd_is_removed(user, begun):
    facts = 'join(" ", JobStatus, MaxRuntime ?: "-")'
    assert eventually(lambda: user.values(begun["unfilled"], facts, "condor_history") == ["4 9", "3 -"])


def test_only_the_current_run_counts(user, begun):
    cluster = begun["rerun"]
    assert ended(user, cluster, 'join(" ", JobStatus, NumJobStarts, RemoteWallClockTime > 5)') == "4 3 true"


def test_what_was_there_before_is_untouched(pool, user):
    doomed = [user.submit(f"{HOLD}+Doomed = {number}") for number in (1, 2)]
    assert (
        ended(user, pool.earlier, 'join(" ", JobStatus, MemoryProvisioned, AcctGroup ?: "-")') == "4 3072 -"
    )
    assert [ended(user, cluster, "JobStatus * 10 + SiteMark") for cluster in doomed] == [37, 37]


def test_dagman_is_untouched_and_its_nodes_are_not(user, begun):
    cluster = begun["dag"]
    assert ended(user, cluster, 'join(" ", ExitCode, MaxRuntime ?: "-", AcctGroup ?: "-")') == "0 - -"
    node = user(
        "condor_history", "-constraint", f"DAGManJobId == {cluster}", "-af", "MaxRuntime", "AcctGroup"
    )
    assert node.split() == ["7200", "physics"]


def test_a_job_of_kunturs_back_end_takes_its_wall_time(pool, user):
    options = HTCondorOptions(condor_bin=pool.runtime.root / "bin", condor_config=pool.config)
    batch = Batch("pilot", 1, "true", Size(2, 4096, 0), 5400, project="physics.theory")
    place = Place("instance", user.folder, user.account)
    (program := user.folder / "pilot").write_text("#!/bin/sh\n")
    text = "hold = true\n" + submit_description(batch, options, place, program)
    cluster = user.attempt("condor_submit", "-terse", "-", stdin=text).stdout.partition(".")[0]
    assert user.values(cluster, 'join(" ", MaxRuntime, AcctGroup)') == ["5400 physics.theory"]
    assert user.can_edit(cluster, "KunturForgotten", "true")


def test_a_whole_node_job_gets_the_unit_for_each_core(user):
    lines = "request_cpus = int(TARGET.TotalCpus ?: 2)\nrequest_memory = TARGET.TotalMemory\narguments = 0"
    assert ended(user, user.submit(lines), 'join(" ", CpusProvisioned, MemoryProvisioned)') == "8 16384"


def test_the_share_of_long_jobs_follows_the_size_of_the_pool(pool, user):
    def settled(constraint, cores):
        """A short job that was submitted later has had its turn."""
        eventually(lambda: running(user, constraint) >= cores)
        ended(user, user.submit("arguments = 0\npriority = -9"), "JobStatus")
        return running(user, constraint)

    node = user.submit('+JobFlavour = "tomorrow"\nrequest_cpus = TARGET.TotalCpus\npriority = 9')
    week = user.submit('+JobFlavour = "nextweek"\npriority = 1', "queue 9")
    assert settled("MaxRuntime > 300000", 2) == 2
    day = user.submit("+MaxRuntime = 30000\nrequest_cpus = 2", "queue 9")
    assert settled("MaxRuntime > 28800", 4) == 4
    (pool.config_d / "more.conf").write_text(SECOND_NODE)
    pool("condor_reconfig")
    assert settled("MaxRuntime > 28800", 8) == 8
    assert running(user, "MaxRuntime > 300000") == 4
    assert user.values(node, "JobStatus") == [1]
    user("condor_rm", node, week, day)
