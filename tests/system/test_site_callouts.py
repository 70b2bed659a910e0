"""State callouts, and a crash in each state that they hold a job in."""

import getpass
import os
import pwd
import signal

import pytest
from support import gateway
from support.gateway import GUEST, Site, is_gone, script, shell_job
from support.grid import eventually

STATES = ("ACCEPTED", "PREPARING", "SUBMIT", "FINISHING", "FINISHED", "DELETED")
# What it does is up to the job's name, which is STATE:DEED.
CALLOUT = """state=$1 base=$2/job.$3 notes=$4
echo "$state $(id -un) $5 $6 $7 $8 $(cat "$base.status")" >> "$notes/$3"
case $(sed -n 's/^jobname=//p' "$base.local") in
$state:refuse) echo "not on a $state day"; exit 1;;
$state:hang) sleep 987 & echo $! > "$notes/$3.pid"; wait;;
$state:hold) until [ -e "$notes/$3.go" ]; do sleep 0.05; done;;
$state:rte) printf '( runtimeenvironment = "ENV/SITE" )' >> "$base.description";;
$state:garble) echo '((' > "$base.description";;
$state:queue) sed -i 's/^queue=.*/queue=other/' "$base.local";;
$state:grami) echo "joboption_arg_2='echo edited'" >> "$base.grami";;
$state:scale) sed -i 's/^WallTime=[0-9]*s/WallTime=7200.0s/; s/^UserTime=[0-9]*s/UserTime=3600s/' "$base.diag";;
esac"""


@pytest.fixture(scope="module")
def notes(module_folder):
    return gateway.writable(module_folder / "notes")


@pytest.fixture(scope="module")
def site(module_folder, notes):
    script(module_folder / "site/callout", CALLOUT)
    script(module_folder / "site/rte/ENV/SITE", '[ "$1" != 1 ] || export FROM_RTE=yes')
    callouts = "".join(
        f'[[gateway.callouts]]\nstate = "{state}"\ncommand = "./callout %S %C %I {notes} %U %u %Q %L"\n'
        f"timeout = {2 if state == 'SUBMIT' else 60}\n"
        for state in STATES
    )
    rest = f"""{callouts}
[[gateway.callouts]]
state = "preparing"
command = ["sh", "-c", "echo only a remark; exit 1"]
onfailure = "log"
[gateway.queues.other]
kind = "local"
[gateway.rte]
folders = ["rte"]
[gateway.staging]
allow_files = ["{notes}"]
"""
    with Site(module_folder / "site", gateway.site(rest=rest)) as running:
        yield running


@pytest.fixture
def client(site):
    return site.client()


def named(name, work="true", more=""):
    return shell_job(work, f'(jobname="{name}"){more}')


def calls(notes, job):
    return [line.split() for line in (notes / job).read_text().splitlines()] if (notes / job).exists() else []


def test_each_state_calls_out_once_and_not_as_root(site, client, notes):
    job = client.run(named("plain"))
    client.act("clean", job)
    eventually(lambda: site.show(job)["status"] == "WIPED")
    service = "kuntur-gateway" if os.getuid() == 0 else getpass.getuser()
    facts = [service, GUEST, str(pwd.getpwnam(GUEST).pw_uid), "main", "fork"]
    assert calls(notes, job) == [[state, *facts, state] for state in STATES]
    assert "the PREPARING callout sh exited with 1: only a remark" in site.timeline(job)
    assert not list((site.home / "state/control").glob(f"job.{job}.*"))


def test_the_first_callout_refuses_a_job_in_the_submit_request(client):
    assert "not on a ACCEPTED day" in client.refusal(named("ACCEPTED:refuse"))


@pytest.mark.parametrize("state", STATES[1:5])
def test_a_later_one_fails_it_with_its_words(client, state):
    info = client.end(client.submit(named(f"{state}:refuse")))
    assert info["Error"] == f"the {state} callout callout exited with 1: not on a {state} day"


