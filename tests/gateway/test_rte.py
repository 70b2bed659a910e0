import asyncio
import itertools
import os
import pwd
import subprocess
from pathlib import Path

import pytest
from support.grid import eventually
from support.storage import ACCOUNT, running_deputy, sample_job

from kuntur.gateway.deputy.client import Session
from kuntur.gateway.description import JobError, RefusalError, Resources, Runtime
from kuntur.gateway.rte import catalog as catalog_module
from kuntur.gateway.rte.catalog import Catalog, split_version
from kuntur.gateway.rte.config import RteConfig
from kuntur.gateway.script import Launch, job_script, stage_zero

ARCS = Path("/usr/share/arc/rte")
VERSIONS = dict.fromkeys(["APPS/X-1.2", "APPS/X-1.9", "APPS/X-1.10", "APPS/X-2.0rc", "APPS/XY-3"], "")


@pytest.fixture(scope="module")
def deputy(module_folder):
    with running_deputy(module_folder / "sessions") as running:
        yield running


class Site:
    def __init__(self, folder, deputy):
        self.folder, self.deputy = folder, deputy

    def offer(self, scripts=None, arcs=False, **config):
        if arcs and not ARCS.exists():
            pytest.skip("needs the runtime environments of nordugrid-arc-arex")
        (self.folder / "rtes").mkdir(exist_ok=True)
        for name, text in (scripts or {}).items():
            (self.folder / "rtes" / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / "rtes" / name).write_bytes(text.encode())
        folders = [self.folder / "rtes", *[ARCS] * arcs]
        self.catalog = Catalog(RteConfig(folders=folders, **config), self.folder / "published")
        return self.catalog

    def prepare(self, *runtimes, argv=("/usr/bin/env",), files=None, **described):
        runtimes = self.catalog.resolve([Runtime(r) if isinstance(r, str) else r for r in runtimes])
        self.job = sample_job(*argv, runtimes=runtimes, stdout="out", **described)
        self.session = self.deputy.session(ACCOUNT, self.job.id)
        launch = Launch.of(self.job, self.session.path)
        self.launch, self.output = asyncio.run(
            stage_zero(launch, self.job, self.session, self.catalog, lambda: files or {})
        )
        return self.launch

    def run(self, **env):
        script = job_script(
            self.launch, self.job, self.catalog, moved=False, scratch=None, url="https://ce/1"
        )
        result = asyncio.run(self.session.run(["sh"], timeout=20, stdin=script, env=env))
        assert result.status == 0, result.stderr
        return (self.session.path / "out").read_bytes().decode()

    def leftovers(self):
        return list(self.session.path.parent.glob(f"{self.job.id}.control"))


@pytest.fixture
def site(open_folder, deputy):
    return Site(open_folder, deputy)


def test_split_version():
    assert split_version("APPS/HEP/ATLAS-SITE-1.2-3") == ("APPS/HEP/ATLAS-SITE", "1.2-3")
    assert split_version("ENV/LRMS-SCRATCH") == ("ENV/LRMS-SCRATCH", "")


@pytest.mark.parametrize(
    ("wishes", "chosen"),
    [
        (["= APPS/X-1.9"], ["APPS/X-1.9"]),
        (["< APPS/X-2"], ["APPS/X-1.10"]),
        ([">= APPS/X-1.2", "< APPS/X-1.10"], ["APPS/X-1.9"]),
        (["<= APPS/X-1.10.0", "!= APPS/X-1.10"], ["APPS/X-1.9"]),
        ([">= APPS/X"], ["APPS/X-2.0rc"]),
        (["!= APPS/X-7"], []),
    ],
)
def test_relations(site, wishes, chosen):
    requested = [Runtime(wish.split()[1], relation=wish.split()[0]) for wish in wishes]
    assert site.offer(VERSIONS).resolve(requested) == tuple(map(Runtime, chosen))


def test_enabled_default_and_optional(site):
    catalog = site.offer(
        {"A": "", "B": "", "C": "", "A~": "", ".git/x": ""}, enabled=["A*"], default=["B", "A"]
    )
    assert [(rte.name, rte.is_default) for rte in catalog.available()] == [("A", True), ("B", True)]
    wishes = [Runtime("C", optional=True), Runtime("A", ("x",))]
    assert catalog.resolve(wishes) == (Runtime("A", ("x",)), Runtime("B"))


@pytest.mark.parametrize(
    ("wish", "message"),
    [
        (Runtime("env/proxy"), 'environment "env/proxy"; did you mean "ENV/PROXY"'),
        (Runtime("APPS/XY"), "this site has APPS/XY-3"),
        (Runtime("APPS/XY-3", relation=">"), '> "APPS/XY-3"'),
        (Runtime("../rtes/APPS/XY-3"), "unknown runtime environment"),
    ],
)
def test_unknown_is_refused_by_name(site, wish, message):
    with pytest.raises(RefusalError, match=message):
        site.offer(VERSIONS).resolve([wish])


