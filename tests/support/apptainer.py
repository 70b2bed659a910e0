"""Apptainer, and images made of this machine's own files."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from support.conda_forge import from_conda_forge


def find_apptainer():
    program = Path(shutil.which("apptainer") or from_conda_forge("apptainer") / "bin/apptainer")
    if subprocess.run(["unshare", "--user", "--map-root-user", "--mount", "true"]).returncode:
        pytest.skip("needs user namespaces")
    return program


def apptainer_in(folder):
    """Where the pilots' account can reach it, which root's cache is not."""
    program = find_apptainer()
    if not (program.parents[1] / "conda-meta").exists():
        return program
    same_disk = program.stat().st_dev == folder.stat().st_dev
    subprocess.run(["cp", "-al" if same_disk else "-a", program.parents[1], folder / "tool"], check=True)
    return folder / "tool/bin/apptainer"


def build_image(apptainer, image):
    """Of this machine's shell alone. Its file /name tells which it is."""
    root = image.with_name(f"{image.name}.root")
    for file in ["/bin/sh", *re.findall(r"/\S+", subprocess.check_output(["ldd", "/bin/sh"], text=True))]:
        (root / file[1:]).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, root / file[1:])
    (root / "name").write_text(f"{image.name}\n")
    environment = {"PATH": f"{apptainer.parent}:{os.defpath}", "HOME": str(image.parent)}
    options = ["--sandbox"] * (image.suffix != ".sif")
    subprocess.run([apptainer, "--silent", "build", *options, image, root], env=environment, check=True)
    subprocess.run(["chmod", "-R", "a+rX", image], check=True)
    return image
