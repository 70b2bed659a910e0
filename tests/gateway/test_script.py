import os
import random
import shutil
import signal
import subprocess
import time
from dataclasses import replace
from pathlib import Path

import pytest
from support.grid import eventually
from support.needs import needs_programs
from support.storage import sample_job

from kuntur.gateway.description import Input, JobError, Output, Resources, Runtime
from kuntur.gateway.job import Placement, Usage
from kuntur.gateway.rte.catalog import Catalog
from kuntur.gateway.rte.config import RteConfig
from kuntur.gateway.script import Launch, body, grami_text, job_script, read_grami
from kuntur.gateway.script.diag import diag_text, read_diag

URL = "https://ce.example:443/arex/rest/1.0/jobs/1"
AWKWARD = ["", "a b", "it's", '"', "$HOME", "$(touch ran)", "`touch ran`", "\\", "*", "-n", "é", "a\r\nb"]
AWKWARD += ["\n#SBATCH --uid=0\n", "\nKUNTUR_END\ntouch ran\n", "'; touch ran; '", "!!"]


class Node:
    def __init__(self, top, shell):
        self.top, self.shell, self.folder = top, shell, top / "it's a job"
        self.folder.mkdir()
        (top / "rtes").mkdir()

    def start(self, job, *, rtes=None, moved=False, scratch=None, env=None, **changes):
        for name, text in (rtes or {}).items():
            (self.top / "rtes" / name).write_text(text)
        catalog = Catalog(RteConfig(folders=[self.top / "rtes"]), self.top)
        changes.setdefault("runtimes", tuple(map(Runtime, rtes or ())))
        launch = replace(Launch.of(job, Path("/elsewhere") if moved else self.folder), **changes)
        self.text = job_script(launch, job, catalog, moved=moved, scratch=scratch, url=URL)
        self.diag = self.folder / ".diag" if moved else Path(f"{self.folder}.diag")
        (self.top / "script").write_text(self.text)
        with open(self.top / "script") as script:
            env = {"PATH": os.defpath, "HOME": str(self.top), **(env or {})}
            return subprocess.Popen(self.shell, stdin=script, cwd=self.folder if moved else "/", env=env)

    def run(self, job, **options):
        return self.start(job, **options).wait(20)

    def read(self, name="out"):
        return (self.folder / name).read_bytes().decode()

    @property
    def usage(self):
        return read_diag(self.diag.read_text())


@pytest.fixture(params=["sh", "bash --posix"])
def node(request, tmp_path):
    return Node(tmp_path, request.param.split())


@pytest.fixture(params=["GNU time", "times"])
def timer(request, monkeypatch):
    if request.param == "times":
        monkeypatch.setattr(body, "GNU_TIME", "/missing")
    else:
        needs_programs("time")
    return request.param


def shell_job(code, **described):
    return sample_job("/bin/sh", "-c", code, **{"stdout": "out", "stderr": "err"} | described)


def test_streams_status_and_record(node, timer):
    (node.folder / "in").write_text("given\n")
    code = 'cat; echo "$HOME $GRID_GLOBAL_JOBID"; umask; echo oops >&2\n'
    code += "i=0; while [ $i -lt 40000 ]; do i=$((i+1)); done"
    job = shell_job(f"{code}; exit 3", stdin="in", stdout="logs/a/out", resources=Resources(cpus=4))
    assert node.run(job, env={"TZ": "Asia/Tokyo"}) == 3
    assert node.read("logs/a/out") == f"given\n{node.folder} {URL}\n0077\n"
    assert node.read("err") == "oops\n"
    usage = node.usage
    assert (usage.exit_code, usage.failure, usage.nodes) == (3, "", (os.uname().nodename,))
    assert time.time() - 30 < usage.started <= usage.ended <= time.time()
    assert 0 < usage.user_time < usage.walltime + 0.05 and usage.system_time is not None
    assert (usage.memory is not None) == (timer == "GNU time")
    assert "\nProcessors=4\n" in node.diag.read_text()
    assert sorted(path.name for path in node.top.glob("it's*")) == ["it's a job", "it's a job.diag"]


@pytest.mark.parametrize("rtes", [None, {"ANY": "true"}])
def test_job_text_stays_text(node, rtes):
    job = sample_job("/usr/bin/printf", "%s\\0", *AWKWARD, stdout="$(touch ran)/o\"'t", name="\n#SBATCH -x")
    assert node.run(job, rtes=rtes) == 0
    assert node.read("$(touch ran)/o\"'t").split("\0")[:-1] == AWKWARD
    assert "\n#SBATCH" not in node.text and "\r\n" not in node.text
    assert not list(node.top.rglob("ran"))


