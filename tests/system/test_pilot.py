"""A pilot's life, on the local back end."""

import hashlib
import http.server
import os
import signal
import threading

import httpx
import pytest
from support.grid import eventually, local_pool

from kuntur.app.processes import is_alive, send


def first_ended(grid):
    return eventually(grid.ended_pilots)[-1]


def script(folder, name, body):
    folder.mkdir(exist_ok=True)
    (folder / name).write_bytes(f"#!/bin/sh\n{body}\n".replace("\n", "\r\n").encode())


@pytest.fixture
def work_dir(open_folder):
    (open_folder / "work here").mkdir()
    (open_folder / "work here").chmod(0o777)
    return open_folder / "work here"


def test_a_node_that_fails_validation_is_reported_to_the_waiting_user(make_grid, work_dir):
    grid = make_grid(local_pool(entry=f'scripts = ["good.sh", "bad.sh"]\nwork_dir = "{work_dir}"'))
    script(grid.folder, "good.sh", "echo all is well")
    script(grid.folder, "bad.sh", "echo /cvmfs is missing >&2; exit 1")
    output = grid("run", grid.job_file(), status=1)
    assert "pilots keep failing" in output
    assert "bad.sh: /cvmfs is missing" in output
    assert "/cvmfs is missing" in grid("why", "1.0")
    assert "all is well" in grid("logs", first_ended(grid)["id"])
    script(grid.folder, "bad.sh", "echo mended")
    grid("run", grid.job_file())
    grid("down")
    assert list((grid.state / "factory/jobs").iterdir()) == []
    assert list(work_dir.iterdir()) == []


@pytest.mark.parametrize(
    ("entry", "reason"),
    [
        ('scripts = ["hang.sh"]\nscript_timeout = 1', "hang.sh did not end within 1 s"),
        ('python = "/no/python"', "no Python 3.9"),
        ('work_dir = "/no/folder"', "could not make its work folder"),
        ("gpus = 64", "of the 64 GPUs"),
        ('settings = { SLOT_TYPE_1 = "cpus=500" }', "startd died"),
    ],
)
def test_a_pilot_says_why_it_failed(make_grid, entry, reason):
    grid = make_grid(local_pool("min_pilots = 1", entry))
    script(grid.folder, "hang.sh", "sleep 600")
    grid("up")
    pilot = first_ended(grid)
    assert pilot["outcome"] == "failed"
    assert reason in pilot["reason"]


def test_gpus_are_handed_to_the_jobs_that_ask(make_grid):
    # HTCondor's own discovery tool can pretend; no GPU is needed to see the slot hand them out.
    grid = make_grid(
        local_pool(entry='cpus = 2\ngpus = 1\nsettings = { GPU_DISCOVERY_EXTRA = "-simulate:1,2" }')
    )
    job = grid.job_file("echo $CUDA_VISIBLE_DEVICES", "request_gpus = 1")
    grid("run", job)
    assert job.with_suffix(".0.out").read_text().startswith("GPU-")
    assert grid.ads("condor_status", "-constraint", "PartitionableSlot")[0]["TotalSlotGPUs"] == 1


@pytest.mark.parametrize("victim", ["manifest", "zipapp", "script", "condor"])
def test_a_tampered_file_stops_the_pilot_before_anything_runs(make_grid, open_folder, victim):
    grid = make_grid(local_pool("min_pilots = 1", f'scripts = ["mark.sh"]\npython = "{open_folder}/python"'))
    marks = open_folder / "marks"
    marks.mkdir()
    marks.chmod(0o777)
    script(grid.folder, "mark.sh", f"touch {marks}/ran")
    # Each "go" lets one pilot start.
    wait = f'[ "$3" = -c ] || until rm {marks}/go 2>/dev/null; do sleep 0.1; done'
    (open_folder / "python").write_text(f'#!/bin/sh\n{wait}\nexec /usr/bin/python3 "$@"\n')
    (open_folder / "python").chmod(0o755)
    grid("up")
    eventually(lambda: grid.pilots() == (0, 1))
    start = {"manifest": b"{", "zipapp": b"PK", "script": b"#!", "condor": b"\x1f\x8b"}[victim]
    (file,) = [
        file for file in (grid.state / "factory/files").iterdir() if file.read_bytes().startswith(start)
    ]
    file.write_bytes(file.read_bytes() + b"\n")
    (marks / "go").touch()
    assert "did not have the right hash" in first_ended(grid)["reason"]
    assert list(marks.iterdir()) == []


