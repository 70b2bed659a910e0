"""ARC's own commands and pyarcrest, against the example site."""

import os
import re
import shutil
from pathlib import Path

import pytest
from pyarcrest.arc import ARCRest
from support.gateway import GUEST, Site, script, shell_job
from support.grid import CHECKOUT, eventually
from support.needs import needs_programs

pytestmark = pytest.mark.filterwarnings("ignore:::pyarcrest")

# What a site's callout does to ADL as arcsub writes it: add a line after <Resources>.
ADD_RTE = r"""grep -q 'jobname-for-callout' "$1/job.$2.description" || exit 0
sed -i '/<\(adl:\)\?Resources>/a <RuntimeEnvironment><Name>APPS/TOOL-1.9</Name></RuntimeEnvironment>' \
    "$1/job.$2.description"
"""


@pytest.fixture(scope="module")
def site(module_folder):
    needs_programs("arcsub")
    folder = Path(shutil.copytree(CHECKOUT / "examples/site", module_folder / "site"))
    for version in ("1.9", "1.10"):
        script(folder / f"rte/APPS/TOOL-{version}", f'[ "$1" != 1 ] || export TOOL={version}')
    script(folder / "add-rte", ADD_RTE)
    with (folder / "kuntur.toml").open("a") as config:
        config.write('[gateway.rte]\nfolders = ["rte"]\n')
        config.write('[[gateway.callouts]]\nstate = "PREPARING"\ncommand = "./add-rte %C %I"\n')
    with Site(folder) as running:
        yield running


def arcsub(site, *words, status=0, env=None):
    said = site.arc("arcsub", "-C", site.url, "-T", "arcrest", *words, status=status, env=env)
    return re.search(r"jobid: (\S+)", said)[1] if status == 0 else said


def reach(site, job, state, env=None):
    eventually(lambda: re.search(rf"State: ({state}|Failed)", site.arc("arcstat", job, env=env)))
    said = site.arc("arcstat", "-l", job, env=env)
    assert f"State: {state}" in said
    return said


def test_the_example_runs_with_the_variables_that_env_prints(site):
    variables = {"BEARER_TOKEN_FILE": site.variables["BEARER_TOKEN_FILE"]}
    assert site.url.endswith("/arex")
    job = arcsub(site, "hello.xrsl", env=variables)
    assert "Exit Code: 0" in reach(site, job, "Finished", variables)
    assert f"Hello from {GUEST} on" in site.arc("arccat", job, env=variables)
    assert "state INLRMS" in site.arc("arccat", "-l", job, env=variables)
    assert site.show(job)["route"] == "single"
    site.arc("arcclean", job, env=variables)
    eventually(lambda: not Path(site.show(job)["session_dir"]).exists())


def test_inputs_go_up_and_only_the_outputs_come_back(site):
    script(
        site.folder / "work.sh", "mkdir -p d/e; cat 'in put' deep/empty > 'd/e/a b'; touch scratch; echo said"
    )
    (site.folder / "data").write_bytes(content := os.urandom(3_000_000))
    (site.folder / "empty").touch()
    files = '(inputfiles=("in put" "data")("deep/empty" "empty"))(outputfiles=("d/" ""))(gmlog="log")'
    job = arcsub(site, "-e", f'&(executable="work.sh")(stdout="out")(count=2)(memory=100){files}')
    assert "Requested Slots: 2" in reach(site, job, "Finished")
    assert site.show(job)["route"] == "multicore"
    assert "successfully retrieved: 1, successfully cleaned: 1" in site.arc("arcget", "-D", "got", job)
    (got,) = (site.folder / "got").iterdir()
    assert {path.name for path in got.iterdir()} - {"log"} == {"d", "out"}
    assert (got / "d/e/a b").read_bytes() == content
    assert (got / "out").read_text() == "said\n"


def test_arckill_ends_a_running_job(site, gate):
    job = arcsub(site, "-e", shell_job(gate.wait))
    reach(site, job, "Running")
    site.arc("arckill", "-k", job)
    assert "its owner cancelled it" in reach(site, job, "Killed")


def test_arcresume_runs_a_failed_job_again(site, gate):
    job = arcsub(site, "-e", shell_job(f"test -e '{gate.file}'", "(rerun=1)"))
    assert "it exited with 1" in reach(site, job, "Failed")
    gate.open()
    site.arc("arcresume", job)
    reach(site, job, "Finished")


