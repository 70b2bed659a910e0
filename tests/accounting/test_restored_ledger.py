"""What APEL's server counts after the ledger has come back from a backup."""

import shutil

import pytest
from support.apel import Server
from support.job_ads import MARCH, ad, as_history

from kuntur.app.layout import Layout
from kuntur.ops.backup import back_up, restore


@pytest.mark.parametrize("form", ["jobs", "summaries"])
def test_jobs_that_were_published_since_the_backup_count_once(office, tmp_path, form):
    office.configure(f'messages = ["{form}", "sync"]')
    layout, jobs = (
        Layout(office.folder / "state"),
        [as_history(ad(n, end=MARCH + n * 86400)) for n in (1, 2, 3)],
    )
    office.ingest(jobs[0])
    server = Server().load(office.publish())
    back_up(layout, tmp_path / "yesterday", pytest.fail)
    office.ingest("".join(jobs[:2]))
    server.load(office.publish())
    shutil.rmtree(layout.root)
    restore(tmp_path / "yesterday", layout)
    assert office.ingest("".join(jobs)) and office.total()["jobs"] == 3
    server.load(office.publish())
    assert (server.total("WallDuration", form), server.total("NumberOfJobs", "sync")) == (3 * 3600, 3)