def test_changes_are_noticed(site, monkeypatch):
    monkeypatch.setattr(catalog_module, "FRESH_FOR", 0)
    catalog = site.offer({"A": "# description: old", "GONE": ""})
    (site.folder / "rtes/A").write_text("# description: newer")
    (site.folder / "rtes/GONE").rename(site.folder / "rtes/B")
    expected = [("A", "newer"), ("B", "")]
    eventually(lambda: [(rte.name, rte.description) for rte in catalog.available()[:2]] == expected)
    assert sorted(os.listdir(catalog.folder / "enabled")) == ["A", "B", "ENV"]


def test_one_bad_file_stops_nothing_and_is_reported(site):
    params = {"ENV/PROXY": {"COPY_CACERT_DIR": "yes", "CACERTDIR": "/x"}, "LOST": {}}
    catalog = site.offer({"BINARY": "\0", "GOOD": ""}, params=params)
    (site.folder / "rtes/loop").symlink_to(".")
    (site.folder / "rtes/DUMMY").symlink_to("/dev/null")
    catalog.refresh()
    assert {"GOOD", "DUMMY"} <= {rte.name for rte in catalog.available()}
    for part in ("BINARY: it is not a shell script", "one of Yes,No", 'did you mean "CACERT_DIR"', '"LOST"'):
        assert part in "\n".join(catalog.problems)


def test_labels_cost_no_call(site):
    job = sample_job(runtimes=(Runtime("ENV/GLITE"),))
    launch = Launch.of(job, Path("/s/1"))
    assert asyncio.run(stage_zero(launch, job, None, site.offer(), None)) == (launch, "")


def test_a_crowd_of_jobs_takes_turns_at_stage_zero(site, monkeypatch):
    catalog, steps, run = site.offer({"ANY": "true"}), [], Session.run

    async def counted(*arguments, **options):
        steps.append(1)
        result = await run(*arguments, **options)
        steps.append(-1)
        return result

    async def crowd():
        jobs = [sample_job(runtimes=(Runtime("ANY"),)) for _ in range(20)]
        sessions = [site.deputy.session(ACCOUNT, job.id) for job in jobs]
        await asyncio.gather(
            *(
                stage_zero(Launch.of(job, session.path), job, session, catalog, lambda: {"local": ""})
                for job, session in zip(jobs, sessions, strict=True)
            )
        )

    monkeypatch.setattr(Session, "run", counted)
    asyncio.run(crowd())
    assert (len(steps), max(itertools.accumulate(steps))) == (40, 16)


def test_stage_zero_changes_options(site):
    script = """if [ "$1" = 0 ]; then
        echo "$(whoami) $2|$3|$LIMIT $joboption_memory $joboption_count $joboption_env_0"; cat
        [ $joboption_memory -lt 3936 ] && joboption_memory=3936
        joboption_rsl_project=grid-prod joboption_queue=long joboption_walltime=$((joboption_walltime * 2))
        joboption_env_1='ADDED=a b' joboption_runtime_1=MORE joboption_runtime_1_1=deep
        joboption_nodeproperty_0="--constraint='grid&cvmfs' --gres=localtmp:10"
    fi"""
    more = "case $1 in 0) joboption_count=4 ;; 1) export MORE=$2 ;; esac"
    site.offer({"SITE": "\ufeff" + script.replace("\n", "\r\n"), "MORE": more}, params={"SITE": {"LIMIT": 7}})
    resources = Resources("short", 2, memory=2000, walltime=60)
    launch = site.prepare(Runtime("SITE", ("a b", "$c")), resources=resources, environment={"A": "1\r\n"})
    assert site.output.startswith(f"{ACCOUNT} a b|$c|7 1000 2 A=1")
    assert launch.resources == Resources("long", 4, memory=4 * 3936, walltime=120, project="grid-prod")
    assert launch.batch_arguments == ("--constraint=grid&cvmfs", "--gres=localtmp:10")
    assert launch.environment == {"A": "1\r\n", "ADDED": "a b"}
    assert {"ADDED=a b", "MORE=deep"} <= set(site.run().splitlines())
    assert not site.leftovers()