def test_a_job_gets_its_delegated_proxy_and_arcrenew_extends_it(site, gate):
    short, long = ({"X509_USER_PROXY": str(site.proxy("renewer", "--lifetime", "2h"))} for _ in range(2))
    work = f"openssl x509 -in $X509_USER_PROXY -noout -subject; openssl pkey -in $X509_USER_PROXY -noout; {gate.wait}"
    job = arcsub(site, "-e", shell_job(work, '(runtimeenvironment="ENV/PROXY")(join=no)'), env=short)
    before = re.search("Proxy valid until: (.*)", reach(site, job, "Running", short))[1]
    site.proxy("renewer", "--lifetime", "10h")
    site.arc("arcrenew", job, env=long)
    gate.open()
    assert re.search("Proxy valid until: (.*)", reach(site, job, "Finished", long))[1] > before
    assert re.search(r"CN ?= ?renewer, CN", site.arc("arccat", job, env=long))
    assert not site.arc("arccat", "-e", job, env=long).count("rror")


def test_the_client_picks_a_version_from_those_published(site):
    assert "APPS/TOOL-1.10" in site.arc("arcinfo", "-l", site.url)
    job = arcsub(site, "-e", shell_job("echo $TOOL", '(runtimeenvironment>="APPS/TOOL-1.2")'))
    reach(site, job, "Finished")
    assert "1.10" in site.arc("arccat", job)


def test_an_unknown_runtime_environment_is_refused_by_name(site):
    job = shell_job("true", '(runtimeenvironment="APPS/TOOL-2.0")')
    said = site.arc(
        "arcsub", "-C", site.url, "-T", "arcrest", "-Q", "NONE", "-d", "DEBUG", "-e", job, status=1
    )
    assert re.search(r'unknown runtime environment "APPS/TOOL-2.0"', said)


def test_a_callout_adds_a_runtime_environment_to_what_arcsub_sent(site):
    job = arcsub(site, "-e", shell_job("echo tool $TOOL", '(jobname="jobname-for-callout")(walltime=5)'))
    reach(site, job, "Finished")
    assert "tool 1.9" in site.arc("arccat", job)


def test_one_arcsub_sends_several_jobs(site):
    said = site.arc(
        "arcsub",
        "-C",
        site.url,
        "-T",
        "arcrest",
        "-e",
        f"+({shell_job('true')})({shell_job('true')})",
    )
    for job in (jobs := re.findall(r"jobid: (\S+)", said)):
        reach(site, job, "Finished")
    assert len(jobs) == 2


@pytest.mark.parametrize(("version", "credential"), [("1.0", "proxy"), ("1.1", "proxy"), ("1.1", "token")])
def test_pyarcrest_takes_a_job_from_delegation_to_cleaning(site, tmp_path, monkeypatch, version, credential):
    monkeypatch.setenv("SSL_CERT_DIR", site.variables["X509_CERT_DIR"])
    name = f"library{version}"
    login = {"token": site.token(name)} if credential == "token" else {"proxypath": str(site.proxy(name))}
    arc = ARCRest.getClient(url=site.url, version=version, **login)
    arc.matchJob(arc.getCEInfo(), "main", ["APPS/TOOL-1.9"], 3600)
    assert arc.getJobsList() == []
    delegation = arc.createDelegation()
    arc.refreshDelegation(delegation)
    more = '(inputfiles=("in" ""))(outputfiles=("d/" ""))' + f'(delegationid="{delegation}")' * (
        version == "1.0"
    )
    (result,) = arc.createJobs(shell_job("mkdir d; cp in d/copy", more), "main", delegation, isADL=False)
    job, _ = result.value
    (tmp_path / "in").write_text("payload")
    assert arc.uploadJobFiles([job], [{"in": str(tmp_path / "in")}]) == [[]]
    eventually(lambda: arc.getJobsStatus([job])[0].value == "FINISHED")
    info = arc.getJobsInfo([job])[0].value
    assert (info["state"], info["ExitCode"], info["LocalOwner"], info["Queue"]) == (
        "FINISHED",
        0,
        GUEST,
        "main",
    )
    assert (arc.getJobsList(), arc.getJobsDelegations([job])[0].value) == ([job], [delegation])
    assert arc.downloadJobFiles(str(tmp_path), [job], diagnoseFiles={job: ["errors", "diag"]}) == [[]]
    assert (tmp_path / job / "d/copy").read_text() == "payload"
    assert not arc.cleanJobs([job])[0].error
    arc.deleteDelegation(delegation)
    assert (arc.getJobsList(), arc.getDelegationsList()) == ([], [])
    arc.close()
