"""Cloud pilots: HTCondor's real ec2_gahp against moto, which boots nothing, so the tests run the user data."""

import base64
import gzip
import os
import re
import subprocess
import sys

import boto3
import pytest
from botocore.config import Config
from support.gateway import script
from support.grid import PATIENCE, eventually
from support.grid_entries import QUICK, Factory, batch, end_of, job_of, table
from support.needs import needs_programs, needs_root

from kuntur.batch.backend import Cancel, State
from kuntur.batch.clouds import POWER_OFF, boot_line
from kuntur.condor.adfiles import parse_ads
from kuntur.core.commands import CommandError
from kuntur.core.ports import free_port, is_free

OF_THE_ENTRY = "c5.large"


class Cloud:
    def __init__(self):
        self.port = free_port("127.0.0.1", set())
        self.url = (
            f"http://ec2.us-east-1.localhost:{self.port}"  # ec2_gahp signs for the service and region in it
        )
        keys = {"aws_access_key_id": "tester", "aws_secret_access_key": "no-secret"}
        config = Config(proxies={}, defaults_mode="legacy")
        self.ec2 = boto3.client(
            "ec2", "us-east-1", endpoint_url=f"http://127.0.0.1:{self.port}", config=config, **keys
        )

    def machines(self, *states, size="m5.large"):
        wanted = {"instance-state-name": states, "instance-type": [size]}
        found = self.ec2.describe_instances(Filters=[{"Name": k, "Values": v} for k, v in wanted.items()])
        return [machine for each in found["Reservations"] for machine in each["Instances"]]

    def user_data(self, machine):
        found = self.ec2.describe_instance_attribute(InstanceId=machine["InstanceId"], Attribute="userData")
        return base64.b64decode(found["UserData"]["Value"]).decode()


