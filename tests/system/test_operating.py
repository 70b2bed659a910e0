"""Changing a running instance's file, and bringing an instance back from a backup."""

import re
import shutil
import socket

from support.grid import eventually, local_pool

HELD = 5


def test_reload_loses_no_work_and_keeps_the_old_file_if_the_new_is_bad(make_grid, gate):
    grid = make_grid(local_pool())
    assert "is not running" in grid("reload", status=1)
    grid("up")
    job = grid.submit(gate.wait)
    eventually(lambda: gate.arrivals)
    frontend = grid.pid("frontend")
    no_certificate = local_pool(rest='[web]\ncertificate = "kuntur.toml"\nkey = "kuntur.toml"')
    for text, cause in ((local_pool(entry="cpu = 3"), "cpu"), (no_certificate, "in PEM"), ("", "no setting")):
        grid.configure(text)
        assert re.search(f"{cause}.*\n.*runs on as it was", grid("reload", status=2))
    assert grid.pid("frontend") == frontend
    # This one passes every check, and then does not start.
    grid.configure(local_pool(rest='[condor.settings]\nSCHEDD = "/bin/false"'))
    assert "runs again with the configuration that it had" in grid("reload", status=1)
    assert grid.record["config"]["condor"]["settings"] == {}
    grid.configure(local_pool(rest='[factory.entries.second]\nkind = "local"\nmax_pilots = 0'))
    grid("reload")
    assert [entry["name"] for entry in grid.json("status")["entries"]] == ["here", "second"]
    gate.open()
    (ended,) = eventually(lambda: grid.history(job))
    assert (ended["ExitCode"], gate.arrivals) == (0, 1)


def test_a_backup_of_a_running_instance_brings_back_its_queue_records_and_keys(make_grid, tmp_path):
    grid = make_grid(local_pool(rest='[gateway]\ndoors = ["arc"]'))
    grid("run", grid.job_file())
    held = grid.submit(lines="hold = true")
    grid("gateway", "ban", "/CN=stranger")
    variables, pilots = grid.json("env"), [each["id"] for each in grid.json("pilot", "list")]
    secrets = [grid.state / "secrets/keys/POOL", *grid.state.glob("gateway/trial/**/*key*")]
    keys, ports = [file.read_bytes() for file in secrets], grid.json("status")["ports"]
    grid("backup", backup := tmp_path / "backup.tar.gz")
    assert backup.stat().st_mode & 0o777 == 0o600
    assert "is not empty" in grid("restore", backup, status=2)
    grid("down")
    for folder in ((grid.state / "gateway").resolve(), grid.state):
        shutil.rmtree(folder)
    (grid.folder / "kuntur.toml").rename(grid.folder / "lost.toml")

    (cut := tmp_path / "cut.tar.gz").write_bytes(backup.read_bytes()[:-5])
    assert "not a whole backup" in grid("restore", cut, status=2)
    assert not grid.state.exists()
    copy = grid("restore", backup).partition("kuntur.toml is missing; the backup's is ")[2].splitlines()[0]
    shutil.copy(copy, grid.folder)
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(f"\0{tmp_path}"[:100])
        systemd.settimeout(90)
        grid.env["NOTIFY_SOCKET"] = f"@{tmp_path}"[:100]
        grid.start("up", "--foreground")
        assert systemd.recv(100) == b"READY=1"
    assert len(keys) > 1
    assert [file.read_bytes() for file in secrets] == keys
    assert (grid.json("env"), grid.json("status")["ports"]) == (variables, ports)
    assert [each["id"] for each in grid.json("pilot", "list")] == pilots
    assert "stranger" in grid("gateway", "ban")
    assert grid.states(held) == [HELD]
    grid("exec", "--", "condor_release", held)
    assert eventually(lambda: grid.history(held))[0]["ExitCode"] == 0