def test_downloads_go_through_a_proxy_and_around_one_that_corrupts(make_grid):
    asked = []

    class Proxy(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            answer = httpx.get(self.path, trust_env=False, timeout=60)
            asked.append(
                (self.path, answer.headers["cache-control"], hashlib.sha256(answer.content).hexdigest())
            )
            self.send_response(200)
            self.end_headers()
            self.wfile.write(answer.content + (b"!" if len(asked) == 2 else b""))

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        grid = make_grid(local_pool(entry=f'proxy = "http://127.0.0.1:{proxy.server_port}"'))
        grid("run", grid.job_file())
        proxy.shutdown()
    assert len(asked) == 3
    assert all(url.endswith(digest) and "immutable" in caching for url, caching, digest in asked)


def test_a_pilot_retires_and_ends_before_its_wall_time(make_grid, gate):
    grid = make_grid(
        local_pool(entry='cpus = 2\nmax_pilots = 1\nwalltime = "35s"\nretire_before = "12s"', idle="60s")
    )
    grid("up")
    endless = grid.submit(gate.wait)
    (slot,) = eventually(lambda: grid.ads("condor_status", "-constraint", "PartitionableSlot && Cpus == 1"))
    eventually(lambda: grid.ads("condor_status", "-constraint", "time() >= GLIDEIN_ToRetire"))
    late = grid.submit()
    pilot = first_ended(grid)
    assert (pilot["id"], pilot["reason"], pilot["jobs"]) == (
        slot["KunturPilot"],
        "it reached its wall time",
        1,
    )
    assert slot["GLIDEIN_ToDie"] <= pilot["ended"] <= slot["GLIDEIN_ToDie"] + 10
    gate.open()
    assert (eventually(lambda: grid.history(endless))[0]["ExitCode"], gate.arrivals) == (0, 2)
    assert slot["KunturPilot"] not in eventually(lambda: grid.history(late))[0]["LastRemoteHost"]


def test_a_job_whose_node_dies_runs_again_at_once(make_grid, gate, work_dir):
    grid = make_grid(local_pool(entry=f'max_pilots = 1\nwork_dir = "{work_dir}"'))
    run = grid.start("run", grid.job_file(gate.wait))
    eventually(lambda: gate.arrivals)
    (pilot,) = grid.pilot_processes()
    family = [pilot, *pilot.children(recursive=True)]
    for how in signal.SIGSTOP, signal.SIGKILL:
        for process in family:
            send(process, how)
    eventually(lambda: gate.arrivals == 2)
    gate.open()
    assert run.wait(60) == 0
    assert first_ended(grid)["outcome"] == "lost"


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_a_pilot_that_is_ended_takes_its_jobs_with_it_and_they_run_again(make_grid, gate, work_dir, how):
    grid = make_grid(local_pool(entry=f'max_pilots = 1\nwork_dir = "{work_dir}"'))
    grid("up")
    cluster = grid.submit(f"mkdir -p locked/in; chmod 0 locked; {gate.wait}")
    eventually(lambda: list(work_dir.glob("*/execute/dir_*/locked")))
    (pilot,), (folder,) = grid.pilot_processes(), work_dir.iterdir()
    family = pilot.children(recursive=True)
    os.kill(pilot.pid, how)
    eventually(lambda: not any(map(is_alive, [pilot, *family])))
    assert how == signal.SIGKILL or not folder.exists()
    gate.open()
    assert eventually(lambda: grid.history(cluster))[0]["ExitCode"] == 0
