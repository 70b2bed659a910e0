"""One 8-core node in an existing pool, and an endless stream of single-core jobs. The tests run in order."""

import fcntl
import json
import os
import signal

import pytest
from support.grid import command_lines, eventually
from support.policy_pool import WITH_NODE, PolicyPool

from kuntur.core.waiting import wait_until

SITE = """
SCHEDD_NAME = batch@
CLAIM_WORKLIFE = 1200
START = TARGET.Unwelcome =!= true
UPDATE_INTERVAL = 1
POLLING_INTERVAL = 1
MASTER_KUNTUR_DRAIN_BACKOFF_CONSTANT = 600
"""
DRAIN = '[drain]\nshare = "50%"\ninterval = "1s"\nlease = "8s"\n'
WIDE = "request_cpus = 8\nrequest_memory = 8000\n+MaxRuntime = 3600\n"


class Scene:
    def __init__(self, pool):
        self.pool, self.user, self._locks = pool, pool.queue(), {}

    def submit(self, name, lines, count=1):
        """Each job runs until `end`."""
        for number in range(count):
            lock = self._locks[name, number] = (self.user.folder / f"{name}.{number}").open("w")
            fcntl.flock(lock, fcntl.LOCK_EX)
        lines += f'\n+Role = "{name}"\nexecutable = /usr/bin/flock'
        lines += f"\narguments = {self.user.folder}/{name}.$(Process) true"
        return self.user.submit(
            f"request_memory = 1000\naccounting_group = {name}\n{lines}", f"queue {count}"
        )

    def running(self, name):
        busy = self.pool("condor_status", "-constraint", 'Activity == "Busy"', "-af", "JobId").split()
        jobs = self.user("condor_q", "-constraint", f'Role == "{name}" && JobStatus == 2', "-af:j", "ProcId")
        return [int(line.split()[1]) for line in jobs.splitlines() if line.split()[0] in busy]

    def end(self, name, *numbers):
        for number in numbers:
            self._locks[name, number].close()
        eventually(lambda: not {*numbers} & {*self.running(name)})

    def node(self, expression):
        return json.loads(self.pool("condor_status", "-constraint", "PartitionableSlot", "-af:V", expression))

    def is_reserved(self):
        return self.node("(KunturDrainUntil > time()) =?= true")

    def await_reservation(self):
        """The startd advertises one at once, and heeds it from its next poll."""
        eventually(self.is_reserved)
        seen = self.node("MyCurrentTime")
        eventually(lambda: self.node("MyCurrentTime") >= seen + 2)

    def plan(self):
        return self.pool.kuntur.json("drain")


@pytest.fixture(scope="module")
def scene(module_folder):
    with PolicyPool(module_folder / "pool", WITH_NODE + SITE) as pool:
        scene = Scene(pool)
        # What a job says of itself must not pass for the node's word.
        claims = "+KunturDrainAdmits = true\n+KunturDrainUntil = 0\n+PartitionableSlot = false"
        # Each has a limit of its own, or the controller would learn that they end within seconds.
        scene.submit("stream", f"+MaxRuntime = 36$INT(Process,%02d)\n{claims}", 40)
        eventually(lambda: len(scene.running("stream")) == 8)
        for name in ("wide", "next", "last"):
            pool("condor_userprio", "-setfactor", f"{name}@localhost", "1000000000")
        yield scene


def test_without_it_a_wide_job_starves(scene):
    scene.submit("wide", WIDE)
    first = scene.running("stream")
    for pair in zip(first[::2], first[1::2], strict=True):
        scene.end("stream", *pair)
        eventually(lambda: len(scene.running("stream")) == 8)
    assert not {*first} & {*scene.running("stream")} and not scene.running("wide")
    plan = scene.plan()
    assert not plan["working"] and "kuntur policy apply" in plan["problems"][0] and not plan["nodes"]


def test_the_node_drains_and_short_jobs_fill_the_gap(scene):
    scene.pool.apply(DRAIN, "--reconfig")
    scene.await_reservation()
    last, *others = scene.running("stream")
    scene.end("stream", *others)
    eventually(lambda: scene.node("Cpus") == 7)
    short = scene.user.submit("executable = /bin/true\nrequest_memory = 1000\n+MaxRuntime = 5", "queue 3")
    eventually(lambda: scene.user.values(short, "ExitCode", "condor_history") == [0, 0, 0])
    assert scene.running("stream") == [last]

    plan = scene.plan()
    (node,) = plan["nodes"]
    assert plan["working"] and plan["problems"] == []
    assert (node["action"], node["in_force"]) == ("drain", True)
    assert 0 < node["idle_core_hours"] <= plan["cost"]["idle_core_hours"]
    assert plan["cost"]["expected_idle_core_hours"] == node["expected_idle_core_hours"] > 0
    assert "cheapest to free for 8-core jobs" in scene.pool.kuntur("drain")


def test_the_wide_job_gets_the_cores_despite_its_priority(scene):
    scene.end("stream", *scene.running("stream"))
    eventually(lambda: scene.running("wide"))
    assert (
        scene.pool("condor_history", "-constraint", 'Role == "stream"', "-af", "ExitCode").split()
        == ["0"] * 16
    )


def test_its_room_goes_to_the_next_wide_job(scene):
    eventually(lambda: not scene.is_reserved())  # nothing wide waits
    scene.submit("next", WIDE)
    scene.await_reservation()
    scene.end("wide", 0)
    eventually(lambda: scene.running("next"))
    assert not scene.running("stream")


def test_nothing_is_drained_for_jobs_that_could_not_run(scene):
    for lines in ("+Unwelcome = true", 'requirements = Machine == "elsewhere"', "request_memory = 100GB"):
        scene.submit("last", WIDE + lines)
    eventually(lambda: not scene.is_reserved())
    reserve = ("KunturDrainSlot=1", "KunturDrainUntil=9999999999", "KunturDrainAdmits=false")
    scene.user("condor_qedit", "-constraint", 'Role == "stream"', *reserve)
    scene.end("next", 0)
    eventually(lambda: len(scene.running("stream")) == 8)
    plan = scene.plan()
    assert plan["nodes"] == []
    assert [(w["waiting"], w["reason"]) for w in plan["widths"]] == [
        (3, "no node that can be drained would run them")
    ]


def test_the_node_frees_itself_when_the_controller_is_killed(scene):
    scene.submit("last", WIDE)
    scene.await_reservation()
    scene.end("stream", *scene.running("stream")[:3])
    eventually(lambda: scene.node("Cpus") == 3)
    mark = str(scene.pool.folder / "kuntur" / "drain.json")
    (controller,) = [process for process, words in command_lines() if mark in words]
    os.kill(controller.pid, signal.SIGKILL)
    assert not wait_until(lambda: len(scene.running("stream")) > 5, 1.5)
    eventually(lambda: len(scene.running("stream")) == 8)
    assert scene.node("KunturDrainUntil") > 0  # nobody released it


def test_no_job_was_evicted_or_turned_away(scene):
    for tool in ("condor_q", "condor_history"):
        ran = scene.pool(
            tool,
            *["-allusers"] * (tool == "condor_q"),
            "-constraint",
            "NumShadowStarts > 0",
            "-af",
            "NumShadowStarts",
            "JobStatus == 1",
        )
        assert set(ran.splitlines()) == {"1 false"}


def test_an_admins_drain_is_left_alone(scene):
    assert [node["action"] for node in scene.plan()["nodes"]] == ["drain"]
    scene.pool("condor_drain", scene.node("Name"))
    eventually(lambda: scene.node("Draining =?= true"))
    assert scene.plan()["nodes"] == []