@pytest.mark.parametrize("rtes", [None, {"TRACED": "set -x; true"}])
def test_any_variable_reaches_the_executable(node, rtes):
    environment = {f"V{index}": text for index, text in enumerate(AWKWARD)}
    odd = ["a.b", "x[$(touch ran)]", "RANDOM", "OPTIND", "UID", "IFS", "PS4", "kuntur_diag", "PATH", "-i"]
    environment |= dict.fromkeys(odd, "x[$(touch ran)]")
    job = sample_job("/usr/bin/env", "-0", stdout="out", environment=environment | {"ROUTE": "the job's"})
    job.placement = Placement("r", "q", Resources(), environment={"ROUTE": "the route's"})
    assert node.run(job, rtes=rtes) == 0
    seen = dict(pair.partition("=")[::2] for pair in node.read().split("\0"))
    assert seen.items() >= (environment | {"ROUTE": "the route's"}).items()
    assert node.usage.ended and not list(node.top.rglob("ran"))


def test_a_job_submitted_twice_runs_once(node):
    job = shell_job("echo x >>count; exit 5")
    assert node.run(job) == 5
    record = node.diag.read_text()
    assert node.run(job) == 0
    assert (node.read("count"), node.diag.read_text()) == ("x\n", record)


def test_a_node_without_the_session_folder_fails(node, capfd):
    assert node.run(sample_job(), folder=node.top / "unmounted/job") == 1
    assert "must be on this node" in capfd.readouterr().err


def test_inputs_become_executable(node):
    (node.folder / "a=b").write_text("./tool\n")
    (node.folder / "tool").write_text("#!/bin/sh\necho worked\n")
    assert (
        node.run(sample_job("a=b", stdout="out", stderr="out", inputs=(Input("tool", executable=True),))) == 0
    )
    assert node.read() == "worked\n"


@pytest.mark.parametrize(
    ("text", "described", "failure"),
    [
        (None, {}, "the executable ./run does not exist"),
        ("#!/no/such -x\n", {}, "its interpreter /no/such is not on the node"),
        ("#! /usr/bin/env nosuch\n", {}, "its interpreter nosuch is not on the node"),
        ("#!/bin/sh\r\n", {}, "Windows line ends"),
        ("true", {"stdin": "lost"}, "cannot read lost"),
        ("true", {"stdout": "run/out"}, "cannot write run/out"),
    ],
)
def test_giving_up_names_the_cause(node, text, described, failure):
    if text:
        (node.folder / "run").write_text(text)
    assert node.run(sample_job("run", **described)) != 0
    assert failure in node.usage.failure
    assert node.usage.exit_code is None and node.usage.ended


def test_the_executables_own_127_is_no_failure(node):
    (node.folder / "run").write_text("#!/bin/sh\nexit 127\n")
    assert node.run(sample_job("run")) == 127
    assert (node.usage.exit_code, node.usage.failure) == (127, "")


@pytest.mark.parametrize(("code", "number"), [("exit 137", None), ("kill -9 $$", 9)])
def test_a_signal_is_told_from_an_exit_status(node, code, number):
    needs_programs("time")
    node.run(shell_job(code))
    assert (node.usage.exit_code, node.usage.signal) == (137, number)


def test_stages_one_and_two(node):
    rte = 'words=("$@"); echo "${words[*]} $RESULT" >>"$RUNTIME_JOB_DIR/stages"\n'
    rte += "export TOOLS=/bin; cd /; set -eu"
    job = sample_job("$TOOLS/sh", "-c", "echo $TOOLS ran >>stages; exit 2")
    runtimes = (Runtime("BASH", ("a  b", "$x")), Runtime("ENV/GLITE"))
    assert node.run(job, rtes={"BASH": rte}, runtimes=runtimes) == 2
    assert node.read("stages") == "1 a  b $x \n/bin ran\n2 a  b $x 2\n"
    assert "\nruntimeenvironments=BASH;ENV/GLITE;\n" in node.diag.read_text()


def test_a_node_without_bash(node):
    node.shell = [shutil.which("sh")]
    (node.top / "bin").mkdir()
    assert (
        node.run(shell_job("echo $X"), rtes={"X": "export X=${BASH:-no}"}, env={"PATH": f"{node.top}/bin"})
        == 0
    )
    assert node.read() == ("no\n" if "dash" in os.path.realpath(node.shell[0]) else f"{node.shell[0]}\n")


@pytest.mark.parametrize("code", ["return 4", "exit 4", "if then", "set -e; false; true"])
@pytest.mark.parametrize("stage", [1, 2])
def test_a_failing_stage_is_named(tmp_path, code, stage):
    node = Node(tmp_path, ["sh"])
    assert node.run(shell_job("touch ran"), rtes={"BAD": f"[ $1 = {stage} ] || return 0\n{code}"}) == 1
    assert node.usage.failure.startswith(f"runtime environment BAD failed in stage {stage}")
    assert "BAD failed" in node.read("err")
    assert (node.folder / "ran").exists() == (stage == 2) == (node.usage.exit_code == 0)


def test_moved(node):
    assert node.run(shell_job("pwd"), moved=True, scratch="/unused", rtes={"ANY": "true"}) == 0
    assert (node.read(), node.usage.exit_code) == (f"{node.folder}\n", 0)


