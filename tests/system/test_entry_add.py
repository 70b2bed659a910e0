"""kuntur entry add."""

import codecs
import tomllib
from types import SimpleNamespace

import pytest

from kuntur.batch.discovery import DISCOVERERS
from kuntur.batch.sizing import Queue, Shape, proposals

MINE = (
    '# Mine.\n[Frontend]\nidle_timeout = "3s"  # short\n\n[Factory.entries.here]\nkind = "local"\n# The end'
)


def test_a_slurms_partitions_become_entries_and_the_file_stays_as_it_was(make_grid, slurm):
    grid = make_grid(env=slurm.env)
    file, before = grid.folder / "kuntur.toml", codecs.BOM_UTF8 + MINE.replace("\n", "\r\n").encode()
    file.write_bytes(before)
    file.chmod(0o640)
    found = grid.json("entry", "add", "slurm", "account=1234", "sbatch-args=--nice")["entries"]
    sizes = {
        name: [keys.get(key) for key in ("cpus", "gpus", "walltime", "max_pilots")]
        for name, keys in found.items()
    }
    assert sizes == {"main": [8, None, "24h", 2], "main-gpu": [8, 1, "24h", 2], "short": [8, 1, "10m", 2]}
    assert (found["main"]["account"], found["main"]["sbatch_args"]) == ("1234", ["--nice"])
    assert file.read_bytes() == before

    assert "Added main, main-gpu, short" in grid("entry", "add", "slurm")
    assert file.read_bytes().startswith(before) and file.stat().st_mode & 0o777 == 0o640
    assert b"\n" not in file.read_bytes().replace(b"\r\n", b"")
    assert "main-gpu" in grid("check")
    for keys in found.values():
        asks = [f"-c{keys['cpus']}", f"--mem={keys['memory'][:-1]}", f"--gres=gpu:{keys.get('gpus', 0)}"]
        slurm("sbatch", "--test-only", f"-p{keys['partition']}", *asks, "--wrap=true")
    after = file.read_bytes()
    assert "has an entry short already" in grid("entry", "add", "slurm", "partition=short")
    assert "only: main, short" in grid("entry", "add", "slurm", "partition=closed", status=2)
    assert 'did you mean "account"' in grid("entry", "add", "slurm", "acount=x", status=2)
    assert "nothing was added" in grid("entry", "add", "slurm", "--name=b", "retire_before=1h", status=2)
    assert file.read_bytes() == after


def test_a_first_file_gets_a_frontend_and_a_name_for_this_host(make_grid, slurm):
    grid = make_grid(env=slurm.env)
    grid("entry", "add", "slurm", "partition=short", "--host=localhost")
    tables = tomllib.loads((grid.folder / "kuntur.toml").read_text())
    assert (tables["frontend"], tables["network"]) == ({}, {"host": "localhost"})


@pytest.mark.parametrize(
    ("queue", "cpus", "expected"),
    [
        (Queue("q", {Shape(64, 256000): 100, Shape(4, 2000): 1}), None, (8, "30208MB", None, 800)),
        (Queue("q", {Shape(28, 128000): 10}), None, (7, "30208MB", None, 40)),
        (Queue("q", {Shape(28, 128000): 10}), 1, (1, "4GB", None, 280)),
        (Queue("q", {Shape(48, 512000, 4): 2}, is_default=False), None, (12, "121600MB", 1, 8)),
        (Queue("q", {Shape(128, 512000, 4): 3}, whole_nodes=True), None, (128, "475GB", 4, 3)),
    ],
)
def test_pilots_fill_the_usual_nodes(queue, cpus, expected):
    (keys,) = proposals(queue, cpus).values()
    assert tuple(keys.get(key) for key in ("cpus", "memory", "gpus", "max_pilots")) == expected


def test_slurms_limits_and_ways_to_list_gpus():
    answers = {
        "sinfo": "a|64|500000|gpu:a100:2(S:0,1),gpu:v100:1(S:0),shard:8\nb|8|1|(null)\n",
        "scontrol": "PartitionName=a State=UP MaxTime=1-12:00:00 MaxCPUsPerNode=32 MaxMemPerCPU=4000\n"
        "PartitionName=b State=UP MaxTime=UNLIMITED MaxMemPerNode=UNLIMITED\n",
    }
    a, b = DISCOVERERS["slurm"](SimpleNamespace(call=lambda program, *_: answers[program]))
    assert (a.nodes, a.walltime) == ({Shape(32, 128000, 3): 1}, 129600)
    assert (b.nodes, b.keys["sbatch_args"]) == ({Shape(8, 0): 1}, ["--mem=0"])
