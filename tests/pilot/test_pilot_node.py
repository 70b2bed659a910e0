"""What a pilot finds out about its node."""

import json
import os
import socket
import subprocess
import sys
from dataclasses import replace

import pytest
from support.apptainer import find_apptainer
from support.needs import needs_programs, needs_root

from kuntur.condor.ads import Expr
from kuntur.condor.container_terms import container_terms
from kuntur.condor.expr import evaluate
from kuntur.frontend.matching.offered import offered_slot
from kuntur.frontend.promises import image_rule, with_promises
from kuntur.pilot.allocation import Allocation
from kuntur.pilot.bootstrap import PilotError

HOST = socket.gethostname()
GB = 1024**3


def node(root, files):
    for name, text in {"proc/meminfo": "MemTotal: 65536000 kB", **files}.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(str(text))
    return root


@pytest.fixture
def many_cores(monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(32))


@pytest.mark.parametrize(
    ("variables", "file", "size"),
    [
        ({}, "", (32, 32000, 4)),
        ({"SLURM_JOB_ID": "1", "SLURM_CPUS_ON_NODE": "6", "SLURM_MEM_PER_CPU": "500"}, "", (6, 3000, 0)),
        ({"SLURM_JOB_ID": "1", "SLURM_MEM_PER_NODE": "0", "SLURM_JOB_GPUS": "0,3"}, "", (32, 32000, 2)),
        ({"_CONDOR_MACHINE_AD": "file"}, "TotalCpus = 64\nCpus = 8\nMemory = 900\nGPUs = 1\n", (8, 900, 1)),
        ({"_CONDOR_MACHINE_AD": "file", "SLURM_CPUS_ON_NODE": "48"}, "Cpus = 8\n", (8, 8000, 0)),
        ({"PBS_JOBID": "1", "NCPUS": "5"}, "", (5, 5000, 4)),
        ({"NCPUS": "5", "NSLOTS": "many"}, "", (32, 32000, 4)),
        ({"PBS_NODEFILE": "file"}, f"{HOST}\n{HOST}-2\n{HOST}.example.org\n", (2, 2000, 4)),
        ({"NSLOTS": "12", "PE_HOSTFILE": "file"}, f"other 8 q\n{HOST} 4 q\n", (4, 4000, 4)),
        ({"LSB_MCPU_HOSTS": f"other 8 {HOST} 3 ", "LSB_DJOB_NUMPROC": "11"}, "", (3, 3000, 4)),
    ],
)
def test_the_batch_system_says_what_it_gave(tmp_path, monkeypatch, many_cores, variables, file, size):
    monkeypatch.chdir(node(tmp_path, {"file": file}))
    given, whole = (Allocation(variables, whole_node, tmp_path) for whole_node in (False, True))
    assert (given.cpus(), given.memory(given.cpus()), given.gpus(4)) == size
    assert (whole.cpus(), whole.memory(64), whole.gpus(4)) == (64, 64000, 4)


@pytest.mark.parametrize(
    "files",
    [
        {
            "proc/self/cgroup": "0::/job/step\n",
            "sys/fs/cgroup/job/step/cpu.max": "max 100000\n",
            "sys/fs/cgroup/job/step/memory.max": "max\n",
            "sys/fs/cgroup/job/cpu.max": "250000 100000\n",
            "sys/fs/cgroup/job/memory.max": f"{5 * GB}\n",
        },
        {
            "proc/self/cgroup": "4:memory:/job/step\n2:cpu,cpuacct:/job\n0::/\n",
            "sys/fs/cgroup/cpu/cpu.cfs_quota_us": "-1\n",
            "sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000\n",
            "sys/fs/cgroup/cpu/job/cpu.cfs_quota_us": "200000\n",
            "sys/fs/cgroup/cpu/job/cpu.cfs_period_us": "100000\n",
            "sys/fs/cgroup/memory/job/step/memory.limit_in_bytes": "9223372036854771712\n",
            "sys/fs/cgroup/memory/job/memory.limit_in_bytes": f"{5 * GB}\n",
        },
    ],
)
def test_cgroups_limit_it(tmp_path, many_cores, files):
    allocation = Allocation({"SLURM_MEM_PER_NODE": "9000"}, False, node(tmp_path, files))
    assert (allocation.cpus(), allocation.memory(2)) == (2, 5120)


def test_cvmfs_is_required_or_only_advertised(hangar, monkeypatch):
    monkeypatch.setenv("CVMFS_BASE", str(node(hangar.folder / "cvmfs", {"sw-1.example.org/README": ""})))
    (hangar.folder / "cvmfs/stale.example.org").mkdir()
    hangar.prepare(vo='cvmfs = ["sw-1.example.org"]', entry='cvmfs_optional = ["stale.example.org"]')
    assert hangar.attr("HAS_CVMFS_sw_1_example_org") == "true"
    assert hangar.attr("HAS_CVMFS_stale_example_org") == "false"
    with pytest.raises(PilotError, match=r"absent\.example\.org: No such file"):
        hangar.prepare(vo='cvmfs_optional = ["absent.example.org"]', entry='cvmfs = ["absent.example.org"]')


