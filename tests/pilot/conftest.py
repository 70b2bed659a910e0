"""A pilot's preparation, from kuntur.toml to the startd's configuration, with no pool."""

import itertools
import shutil
import tarfile
import tomllib
from pathlib import Path

import pytest

from kuntur.condor.config import CondorConfig
from kuntur.condor.runtime import find_runtime
from kuntur.core.messages import Request
from kuntur.factory.config import FactoryConfig
from kuntur.factory.manifests import manifest_for
from kuntur.factory.shelf import Shelf
from kuntur.frontend.config import FrontendConfig
from kuntur.frontend.payloads import Payloads
from kuntur.pilot.outfit import Outfit
from kuntur.pilot.startd import Startd
from kuntur.pilot.validation import check_configuration

PREAMBLE = """glidein_config=$1
. "$(grep '^ADD_CONFIG_LINE_SOURCE ' "$1" | cut -d ' ' -f 2-)"
condor_vars_file=$(gconfig_get CONDOR_VARS_FILE)
error_gen=$(gconfig_get ERROR_GEN_PATH)
"""


@pytest.fixture(scope="session")
def linked_bundle(tmp_path_factory):
    """The real bundle is unpacked once, and this one holds only links to its parts."""
    folder = tmp_path_factory.mktemp("bundle")
    with tarfile.open(find_runtime(CondorConfig(), lambda *_: None).pilot_bundle()) as archive:
        archive.extractall(folder)
    with tarfile.open(folder / "linked.tar.gz", "w:gz") as archive:
        link = tarfile.TarInfo("condor")
        link.type, link.linkname = tarfile.SYMTYPE, str(folder / "condor")
        archive.addfile(link)
    return folder / "linked.tar.gz"


class Hangar:
    def __init__(self, folder, bundle):
        self.folder, self.bundle = folder, bundle
        self.shelf = Shelf(folder / "shelf")
        self.log = []
        self._numbers = itertools.count()

    def script(self, name, body, shell="/bin/bash"):
        (self.folder / name).write_text(f"#!{shell}\n{PREAMBLE}{body}\n")

    def configure(self, entry="", vo="", group="", factory=""):
        text = f'[factory]\n{factory}\n[factory.entries.here]\nkind = "local"\ncpus = 3\nmemory = "1GB"\n{entry}\n'
        tables = tomllib.loads(f"{text}[frontend]\n{vo}\n[frontend.groups.physics]\n{group}")
        context = {"folder": self.folder}
        self.factory = FactoryConfig.model_validate(tables["factory"], context=context)
        self.frontend = FrontendConfig.model_validate(tables["frontend"], context=context)
        self.entry = self.factory.entries["here"]
        self.offer = self.entry.offer("here", 0)
        self.payloads = Payloads(self.frontend, self.folder / "payloads")
        return self

    def request(self):
        payload, files = self.payloads.of("physics")
        for file in files.values():
            self.shelf.put_file(file)
        return Request("local", "physics", "here", 1, 1, collector="127.0.0.1:9", payload=payload)

    def manifest(self, request=None):
        request = request or self.request()
        return manifest_for(self.factory, self.entry, self.offer, request, self.shelf, self.bundle)

    def prepare(self, **tables):
        manifest = self.configure(**tables).manifest()
        self.work = self.folder / f"work {next(self._numbers)}"
        self.work.mkdir()
        self.startd = Startd(self.work, manifest, "tag.0")
        self.outfit = Outfit(self.work, manifest, self.log.append)
        self.outfit.fetch(lambda digest, path: Path(shutil.copyfile(self.shelf.folder / digest, path)))
        self.outfit.prepare(self.startd, {"GLIDEIN_UUID": "tag.0"})
        self.startd.configure("token", 2**31 - 2, 2**31 - 1, self.outfit.extras)
        check_configuration(self.startd)

    def knob(self, name):
        """As HTCondor reads it."""
        answer = self.startd.tool("bin/condor_config_val", "-subsystem", "STARTD", name)
        return answer.stdout.strip() if answer.status == 0 else None

    def attr(self, name):
        return self.knob(f"SLOT_TYPE_1_{name}") if name in self.knob("STARTD_ATTRS").split() else None


@pytest.fixture
def hangar(tmp_path, linked_bundle):
    return Hangar(tmp_path, linked_bundle)
