import pytest
from click.testing import CliRunner

from kuntur.app.config import load_config
from kuntur.cli.importing import importing


class Imported:
    def __init__(self, folder, paths):
        done = CliRunner().invoke(importing, ["glideinwms", *map(str, paths)], catch_exceptions=False)
        assert done.exit_code == 0, done.stderr
        self.file, self.toml, self.notes = folder / "kuntur.toml", done.stdout, done.stderr
        self.file.write_text(self.toml)
        self.config = load_config(self.file)
        self.frontend, self.factory = self.config.frontend, self.config.factory
        self.entries = self.factory.entries if self.factory else {}

    def note(self, words):
        [line] = [line for line in self.notes.splitlines() if words in line]
        return line


@pytest.fixture
def imported(tmp_path):
    """Takes paths, and the text of XML files."""

    def run(*sources):
        paths = [tmp_path / f"{n}.xml" if isinstance(each, str) else each for n, each in enumerate(sources)]
        for path, source in zip(paths, sources, strict=True):
            if isinstance(source, str):
                path.write_text(source)
        return Imported(tmp_path, paths)

    return run