def test_a_hung_callout_shows_is_ended_and_holds_up_no_other_job(client, notes):
    job = client.submit(named("SUBMIT:hang"))
    eventually(lambda: "the SUBMIT callout callout" in client.waits(job))
    client.run(named("plain"))
    assert "took over its limit of 2 s" in client.end(job)["Error"]
    eventually(lambda: is_gone((notes / f"{job}.pid").read_text()))


def test_a_callout_that_hangs_through_a_crash_is_ended(site, client, notes):
    job = client.submit(named("PREPARING:hang"))
    file = notes / f"{job}.pid"
    first = eventually(lambda: file.exists() and file.read_text())
    site.crash()
    again = eventually(lambda: (pid := file.read_text()) != first and pid)
    assert is_gone(first)
    os.kill(int(again), signal.SIGKILL)
    eventually(lambda: site.show(job)["status"] == "FINISHED")


def test_callouts_edit_the_control_files(client):
    assert client.read(client.run(named("PREPARING:rte", "echo $FROM_RTE"))) == "yes\n"
    as_arcsub_posts_it = """<adl:ActivityDescription xmlns:adl="http://www.eu-emi.eu/es/2010/12/adl">
        <adl:ActivityIdentification><adl:Name>PREPARING:rte</adl:Name></adl:ActivityIdentification>
        <adl:Application><adl:Executable><adl:Path>/usr/bin/env</adl:Path></adl:Executable>
        <adl:Output>out</adl:Output></adl:Application></adl:ActivityDescription>"""
    assert "FROM_RTE=yes" in client.read(client.run(as_arcsub_posts_it))
    assert client.info(client.run(named("PREPARING:queue")))["Queue"] == "other"
    assert client.read(client.run(named("SUBMIT:grami"))) == "edited\n"
    scaled = client.info(client.run(named("FINISHED:scale")))
    assert (scaled["UsedTotalWallTime"], scaled["UsedTotalCPUTime"]) == ("7200", "3600")
    assert "as the PREPARING callout" in client.end(client.submit(named("PREPARING:garble")))["Error"]


def test_a_job_that_failed_and_was_then_killed_is_restarted_from_its_failure(client, notes):
    job = client.submit(named("FINISHING:hold", "exit 3"))
    eventually(lambda: [call for call in calls(notes, job) if call[0] == "FINISHING"])
    client.act("kill", job)
    (notes / f"{job}.go").touch()
    assert client.end(job)["state"] == "KILLED"
    client.act("restart", job)
    assert client.end(job).get("Error") == "it exited with 3"


def test_kill_9_in_every_state_at_once(site, client, notes, gate):
    ran = f"echo >> {notes}/$(basename $GRID_GLOBAL_JOBID).ran"
    held = {
        state: client.submit(
            named(f"{state}:hold", f"{ran}; touch a", f'(outputfiles=("a" "file://{notes}/{state}"))')
        )
        for state in ("PREPARING", "FINISHING", "FINISHED")
    }
    (unanswered := site.home / "state/control/job.refused.token").touch()
    uploading = client.submit(shell_job(f"{ran}; cat a b", '(inputfiles=("a" "")("b" ""))'))
    running, doomed = (client.submit(shell_job(f"{ran}; {gate.wait}")) for _ in range(2))
    assert client.upload(uploading, "a", "before ").status_code == 200
    eventually(
        lambda: gate.arrivals == 2 and all(calls(notes, job)[-1][0] == state for state, job in held.items())
    )
    client.act("kill", doomed)
    site.crash()
    assert client.end(doomed)["state"] == "KILLED"
    assert client.upload(uploading, "b", "after").status_code == 200
    gate.open()
    for job in held.values():
        (notes / f"{job}.go").touch()
    for job in (*held.values(), uploading, running):
        assert (client.end(job)["state"], (notes / f"{job}.ran").read_text()) == ("FINISHED", "\n")
    assert client.read(uploading) == "before after"
    assert not unanswered.exists()
