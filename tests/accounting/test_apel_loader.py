"""KUNTUR_TEST_APEL names APEL's checkout, and KUNTUR_TEST_APEL_PYTHON a Python with its dependencies."""

import os
import sys

import pytest
from dirq.QueueSimple import QueueSimple
from support.job_ads import ad, as_history

PYTHON = os.environ.get("KUNTUR_TEST_APEL_PYTHON", sys.executable)
VERIFY = ("verify", "--apel", os.environ.get("KUNTUR_TEST_APEL"), "--python", PYTHON)


@pytest.mark.parametrize("version", ["0.3", "0.4"])
@pytest.mark.parametrize("form", ["jobs", "summaries", "normalised"])
def test_it_takes_every_kind_of_message(office, form, version):
    settings = f'messages = ["{form}", "sync"]\nmessage_version = "{version}"\n'
    office.configure(settings)
    odd = ad(3, user="é%%: \r", MachineAttrApelSpecs0="[ HEPSPEC = 11.12345 ]")
    office.ingest(as_history(ad(1), ad(2, vo=None, wall=0, cpu=0), odd))
    written = office.json("publish")["records"]
    office.configure(settings + 'submit_host = "other"', level=("14.5", "10"))
    office("rescore", "--all")
    written += office.json("publish")["records"]
    assert sum(each["records"] for each in office.json(*VERIFY)) == written >= 8


def test_it_refuses_what_the_server_would(office):
    fields = "Site: A\nLocalJobId: 1\nWallDuration: 1\nCpuDuration: 1\nStartTime: 5\nEndTime: 6"
    QueueSimple(str(office.outgoing)).add(f"APEL-individual-job-message: v0.3\n{fields}\n%%\n")
    assert "refused 1" in office(*VERIFY, status=1)