@pytest.mark.parametrize(
    ("outputs", "kept"), [(("d/", "out"), set()), (("/",), {"junk"}), (("@l",), {"junk"})]
)
def test_scratch(node, outputs, kept):
    (node.folder / ".in").write_text("given")
    job = shell_job("pwd; mkdir d; cp .in d/r; touch junk; chmod 500 d", outputs=tuple(map(Output, outputs)))
    assert node.run(job, scratch="${LOCAL}/s", env={"LOCAL": f"{node.top}/lo cal"}) == 0
    assert node.read().startswith(f"{node.top}/lo cal/s/")
    assert node.read("d/r") == "given"
    assert set(os.listdir(node.folder)) == {".in", "d", "out", "err"} | kept
    assert not os.listdir(node.top / "lo cal/s")


def test_an_output_that_is_a_link_comes_back_from_scratch(node):
    job = shell_job("echo kept >real; ln -s real result", outputs=(Output("result"),))
    assert node.run(job, scratch=f"{node.top}/s") == 0
    assert node.read("result") == "kept\n"


def test_an_unset_scratch_variable_means_the_session_folder(node):
    assert node.run(shell_job("pwd"), scratch="$UNSET") == 0
    assert node.read() == f"{node.folder}\n"


def test_sigterm_reaches_the_job_and_results_come_back(node, timer):
    job = shell_job(
        "trap 'sleep 0.1; echo saved >result; exit 7' TERM; echo up; while :; do sleep 0.02; done"
    )
    process = node.start(job, scratch=f"{node.top}/s", rtes={"TIDY": "touch stage$1"})
    try:
        eventually(lambda: (node.folder / "out").exists() and node.read())
    finally:
        process.send_signal(signal.SIGTERM)
    assert process.wait(20) == 7
    assert node.read("result") == "saved\n" and (node.folder / "stage2").exists()
    assert node.usage.exit_code is None and node.usage.walltime >= 0.1 and node.usage.user_time is not None


def test_the_executable_ignores_no_signal(node):
    needs_programs("time")
    assert node.run(sample_job("/bin/grep", "SigIgn", "/proc/self/status", stdout="out")) == 0
    assert int(node.read().split()[1], 16) & 0xFFFF == 0


def test_diag_round_trip_and_scaling():
    usage = Usage(1.8e9, 1.8e9 + 5, 5, 2, 1, 2048, ("a", "b.example"), 137, 9, "why")
    assert read_diag(diag_text(usage)) == usage
    assert read_diag(diag_text(Usage())) == Usage()
    text = diag_text(replace(usage, walltime=5.25))
    scaled = text.replace("WallTime=5s", "WallTime=10.5s\r").replace("UserTime", "usertime")
    assert read_diag(scaled) == replace(usage, walltime=10.5)


def test_diag_tolerates_anything():
    lines = ["WallTime=nan", "UserTime=-1s", "KernelTime=1e999", "exitcode=" + "9" * 9000, "nodename=<b>"]
    lines += ["LRMSEndTime=20271399000000Z", "MaxResidentMemory=²kB", "\0" * 10**6]
    assert read_diag("\n".join(lines)) == Usage()


def test_grami_round_trip_agrees_with_the_shell():
    chance = random.Random(4)
    for _ in range(30):
        words = ["".join(chance.choices(AWKWARD, k=2)) for _ in range(4)]
        resources = Resources("q", chance.choice([None, 3]), memory=1000, walltime=60, gpus=1)
        runtimes = (Runtime("A", (words[2],)),)
        job = sample_job("run", words[0], environment={"A": words[1]}, runtimes=runtimes, resources=resources)
        launch = replace(Launch.of(job, Path("/s/1")), batch_arguments=("-C", words[3]), stdout="o")
        text = grami_text(launch, job, Path("/c"))
        assert read_grami(text, launch) == launch
        shown = subprocess.check_output(["sh", "-c", text + 'printf %s "$joboption_arg_1"'], cwd="/")
        assert shown.decode() == words[0]


def test_grami_as_callouts_edit_it():
    job = sample_job(resources=Resources("q", 2, memory=2000))
    launch = Launch.of(job, Path("/s/1"))
    text = grami_text(launch, job, Path("/c"))
    assert "joboption_memory=1000\n" in text
    text += "\n# more\nexport joboption_queue=\"long\"  # why\njoboption_count=4\njoboption_env_0=A='b c'"
    changed = read_grami("\ufeff" + text.replace("\n", "\r\n"), launch)
    assert (changed.resources, changed.environment) == (Resources("long", 4, memory=4000), {"A": "b c"})


@pytest.mark.parametrize(
    "line",
    ["joboption_queue=$(id)", "touch x", "joboption_queue='open", "joboption_memory=2GB", "joboption_arg_0="],
)
def test_grami_that_cannot_be_read(line):
    job = sample_job()
    launch = Launch.of(job, Path("/s/1"))
    with pytest.raises(JobError, match=r"line \d+ of the grami|whole number|executable"):
        read_grami(grami_text(launch, job, Path("/c")) + line, launch)