@pytest.fixture(scope="module")
def cloud():
    cloud = Cloud()
    server = subprocess.Popen(
        [sys.executable, "-m", "moto.server", "--host=127.0.0.1", f"--port={cloud.port}"],
        env=os.environ | {"MOTO_EC2_LOAD_DEFAULT_AMIS": "false"},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    try:
        eventually(lambda: not is_free("127.0.0.1", cloud.port))
        cloud.options = {"endpoint": cloud.url, "image": "ami-12345678", "instance_type": "m5.large"}
        yield cloud
    finally:
        server.terminate()
        server.wait(30)


@pytest.fixture(scope="module")
def factory(cloud, module_folder):
    (module_folder / "key").write_text("tester\n")
    tables = [
        table(f"frontend.credentials.{kind}", kind=kind, file=str(module_folder / "key"))
        for kind in ("access_key", "secret_key")
    ]
    entry = table(
        "factory.entries.sky", kind="ec2", max_pilots=1, **cloud.options | {"instance_type": OF_THE_ENTRY}
    )
    factory = Factory(
        module_folder / "a factory", f"[frontend]\nidle_timeout = 2\n{''.join(tables)}{entry}{QUICK}"
    )
    try:
        factory.up()
        factory.keys = {kind: factory.credential(kind, "tester") for kind in ("access_key", "secret_key")}
        if os.getuid() == 0:  # it waits for its gridmanager while the first test waits for another
            factory.run = factory.start("run", factory.job_file("id -un"))
        yield factory
    finally:
        factory.close()


def harmless(user_data, folder):
    """The words that run it here: with no power-off, and with an `ip` that only notes what it is asked."""
    line, _, rest = user_data.strip().removeprefix("#!/bin/sh\n").partition("; ")
    assert rest == POWER_OFF and re.fullmatch(r"echo \S+ \| base64 -d \| gunzip \| sh", line)
    script(folder / "bin/ip", f'echo "$@" >>"{folder}/ip.log"')
    return ["env", f"PATH={folder}/bin:/usr/sbin:/usr/bin:/bin", "sh", "-c", line]


def test_machines_are_made_as_asked_and_none_is_left(cloud, factory):
    group = cloud.ec2.create_security_group(GroupName="pilots", Description="no way in")["GroupId"]
    ec2 = factory.backend("ec2", **cloud.options, security_groups=[group], zone="us-east-1b")
    ec2.submit(pilots := batch("echo hello", count=3, **factory.keys))
    refused = factory.backend("ec2", **cloud.options, subnet="subnet-absent")
    refused.submit(one := batch(**factory.keys))
    assert all(job_of(ec2, each, lambda job: job.state == State.RUNNING) for each in pilots.ids)
    machines = cloud.machines("running")
    assert {
        (m["InstanceType"], m["SecurityGroups"][0]["GroupId"], m["Placement"]["AvailabilityZone"])
        for m in machines
    } == {("m5.large", group, "us-east-1b")}
    boots = [gzip.decompress(base64.b64decode(cloud.user_data(m).split()[2])).decode() for m in machines]
    assert sorted(int(re.search(r"KUNTUR_INDEX=(\d+)", boot)[1]) for boot in boots) == [0, 1, 2]

    cloud.ec2.stop_instances(InstanceIds=[machines[0]["InstanceId"]])  # as some clouds do after a power-off
    (ended,) = eventually(
        lambda: [job for job in ec2.poll() if job.state == State.ENDED and job.id in pilots.ids]
    )
    assert ended.note.startswith("its machine was shut down")
    ec2.cancel([job.handle for job in ec2.poll() if job.id in pilots.ids], Cancel.GENTLY)
    assert all(end_of(ec2, each) for each in pilots.ids)
    assert not cloud.machines("pending", "running", "stopping", "stopped")
    note = end_of(refused, one.ids[0]).note
    assert note == "held: InvalidSubnetID.NotFound: The subnet ID 'subnet-absent' does not exist"


def test_the_user_data_starts_a_pilot_that_runs_a_job(cloud, factory, open_folder):
    needs_root("to be a machine's start-up script")
    (machine,) = eventually(lambda: cloud.machines("running", size=OF_THE_ENTRY))
    user_data = cloud.user_data(machine)
    assert len(user_data) < 10_000, "of EC2's 16,384"
    subprocess.run(harmless(user_data, open_folder), check=True, timeout=PATIENCE)
    assert "1 of 1 job" in factory.run.communicate(timeout=PATIENCE)[0]
    assert (factory.folder / "job0.0.out").read_text() == "kuntur-pilot\n"
    assert (open_folder / "ip.log").read_text().count("prohibit") == 3
    cloud.ec2.terminate_instances(InstanceIds=[machine["InstanceId"]])  # what a power-off does at EC2
    (pilot,) = eventually(factory.ended_pilots)
    assert (pilot["outcome"], pilot["jobs"]) == ("done", 1)


def test_what_a_cloud_cannot_take_is_refused(cloud, factory):
    with pytest.raises(CommandError, match="the cloud takes 16,384"):
        factory.backend("ec2", **cloud.options).submit(batch(os.urandom(20000).hex(), **factory.keys))
    with pytest.raises(CommandError, match="gave no secret_key"):
        factory.backend("ec2", **cloud.options).submit(batch(access_key=factory.keys["access_key"]))


def test_a_gce_pilot_is_a_job_that_condor_submit_takes(cloud, factory, tmp_path):
    """It is never queued, so nothing is contacted."""
    keys = {"project": "astro", "zone": "z-1", "image": "global/images/el9", "instance_type": "n2-standard-8"}
    gce = factory.backend("gce", endpoint=cloud.url, preemptible=True, **keys)
    pilots = batch("echo hello", auth_file=factory.keys["access_key"])
    (tmp_path / "sub").write_text(gce.description(pilots, tmp_path))
    words = ["condor_submit", "-dry-run", str(tmp_path / "ad"), str(tmp_path / "sub")]
    factory.instance.tools.run(*words, prefix=factory.instance.services_account.prefix(as_service=True))
    (ad,) = parse_ads((tmp_path / "ad").read_text())
    assert ad["GridResource"] == f"gce {cloud.url} astro z-1"
    assert (ad["GceMachineType"], ad["GcePreemptible"]) == ("zones/z-1/machineTypes/n2-standard-8", True)
    # gce_gahp reads one NAME=VALUE from each line.
    (line,) = (tmp_path / os.path.basename(ad["GceMetadataFile"])).read_text().splitlines()
    assert line.startswith("startup-script=echo ") and line.endswith(POWER_OFF)


def test_a_pilot_is_not_root_and_has_no_route_to_the_metadata_service(open_folder):
    """In a network namespace with no way out. `ip route get` asks the kernel, and sends nothing."""
    needs_root("to be a machine's start-up script")
    needs_programs("ip", "unshare")
    ask = "ip route get 169.254.169.254 ipproto tcp dport"
    pilot = f"PATH=$PATH:/usr/sbin; id -un; grep CapEff /proc/self/status; {ask} 80 2>&1; {ask} 53"
    line = harmless(boot_line(batch(pilot), 0), open_folder)[-1]
    machine = f"ip link set lo up; ip route add default dev lo; {line}; {ask} 80"
    said = subprocess.run(["unshare", "-n", "sh", "-c", machine], capture_output=True, text=True).stdout
    user, capabilities, web, *others = [each for each in said.splitlines() if "cache" not in each]
    assert (user, int(capabilities.split()[1], 16)) == ("kuntur-pilot", 0)
    assert "Permission denied" in web
    assert ["dev lo" in each for each in others] == [True, True]
