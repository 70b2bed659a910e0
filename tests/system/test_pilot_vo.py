"""Pilots as VOs use them, in real pools."""

from support.apptainer import apptainer_in, build_image
from support.grid import eventually, local_pool
from support.squid import Squid

CHECK = """#!/bin/bash
glidein_config=$1
. "$(grep '^ADD_CONFIG_LINE_SOURCE ' "$1" | cut -d ' ' -f 2-)"
gconfig_add Validated "$(cat client/data)"
add_condor_vars_line Validated S - + Y Y +
[ ! -e {folder}/unwell ] || exit 1
echo "Garbled = not ( an expression"
echo "Pulse = $(cat {folder}/pulse)"
"""
VO = r"""
scripts = [{ file = "check", period = 1 }]
files = ["data"]
wrappers = ["wrapper"]
attrs = { Flavour = "mild" }
expressions = { Spare = "Memory / 2" }
environment = { ODD = "it's \"$(LOG)\"; \\" }
start = "GLIDEIN_PS_OK && TARGET.Shunned =!= true"
"""


def slots(grid, constraint="true"):
    return grid.ads("condor_status", "-constraint", f"PartitionableSlot && {constraint}")


def test_a_vos_files_come_through_squid_and_shape_its_slots_and_jobs(open_folder, make_grid):
    (open_folder / "pulse").write_text("1")
    (open_folder / "work here").mkdir()
    (open_folder / "work here").chmod(0o777)
    with Squid(open_folder / "squid") as squid:
        entry = f'proxy = "{squid.url}"\nwork_dir = "{open_folder}/work here"'
        grid = make_grid(local_pool(f"min_pilots = 1\n{VO}", entry))
        (grid.folder / "check").write_text(CHECK.format(folder=open_folder))
        (grid.folder / "data").write_text("by the VO")
        (grid.folder / "wrapper").write_text("export WRAPPED=yes")
        grid("up")
        (slot,) = eventually(lambda: slots(grid, "GLIDEIN_PS_Pulse == 1 && Spare == 512"))
        assert (slot["Validated"], slot["Flavour"]) == ("by the VO", "mild")
        first = squid.requests()
        assert [outcome for outcome, _ in first] == ["TCP_MISS"] * 6

        shunned = grid.submit(lines="+Shunned = true")
        job = grid.job_file("printenv Validated WRAPPED ODD GLIDEIN_Site")
        grid("run", job)
        assert job.with_suffix(".0.out").read_text() == 'by the VO\nyes\nit\'s "$(LOG)"; \\\nhere\n'
        assert grid.states(shunned) == [1]
        grid("exec", "--", "condor_rm", shunned)

        (open_folder / "pulse").write_text("2")
        eventually(lambda: slots(grid, "GLIDEIN_PS_Pulse == 2"))
        (open_folder / "unwell").touch()
        eventually(lambda: slots(grid, '!GLIDEIN_PS_OK && GLIDEIN_PS_FAILING_LIST == "check"'))
        (open_folder / "unwell").unlink()

        for pilot in grid.pilot_processes():
            pilot.terminate()
        later = eventually(lambda: len(squid.requests()) >= 12 and squid.requests()[6:12])
        assert later == [("TCP_MEM_HIT", url) for _, url in first]


def test_a_pilot_with_periodic_scripts_leaves_when_idle_and_cleans_up(make_grid):
    vo = 'scripts = [{ file = "again", period = 1 }, { file = "last", cleanup = true }]'
    grid = make_grid(local_pool(vo, idle="1s"))
    (grid.folder / "again").write_text("#!/bin/sh\necho 'Ready = true'")
    (grid.folder / "last").write_text("#!/bin/sh\necho swept")
    grid("run", grid.job_file(lines="requirements = GLIDEIN_PS_Ready"))
    pilot = eventually(grid.ended_pilots)[-1]
    assert pilot["reason"] == "it was idle for 1 s"
    assert "last cleaned up: swept" in grid("logs", pilot["id"])


def test_a_pilot_takes_its_size_from_slurm(make_grid, slurm):
    entry = """kind = "slurm"
detect = ["cpus", "memory", "gpus"]
sbatch_args = ["--cpus-per-task=5", "--mem=3000M", "--gres=gpu:1"]
settings = { GPU_DISCOVERY_EXTRA = "-simulate:1,2" }"""
    grid = make_grid(local_pool("min_pilots = 1", entry), env=slurm.env)
    grid("up")
    (slot,) = eventually(lambda: slots(grid))
    names = ("Cpus", "GLIDEIN_CPUS", "Memory", "GLIDEIN_MaxMemMBs", "GPUs")
    assert [slot[name] for name in names] == [5, 5, 3000, 3000, 1]


def test_jobs_run_in_the_default_image_or_their_own(open_folder, make_grid):
    apptainer = apptainer_in(open_folder)
    default, own, sif = (
        build_image(apptainer, open_folder / name) for name in ("default", "ok/own", "ok/one.sif")
    )
    (open_folder / "data").mkdir()
    (open_folder / "data/file").write_text("bound\n")
    vo = f"""containers = "preferred"
container_image = "{default}"
container_folders = ["{open_folder}/ok"]
scripts = [{{ file = "inside", container = true }}]"""
    entry = f"""cpus = 4
max_pilots = 1
apptainer = "{apptainer}"
container_binds = ["{open_folder}/data:/data:ro", "/no/such/folder"]"""
    grid = make_grid(local_pool(vo, entry, idle="60s"))
    (grid.folder / "inside").write_text(
        """#!/bin/sh\nread name </name; printf 'Tested = "%s"\\nSTARTD_ATTRS = Tested' $name >condor_config.d/a"""
    )
    grid("up")
    body = 'read name </name; read data </data/file; echo "$name $data $GLIDEIN_Site"'
    elsewhere = grid.submit(body, f'+SingularityImage = "{own}/../../default"')
    assert "the rule on container images" in grid("why", f"{elsewhere}.0")
    lines = [f"container_image = {sif}\ntransfer_container = false", f'+SingularityImage = "{own}"', ""]
    clusters = [grid.submit(body, f"{lines[0]}\nrequest_memory = 200")]
    (slot,) = eventually(lambda: slots(grid))
    names = ("HasSingularity", "HasContainer", "HasSIF", "HasDockerURL", "Tested")
    assert [slot[name] for name in names] == [True, True, True, False, "default"]
    clusters += [grid.submit(body, f"{line}\nrequest_memory = 200") for line in lines[1:]]
    absent = grid.submit(body, f'+SingularityImage = "{own}-typo"\nerror = absent.err\nrequest_memory = 200')
    for number, (cluster, image) in enumerate(zip(clusters, (sif, own, default), strict=True), start=1):
        eventually(lambda cluster=cluster: grid.states(cluster) in ([], [5]))
        assert (grid.folder / f"job{number}.0.out").read_text() == f"{image.name} bound here\n"
    assert eventually(lambda: grid.history(absent))[0]["ExitCode"] == 255
    assert "own-typo" in (grid.folder / "absent.err").read_text()
    assert grid.states(elsewhere) == [1]
