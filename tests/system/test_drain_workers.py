"""Kuntur's own workers, which have no [drain] section: on another host, behind the broker."""

import contextlib

from support.grid import COMMAND, eventually
from support.hosts import HUB, refuse_inbound, two_hosts
from support.needs import needs_programs, needs_root
from support.workers import RUNNING, Pool

HUB_FILE = f'[pool]\nschedds = 2\n[network]\nhost = "{HUB}"\n[drain]\ninterval = "1s"\n'
NODE_FILE = (
    '[worker]\ncpus = 2\nlimits = "none"\n[condor.settings]\nPOLLING_INTERVAL = 1\nUPDATE_INTERVAL = 1\n'
)


def test_a_remote_worker_is_drained_for_a_job_in_the_second_schedd(open_folder):
    needs_root("to make network namespaces")
    needs_programs("ip", "nft", "nsenter")
    with two_hosts() as (on_hub, on_worker), contextlib.ExitStack() as stack:
        refuse_inbound(on_worker, 9700)
        hub = Pool(open_folder / "hub", HUB_FILE, [*on_hub, COMMAND])
        stack.callback(hub.close)
        node = Pool(open_folder / "node", NODE_FILE, [*on_worker, COMMAND])
        stack.callback(node.close)
        hub("worker", "token", "node")
        node("worker", "join", hub.folder / "node.token")

        def slot():
            return eventually(lambda: hub.ads("condor_status", "-constraint", "PartitionableSlot"))[0]

        stream = hub.submit("exec sleep 600", count=6)
        eventually(lambda: slot()["Cpus"] == 0)
        second = ("-name", f"schedd2@{HUB}")
        hub.tool("condor_submit", *second, hub.job_file("exec sleep 600", "request_cpus = 2"))
        assert "CCBID" in eventually(lambda: (ad := slot()).get("KunturDraining") and ad)["MyAddress"]
        seen = slot()["MyCurrentTime"]
        eventually(lambda: slot()["MyCurrentTime"] >= seen + 2)  # the startd heeds it from its next poll
        hub.tool("condor_rm", f"{stream}.0")
        eventually(lambda: slot()["Cpus"] == 1)
        plan = hub.json("drain")
        assert plan["problems"] == [] and [(n["action"], n["free_cores"]) for n in plan["nodes"]] == [
            ("drain", 1)
        ]
        hub.tool("condor_rm", f"{stream}.1")
        eventually(lambda: hub.ads("condor_q", *second)[0]["JobStatus"] == RUNNING)
        eventually(lambda: hub.states(stream) == [1] * 4)
        assert not any(ad["NumJobStarts"] for ad in hub.ads("condor_q", stream))
        eventually(lambda: slot()["KunturDrainUntil"] == 0)
        assert hub.pid("drain")
