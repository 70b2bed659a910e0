"""What a backup holds, of a folder in which jobs write too."""

import io
import os
import sqlite3
import tarfile
from contextlib import closing

import pytest

from kuntur.app.layout import Layout
from kuntur.core.errors import BadInputError
from kuntur.ops import backup

JOB = "condor/spool/1/0/cluster1.proc0.subproc0"


@pytest.fixture
def layout(tmp_path):
    (tmp_path / "state/factory").mkdir(parents=True)
    (tmp_path / "state" / JOB).mkdir(parents=True)
    with closing(sqlite3.connect(tmp_path / "state/factory/factory.db")) as db:
        db.execute("CREATE TABLE pilots (id)")
    return Layout(tmp_path / "state")


def write(layout, *names):
    for name in names:
        (layout.root / name).parent.mkdir(parents=True, exist_ok=True)
        (layout.root / name).write_text(name)


def backed_up(layout, warn=pytest.fail):
    """Each file's content, but for the store and the manifest."""
    backup.back_up(layout, file := layout.root.with_name("backup.tar.gz"), warn)
    with tarfile.open(file) as archive:
        files = {each.name: archive.extractfile(each).read() for each in archive if each.isfile()}
    del files["kuntur-backup.json"], files["factory/factory.db"]
    return {name: content.decode() for name, content in files.items()}


def test_a_jobs_files_are_kept_whatever_their_names_and_caches_and_tickets_are_not(layout):
    kept = [f"{JOB}/{name}" for name in ("Cargo.lock", "run.stderr", "mine.db", "condor/log/a")]
    write(layout, *kept, "instance.lock", "condor/log/SchedLog", "daemons/cache/data/block.db")
    write(
        layout, "condor/policy/kerberos-credentials/a.cc", "worker/policy/kerberos_execute-credentials/a.cc"
    )
    assert backed_up(layout) == {name: name for name in kept}


@pytest.mark.parametrize("swap", ["link", "pipe", "folder"])
def test_a_job_that_swaps_its_files_during_a_backup_gains_nothing(layout, tmp_path, monkeypatch, swap):
    write(layout, *(names := [f"{JOB}/out/a", f"{JOB}/out/b"]))
    (closed := tmp_path / "closed").mkdir()
    for name in "ab":
        (closed / name).write_text("secret")
    add, out = backup._add, layout.root / JOB / "out"

    def swap_and_add(archive, path, name, *rest):
        if name == names[0]:
            out.rename(tmp_path / "moved") if swap == "folder" else [each.unlink() for each in out.iterdir()]
            for each in [out] if swap == "folder" else [out / "a", out / "b"]:
                os.mkfifo(each) if swap == "pipe" else each.symlink_to(closed / each.relative_to(out))
        return add(archive, path, name, *rest)

    monkeypatch.setattr(backup, "_add", swap_and_add)
    assert backed_up(layout) == {name: name for name in (names if swap == "folder" else names[:1])}


def test_a_jobs_deep_folders_stop_no_backup(layout):
    write(layout, f"{JOB}/{'d/' * 120}deep", kept := f"{JOB}/z")
    assert backed_up(layout, (warnings := []).append) == {kept: kept}
    assert ["folders deep" in each for each in warnings] == [True]


def test_a_backup_replaces_only_a_file(layout, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for name, cause in (("pipe", "a pipe"), ("nowhere/backup", "not a folder")):
        with pytest.raises(BadInputError, match=cause):
            backup.back_up(layout, tmp_path / name, pytest.fail)
    assert (tmp_path / "pipe").is_fifo()


@pytest.mark.parametrize(("name", "kind"), [("../escaped", tarfile.REGTYPE), ("link", tarfile.SYMTYPE)])
def test_an_archive_cannot_write_outside_the_instance(tmp_path, name, kind):
    with tarfile.open(tmp_path / "made.tar.gz", "w:gz") as archive:
        manifest, member = tarfile.TarInfo("kuntur-backup.json"), tarfile.TarInfo(name)
        manifest.size = len(text := b'{"format": 1, "folder": "/x"}')
        member.type, member.linkname = kind, "/"
        archive.addfile(manifest, io.BytesIO(text))
        archive.addfile(member, io.BytesIO())
    with pytest.raises(BadInputError, match="lies outside"):
        backup.restore(tmp_path / "made.tar.gz", Layout(tmp_path / "state"))
    assert os.listdir(tmp_path) == ["made.tar.gz"]


def test_a_restore_keeps_the_folder_that_it_is_given_for_that_may_be_a_mount_point(layout, tmp_path):
    backed_up(layout)
    (disk := tmp_path / "disk").mkdir()
    (disk / "lost+found").mkdir()
    before = disk.stat().st_ino
    backup.restore(tmp_path / "backup.tar.gz", Layout(disk))
    assert (disk.stat().st_ino, sorted(os.listdir(disk))) == (before, ["condor", "factory", "lost+found"])