# A FUSE mount whose daemon takes each request and answers only the first: not even SIGKILL frees its callers.
HUNG_MOUNT = """
import ctypes, json, os, pathlib, struct, sys, threading, time
from kuntur.pilot import cvmfs, processes
base = pathlib.Path(os.environ["CVMFS_BASE"])
device = os.open("/dev/fuse", os.O_RDWR)
options = f"fd={device},rootmode=40000,user_id=0,group_id=0".encode()
if ctypes.CDLL(None).mount(b"hung", bytes(base / "hung"), b"fuse", 0, options):
    sys.exit(99)
unique = struct.unpack_from("IIQ", os.read(device, 1 << 21))[2]
os.write(device, struct.pack("IiQ", 40, 0, unique) + struct.pack("6I", 7, 22, 0, 0, 0, 4096))
def swallow():
    while os.read(device, 1 << 21): pass
threading.Thread(target=swallow, daemon=True).start()
processes.adopt_orphans()
print(json.dumps(cvmfs.check({"hung": False, "fine": True}, 2, base)))
try:
    cvmfs.check({"hung": True}, 1, base)
except Exception as error:
    print(error)
processes.end_all()
"""


def test_a_hung_mount_does_not_hold_the_pilot(tmp_path):
    needs_root("to mount")
    needs_programs("unshare")
    if not os.path.exists("/dev/fuse") or subprocess.run(["unshare", "--mount", "true"]).returncode:
        pytest.skip("needs FUSE and a mount namespace")
    (node(tmp_path, {"fine/README": ""}) / "hung").mkdir()
    argv = ["unshare", "--mount", sys.executable, "-c", HUNG_MOUNT]
    done = subprocess.run(argv, env={"CVMFS_BASE": str(tmp_path)}, capture_output=True, text=True, timeout=60)
    if done.returncode == 99:
        pytest.skip("may not mount FUSE here")
    assert done.returncode == 0, done.stderr
    attrs, failure = done.stdout.splitlines()
    assert json.loads(attrs) == {"HAS_CVMFS_fine": True, "HAS_CVMFS_hung": False}
    assert failure.endswith("/hung: it did not answer within 1 s")


def planned(hangar, learned=(), **tables):
    hangar.configure(**tables)
    offer = replace(hangar.offer, attrs={**hangar.entry.advertised(), **hangar.offer.attrs})
    return with_promises(offer, hangar.frontend, learned)


@pytest.mark.parametrize(
    ("wish", "outcomes"),
    [
        ("never", ["off", "off", "off", "down"]),
        ("optional", ["off", "off", "preferred", "required"]),
        ("preferred", ["off", "preferred", "preferred", "required"]),
        ("required", ["down", "required", "required", "required"]),
    ],
)
def test_the_vos_wish_meets_the_sites_policy(hangar, wish, outcomes):
    for policy, outcome in zip(["never", "optional", "preferred", "required"], outcomes, strict=True):
        offer = planned(hangar, group=f'containers = "{wish}"', entry=f'containers = "{policy}"')
        assert (bool(offer.down), "HasSIF" in offer.attrs) == (
            outcome == "down",
            outcome not in ("off", "down"),
        )
        if not offer.down:
            terms = container_terms(hangar.entry, hangar.frontend, hangar.frontend.groups["physics"])
            assert outcome == ("off" if not terms else "required" if terms["required"] else "preferred")


@pytest.mark.parametrize(
    ("vo", "entry", "fit", "unfit"),
    [
        ("", "", ["/cvmfs/a/b", None], ["/cvmfs2/a", "/cvmfs/../tmp/a", "own.sif", "docker://a"]),
        ('container_folders = ["/"]', "", ["/tmp/a", "own.sif", "docker://a"], []),
        ('container_folders = ["/"]', 'container_folders = ["/a.b/"]', ["/a.b/c"], ["/axb/c", "/cvmfs/a"]),
        ('container_folders = ["/a"]', 'container_folders = ["/b"]', [None], ["/a/c", "/b/c"]),
        ("", 'containers = "required"', ["/cvmfs/a"], [None]),
        ("", 'containers = "required"\ncontainer_image = "/default"', [None], ["/tmp/a"]),
    ],
)
def test_the_planner_knows_which_images_fit(hangar, vo, entry, fit, unfit):
    slot = offered_slot(planned(hangar, vo=f'containers = "preferred"\n{vo}', entry=entry))
    for name in ("ContainerImage", "SingularityImage"):
        jobs = {image: {name: image or Expr("undefined")} for image in fit + unfit}
        assert [
            image for image, job in jobs.items() if evaluate(image_rule(hangar.frontend), job, slot) is True
        ] == fit


def test_without_apptainer_a_pilot_says_so_or_fails(hangar):
    entry = 'apptainer = "/no/apptainer"'
    hangar.prepare(vo='containers = "preferred"', entry=entry)
    assert (hangar.attr("HasContainer"), hangar.attr("HasSingularity")) == ("false", "false")
    assert "/no/apptainer" in hangar.attr("SingularityOfflineReason")
    seen = {"KunturImages": hangar.attr("KunturImages"), "HasContainer": False}
    assert "HasContainer" not in planned(hangar, [seen], vo='containers = "preferred"').attrs
    with pytest.raises(PilotError, match="containers are required, but it cannot run /no/apptainer"):
        hangar.prepare(vo='containers = "required"', entry=entry)


def test_apptainer_is_tried_before_the_pilot_joins(hangar):
    entry = f'apptainer = "{find_apptainer()}"\ncontainers = "required"'
    hangar.prepare(entry=entry)
    assert (hangar.attr("HasSingularity"), hangar.attr("KunturNeedsImage")) == ("true", "true")
    hangar.script("choose", "gconfig_add SINGULARITY_IMAGES_DICT other:/a,default:/no/image")
    with pytest.raises(PilotError, match=r"apptainer version .* cannot run /no/image: .*no such file"):
        hangar.prepare(entry=f'{entry}\nscripts = ["choose"]')
