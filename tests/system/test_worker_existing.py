"""The [worker] section on a pool that an admin installed."""

from support.batch_pool import Daemons
from support.grid import Grid, eventually
from support.workers import hog

POOL = """
DAEMON_LIST = MASTER SHARED_PORT COLLECTOR NEGOTIATOR SCHEDD STARTD
LOCAL_CONFIG_DIR = $(LOCAL_DIR)/config.d
NEGOTIATOR_INTERVAL = 1
NEGOTIATOR_CYCLE_DELAY = 1
RUNBENCHMARKS = false
MOUNT_UNDER_SCRATCH =
DOCKER =
SINGULARITY =
MAXJOBRETIREMENTTIME = 3600
MASTER_DEBUG = D_DAEMONCORE
"""
WORKER = '[worker]\ncpus = 4\nattrs.Rack = "a"\nbenchmark.si2k = 2793\n'


def test_the_section_is_applied_to_an_existing_startd(open_folder):
    site = Daemons(open_folder / "site", POOL)
    (site.folder / "config.d").mkdir()
    admin = Grid(open_folder / "admin", WORKER, env=site.tools.variables())
    admin("policy", "apply", "--yes")
    admin.folder.chmod(0o777)
    with site:
        for script in ("true", hog(300, "sleep 60")):
            job = admin.job_file(script, f"request_memory = 128\ninitialdir = {admin.folder}")
            site("condor_submit", job, "-append", f"executable = {job.with_suffix('.sh')}", account=site.user)
        held = eventually(lambda: site("condor_q", "-allusers", "-hold", "-af", "HoldReason"))
        assert "MB of memory, but asked for 128 MB" in held
        assert float(eventually(lambda: site("condor_history", "-af", "MachineAttrApelSpecs0.SI2K"))) == 2793
        slot = site("condor_status", "-constraint", "PartitionableSlot", "-af", "TotalCpus", "Rack")
        assert slot.split() == ["4.0", "a"]
        heard = (site.folder / "log/MasterLog").read_text()
        assert "secs=120," in heard and "DENIED" not in heard, "the heartbeats of the limits' service"
