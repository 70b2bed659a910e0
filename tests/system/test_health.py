"""Entries and nodes that fail, and what the factory tells of its pilots."""

import os
import signal

from support import gateway
from support.gateway import script
from support.grid import eventually, local_pool


def failures(grid, entry="here"):
    (found,) = [each["failures"] for each in grid.json("status")["entries"] if each["name"] == entry]
    return {kind: count for kind, count in found.items() if count}


def test_complaint_11_a_black_hole_is_barred_and_remembered_but_short_jobs_are_no_sign(make_grid):
    shared = 'kind = "local"\ncpus = 3\nmemory = "3GB"\nmax_pilots = 1\nblack_hole_jobs = 4'
    entries = '[factory.entries.good]\n[factory.entries.hole]\nsettings = { STARTER_JOB_ENVIRONMENT = "BROKEN=yes" }'
    grid = make_grid(f"[frontend]\nidle_timeout = 60\n[factory.defaults]\n{shared}\n{entries}")
    grid("run", grid.job_file(lines='requirements = GLIDEIN_Site == "hole"', count=6))
    work = grid.job_file('[ -n "$BROKEN" ] || /bin/sleep 3', "requirements = GLIDEIN_Site == $(site)", 6)
    grid("exec", "--", "condor_submit", 'site="good"', work)
    eventually(
        lambda: any(each["entry"] == "good" and each["jobs"] >= 3 for each in grid.json("pilot", "list"))
    )
    assert grid.json("pilot", "nodes") == []
    grid("exec", "--", "condor_submit", 'site="hole"', work)
    (bar,) = eventually(lambda: grid.json("pilot", "nodes"))
    assert (bar["entry"], "10 times sooner" in bar["reason"]) == ("hole", True)
    eventually(lambda: grid.pilots("hole") == (0, 0))
    grid("restart")
    assert "is barred as a black hole" in grid("entry", "test", "hole", status=1)
    assert failures(grid, "hole")["validation"] >= 1
    grid("pilot", "nodes", "--pardon", bar["host"])
    assert "hole works" in grid("entry", "test", "hole")


def test_failures_are_counted_apart_and_an_entry_recovers_unaided(make_grid, slurm, open_folder, gate):
    flag = gateway.writable(open_folder / "flags") / "mended"
    check = script(open_folder / "check.sh", f"test -e {flag} || {{ echo no licence server >&2; exit 1; }}")
    held = (
        '[factory.entries.held]\nkind = "slurm"\nsbatch_args = ["--hold"]\nheld_timeout = 1\nmax_pilots = 1'
    )
    entry = f'kind = "slurm"\nmax_pilots = 1\nscripts = ["{check}"]'
    grid = make_grid(local_pool(entry=entry, rest=held), env=slurm.env)
    grid("up")
    stuck = grid.submit(lines='requirements = GLIDEIN_Site == "held"')
    cluster = grid.submit(gate.wait, 'requirements = GLIDEIN_Site == "here"')
    said = eventually(lambda: "no licence server" in (text := grid("why", cluster)) and text)
    failed = next(each for each in grid.json("pilot", "list", "--entry", "here") if each["failure"])
    assert failed["id"] in said or failures(grid)["validation"] > 1
    flag.touch()
    eventually(lambda: "was held for 1 s" in grid("why", stuck))
    grid("exec", "--", "condor_rm", stuck)
    eventually(lambda: gate.arrivals)
    slurm("scancel", *slurm.jobs("RUNNING"))
    eventually(lambda: "preemption" in failures(grid))
    assert (set(failures(grid)), set(failures(grid, "held"))) == (
        {"validation", "preemption"},
        {"submission"},
    )
    gate.open()
    eventually(lambda: grid.history(cluster) and grid.pilots("here") == (0, 0))
    last = grid.json("pilot", "show", grid.json("pilot", "list", "--entry", "here")[-1]["id"])
    steps = [step["text"].split()[0] for step in last["timeline"]]
    assert steps == ["submitted", "in", "started", "passed", "took", "done:"]
    assert last["jobs"] == 1 and 0 < last["used_core_hours"] < last["wasted_core_hours"]


def test_kill_9_between_deciding_and_submitting_neither_loses_nor_doubles_a_pilot(
    make_grid, slurm, open_folder
):
    flags = gateway.writable(open_folder / "flags")
    # The first sbatch hangs before it has submitted, and the second after.
    steps = f'mkdir {flags}/before 2>/dev/null && exec sleep 60\n/usr/bin/sbatch "$@" || exit\n'
    script(open_folder / "bin/sbatch", f"{steps}! mkdir {flags}/after 2>/dev/null || exec sleep 60")
    path = {"PATH": f"{open_folder}/bin:{os.environ['PATH']}"}
    grid = make_grid(
        local_pool(entry='kind = "slurm"\npartition = "closed"\nmax_pilots = 9'), env=slurm.env | path
    )
    grid("up")
    before = len(slurm.names())
    grid.submit(count=3)
    for moment in ("before", "after"):
        eventually((flags / moment).exists)
        os.kill(grid.pid("factory"), signal.SIGKILL)
    eventually(
        lambda: [each["phase"] for each in grid.json("pilot", "list")] == ["lost"] * 3 + ["queued"] * 3
    )
    assert (len(slurm.jobs()), len(slurm.names()) - before, grid.pilots()) == (3, 1, (3, 0))
