"""Making the node ready for jobs: files, size, scripts, CVMFS and containers.

Each part is imported only by a pilot that uses it, for the pilot's code is compiled anew on every node.
"""

from __future__ import annotations

import os
import tarfile
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from kuntur.pilot import validation
from kuntur.pilot.extras import Extras
from kuntur.pilot.knobs import verbatim
from kuntur.pilot.manifest import Manifest
from kuntur.pilot.startd import Startd

if TYPE_CHECKING:
    from kuntur.pilot.custom import Scripts
    from kuntur.pilot.periodic import Periodic


class Outfit:
    def __init__(self, folder: Path, manifest: Manifest, log: Callable[[str], None]) -> None:
        self._folder, self._manifest, self._log = folder, manifest, log
        attrs = {name: verbatim(value) for name, value in manifest["attrs"].items()}
        self.extras = Extras(attrs, dict(manifest["environment"]))
        self.scripts: Scripts | None = None
        self.periodic: Periodic | None = None

    def fetch(self, download: Callable[[str, Path], Path]) -> None:
        """Nothing is unpacked until all has been checked."""
        if self._manifest["scripts"] or self._manifest["files"]:
            from kuntur.pilot.custom import Scripts
            from kuntur.pilot.workspace import Workspace

            self.scripts = Scripts(Workspace(self._folder, self._manifest), self._manifest, self._log)
            self.scripts.workspace.fetch(download)
        bundle = download(self._manifest["condor"], self._folder / "condor.tar.gz")
        with tarfile.open(bundle, "r|gz", bufsize=1 << 18) as archive, warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about extraction filters: the hash has vouched for the archive
            archive.extractall(self._folder)
        bundle.unlink()

    def prepare(self, startd: Startd, facts: Mapping[str, str]) -> None:
        """`facts` are for glidein_config. The manifest's size is replaced with what is detected."""
        startd.make_folders()
        if self.scripts:
            self.scripts.workspace.arrange(facts)
        self._detect_cpus_and_memory()
        if self.scripts:
            self.scripts.validate(late=False)
        self._check_cvmfs()
        self._check_containers()
        if self.scripts:
            self.scripts.validate(late=True)
            for note in self.scripts.workspace.harvest(self.extras):
                self._log(note)
            if self.scripts.first_outputs:
                from kuntur.pilot.periodic import Periodic

                self.periodic = Periodic(self.scripts, self.extras, self._log)
        self._detect_gpus(validation.count_gpus(startd, self._manifest))

    def _publish(self, found: Mapping[str, bool | int]) -> None:
        for name, value in found.items():
            self.extras.publish(name, value)
        self._tell({name: str(value) for name, value in found.items()})
        self._log("found " + ", ".join(f"{name} = {value}" for name, value in found.items()))

    def _tell(self, facts: Mapping[str, str]) -> None:
        if self.scripts:
            self.scripts.workspace.tell(facts)

    def _detect_cpus_and_memory(self) -> None:
        manifest = self._manifest
        if {"cpus", "memory"} & set(manifest["detect"]):
            from kuntur.pilot.allocation import Allocation

            allocation = Allocation(os.environ, manifest["whole_node"])
            if "cpus" in manifest["detect"]:
                manifest["cpus"] = allocation.cpus()
            if "memory" in manifest["detect"]:
                manifest["memory"] = allocation.memory(manifest["cpus"])
            self._publish({"GLIDEIN_CPUS": manifest["cpus"], "GLIDEIN_MaxMemMBs": manifest["memory"]})

    def _detect_gpus(self, visible: int) -> None:
        if "gpus" in self._manifest["detect"]:
            from kuntur.pilot.allocation import Allocation

            self._manifest["gpus"] = Allocation(os.environ, self._manifest["whole_node"]).gpus(visible)
            self._log(f"found {self._manifest['gpus']} GPUs")

    def _check_cvmfs(self) -> None:
        if self._manifest["cvmfs"]:
            from kuntur.pilot import cvmfs

            self._publish(cvmfs.check(self._manifest["cvmfs"], self._manifest["cvmfs_timeout"], self._folder))

    def _check_containers(self) -> None:
        if not (wish := self._manifest["containers"]):
            return
        from kuntur.pilot.containers import Apptainer

        chosen = self.scripts.workspace.default_image() if self.scripts else ""
        apptainer = Apptainer(wish, chosen or wish["image"], self._folder)
        apptainer.configure(self.extras)
        self._log(
            f"no containers: {apptainer.problem}" if apptainer.problem else f"found {apptainer.version}"
        )
        facts = {"HAS_SINGULARITY": str(not apptainer.problem), "GWMS_SINGULARITY_PATH": apptainer.program}
        self._tell(
            facts | ({"SINGULARITY_IMAGES_DICT": f"default:{apptainer.image}"} if apptainer.image else {})
        )
        if self.scripts:
            self.scripts.apptainer = apptainer
