"""Scripts in virtual machines, as jobs on a pilot."""

import json
import tarfile

import pytest
from click.testing import CliRunner
from support import tiny_image
from support.grid import Grid, local_pool
from support.needs import needs_programs

from kuntur.cli.main import main
from kuntur.core.errors import BadInputError
from kuntur.tasks.vm.matrix import Machine, Matrix

INSTALL = """#!/bin/sh
echo "uid $(id -u), $(cat package/name), [$1]" >/dev/stdout
echo warned >&2
head -c 300000 /dev/zero >"$RESULTS/report"
ln -s / "$RESULTS/away"
dd if=/dev/zero of=/dev/vdc count=10 2>/dev/null
sleep 100 &
grep -q flavour=direct /proc/cmdline || exit 7
"""
SMALL = ("--memory", "256MB", "--disk", "10MB", "--no-network", "--no-kvm")


@pytest.fixture(scope="module")
def grid(module_folder):
    needs_programs(*tiny_image.PROGRAMS)
    grid = Grid(module_folder / "my pool", local_pool(idle="60s"))
    grid.images = tiny_image.make_images(module_folder)
    yield grid
    grid.close()


def test_a_matrix_returns_each_images_output_files_and_status(grid):
    direct, disk = grid.images
    before = disk.read_bytes()
    (grid.folder / "install.sh").write_text(INSTALL)
    (grid.folder / "package").mkdir()
    (grid.folder / "package/name").write_text("widget")
    words = [
        "vm",
        "run",
        "install.sh",
        "it's $HOME",
        "-i",
        direct,
        "-i",
        disk,
        "-f",
        "package",
        *SMALL,
        "--json",
    ]
    result = grid.attempt(*words, timeout=200)
    found = [(each["image"], each["status"], each["failure"]) for each in json.loads(result.stdout)]
    assert (found, result.returncode) == ([("direct", 0, ""), ("tiny__disk", 7, "")], 1), result.stderr
    for name, _, _ in found:
        folder = grid.folder / "vm-results" / name
        assert (folder / "stdout").read_text() == "uid 0, widget, [it's $HOME]\n"
        assert (folder / "stderr").read_text() == "warned\n"
        assert (folder / "results/report").read_bytes() == bytes(300000)
    assert disk.read_bytes() == before


def test_one_image_prints_the_scripts_output_and_exits_as_it_did(grid):
    (grid.folder / "fails.sh").write_text("echo so far\nexit 125\n")
    result = grid.attempt("vm", "run", "fails.sh", "-i", grid.images[0], "-o", "one", *SMALL, timeout=200)
    assert (result.stdout, result.returncode) == ("so far\n", 125)


def test_earlier_results_are_neither_packed_with_their_parent_nor_lost_when_they_are_the_input(tmp_path):
    (image := tmp_path / "disk.img").touch()
    matrix, machine = Matrix(tmp_path / "out", [image]), Machine(1, 256, 10, 60, network=False, kvm=False)
    submit_file = matrix.prepare(["true"], [tmp_path], machine, [])
    with tarfile.open(submit_file.with_name("kuntur-work.tar")) as packed:
        assert packed.getnames() == [tmp_path.name, f"{tmp_path.name}/disk.img", ".kuntur-command"]
    (built := tmp_path / "out/disk/widget.deb").touch()
    with pytest.raises(BadInputError, match="another --output"):
        matrix.prepare(["true"], [built], machine, [])
    assert built.exists()


def test_an_image_that_does_not_boot_is_ended_in_time(grid):
    (grid.folder / "blank.img").write_bytes(bytes(4096))
    (grid.folder / "any.sh").write_text("true\n")
    said = grid("vm", "run", "any.sh", "-i", "blank.img", "--timeout", "1s", *SMALL, status=1)
    assert "did not finish within 1 s" in said


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (("windows.sh", "-i", "windows.sh"), "Windows line ends"),
        (("kuntur.toml", "-i", "."), "kernel and initrd"),
        (("kuntur.toml", "-i", "windows.sh", "-o", "."), "holds other files"),
        (("kuntur.toml", "-i", "windows.sh", "--memory", "1 gig"), "unknown unit"),
    ],
)
def test_bad_input_is_named(tmp_path, monkeypatch, words, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "kuntur.toml").touch()
    (tmp_path / "windows.sh").write_bytes(b"#!/bin/sh\r\ntrue\r\n")
    result = CliRunner().invoke(main, ["--dir", "state", "vm", "run", *words], catch_exceptions=False)
    assert (result.exit_code, cause in result.output) == (2, True), result.output