@pytest.mark.parametrize(
    ("command", "printed"),
    [("/usr/bin/env X=\\${RUNTIME_JOB_DIR} $joboption_args", ""), ("echo first; $joboption_args", "first\n")],
)
def test_a_wrapped_command_keeps_the_jobs_words_as_text(site, command, printed):
    site.offer({"WRAP": f'[ "$1" != 0 ] || joboption_args="{command}"'})
    words = ["$(id)", "`id`", '"; id; "', "a\\", "b\nc", "$HOME", ""]
    site.prepare("WRAP", argv=["/usr/bin/printf", "%s|", *words])
    assert site.run() == printed + "|".join(words) + "|"


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("echo no licence; false", "environment BAD failed with status 1 in stage 0: no licence"),
        ("trap '' EXIT; exit 0", 'environment BAD called "exit"'),
        ("if then", "environment BAD failed with status 2 .*syntax error"),
        ("sleep 30", "environment BAD took over 1 s"),
        ("joboption_memory=lots", "BAD: joboption_memory must be a whole number"),
        ("joboption_runtime_2=LOST", "environment LOST failed .*missing or not enabled"),
        ('joboption_args="wrap $2 $joboption_args"', "would be read as code in joboption_args"),
        ('joboption_nodeproperty_0="-C $2"', "would be read as code in joboption_nodeproperty"),
    ],
)
def test_stage_zero_fails_by_name(site, script, message):
    site.offer({"GOOD": "true", "BAD": script}, timeout=1 if "sleep" in script else 30)
    with pytest.raises(JobError, match=message):
        site.prepare("GOOD", Runtime("BAD", ("x; id --qos=high",)), files={"proxy": "secret"})
    assert not site.leftovers()


@pytest.mark.parametrize("files", [{"proxy": "P\nEM\n"}, {"token": "JWT"}, {}])
def test_our_proxy_hands_over_only_what_there_is(site, files):
    site.offer(default=["ENV/PROXY"])
    code = "for v in X509_USER_PROXY BEARER_TOKEN_FILE; do f=$(printenv $v) || continue; stat -c $v:%a $f; cat $f; done"
    site.prepare(argv=["/bin/sh", "-c", code], files=files)
    variables = {"proxy": "X509_USER_PROXY", "token": "BEARER_TOKEN_FILE"}
    assert site.run() == "".join(f"{variables[kind]}:600\n{text}" for kind, text in files.items())
    assert os.listdir(site.session.path) == ["out"]


def test_arcs_proxy_rte_and_scratch(site):
    scratch = site.folder / "scratch"
    scratch.mkdir()
    os.chown(scratch, pwd.getpwnam(ACCOUNT).pw_uid, -1)
    params = {"ENV/PROXY": {"COPY_CACERT_DIR": "No"}, "ENV/LRMS-SCRATCH": {"TMPDIR_LOCATION": "$WORKDIR/tmp"}}
    site.offer(arcs=True, params=params, default=["ENV/RTE"])
    code = "cat $X509_USER_PROXY; head -n 1 rte/ENV/PROXY; echo $TMPDIR; dirname $PWD"
    site.prepare("ENV/PROXY", "ENV/LRMS-SCRATCH", argv=["/bin/sh", "-c", code], files={"proxy": "PEM\n"})
    assert site.run(WORKDIR=str(scratch)) == f'PEM\nCOPY_CACERT_DIR="No"\n{scratch}/tmp\n{scratch}\n'


def test_arcs_singularity_and_docker(site):
    params = {
        "ENV/SINGULARITY": {"SINGULARITY_IMAGE": "default:/any,atlas:/atlas", "BINARY_PATH": "/bin/echo"}
    }
    site.offer(arcs=True, params=params)
    docker = Runtime("ENV/CONDOR/DOCKER", ("debian",))
    launch = site.prepare(
        "ENV/SINGULARITY", docker, argv=["run", "$(id)"], files={"local": "voms=/atlas/Role=x\n"}
    )
    assert site.run() == f"exec --home {site.session.path} /atlas ./run $(id)\n"
    assert launch.docker_image == "debian"


def test_under_slurm(site, slurm):
    site.offer({"SITE": "export FROM=${BASH_VERSION:+bash}"})
    job = sample_job(
        "/bin/sh", "-c", 'echo "$FROM $0"', "\r\n#SBATCH --bad", stdout="out", runtimes=(Runtime("SITE"),)
    )
    (site.folder / "job").mkdir()
    body = job_script(
        Launch.of(job, site.folder / "job"), job, site.catalog, moved=False, scratch=None, url=""
    )
    script = f"#!/bin/sh\n#SBATCH -o /dev/null\n{body}".encode()
    subprocess.run(["sbatch"], input=script, env=os.environ | {"SLURM_CONF": str(slurm.conf)}, check=True)
    diag = site.folder / "job.diag"
    eventually(lambda: diag.exists() and "exitcode=0" in diag.read_text())
    assert (site.folder / "job/out").read_bytes() == b"bash \r\n#SBATCH --bad\n"
