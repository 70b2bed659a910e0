import json
import os

import pytest
from click.testing import CliRunner
from support.apel import SECTION, take_records

from kuntur.cli.main import main

collect_ignore = [] if os.environ.get("KUNTUR_TEST_APEL") else ["test_apel_loader.py"]


class Office:
    """The accounting commands, called in this process."""

    def __init__(self, folder):
        folder.mkdir(exist_ok=True)
        self.folder, self.outgoing = folder, folder / "outgoing"
        self.options = ["-c", str(folder / "kuntur.toml"), "--dir", str(folder / "state")]
        self.configure()

    def configure(self, more="", **replaced):
        text = SECTION
        for old, new in replaced.values():
            text = text.replace(old, new)
        (self.folder / "kuntur.toml").write_text(text + more)

    def attempt(self, *words, status=0):
        result = CliRunner().invoke(
            main, [*self.options, "accounting", *map(str, words)], catch_exceptions=False
        )
        assert result.exit_code == status, result.output
        return result

    def __call__(self, *words, status=0):
        return self.attempt(*words, status=status).output

    def json(self, *words, status=0):
        return json.loads(self.attempt(*words, "--json", status=status).stdout)

    def write(self, name, text, mode="w"):
        (file := self.folder / name).parent.mkdir(exist_ok=True)
        with file.open(mode, newline="") as stream:
            stream.write(text)
        return file

    def ingest(self, text, name="dump"):
        return self.json("ingest", self.write(name, text))

    def total(self, view="allocations"):
        return self.json("report")["totals"][view]

    def publish(self, *words):
        self("publish", *words)
        return take_records(self.outgoing)


@pytest.fixture
def office(tmp_path):
    return Office(tmp_path)


@pytest.fixture
def make_office(tmp_path):
    return lambda name: Office(tmp_path / name)
