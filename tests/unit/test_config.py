"""kuntur.toml as people write it, through `kuntur check`."""

import json
import re

import pytest
from click.testing import CliRunner
from support.grid import CHECKOUT

from kuntur.app.config import Config, load_config
from kuntur.app.reference import reference_page
from kuntur.cli.main import main
from kuntur.condor.expr import evaluate
from kuntur.core.units import parse_duration, parse_size

CLEAN = """
[frontend]
vo = "astro"
match = 'MY.DESIRED_Sites =?= undefined || stringListMember(TARGET.GLIDEIN_Site, MY.DESIRED_Sites)'

[factory.entries.campus]
kind = "local"
cpus = 8
memory = "16GB"
walltime = "24h"
max_pilots = 500
attrs = { GLIDEIN_Site = "Campus" }
"""


@pytest.fixture
def kuntur(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("KUNTUR_CONFIG", raising=False)

    def call(*words, text=None):
        if text is not None:
            (tmp_path / "kuntur.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return CliRunner().invoke(main, ["--dir", "state", *words], catch_exceptions=False)

    return call


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("memory", "memroy", ["factory.entries.campus", '"memroy"', 'did you mean "memory"']),
        ("[frontend]", "[frontned]", ['did you mean "frontend"']),
        ("factory.entries", "factory.entry", ['did you mean "entries"']),
        ("16GB", "16GN", ["factory.entries.campus.memory", 'did you mean "16G']),
        ("16GB", "16 gigs", ["campus.memory", 'did you mean "16G']),
        ("24h", "24hoers", ["campus.walltime", 'did you mean "24hours"']),
        ("24h", "24:00", ["campus.walltime", 'write it like "24h"']),
        ("16GB", "1,5GB", ["campus.memory", "cannot read"]),
        ("16GB", "-1GB", ["campus.memory", "cannot read"]),
        ('"local"', '"slrum"', ['did you mean "slurm"']),
        ("kind", "knid", ['"knid"', '"kind"']),
        ("cpus = 8", 'partition = "x"', ['unknown key "partition"']),
        ("cpus = 8", "cpus = 0", ["campus.cpus", "greater than or equal to 1"]),
        ("cpus = 8", "cpus = true", ["campus.cpus", "must be a number"]),
        ("cpus = 8", "cpus = 8\nCPUs = 4", ['"cpus" is set twice']),
        ("cpus = 8", 'retire_before = "2d"', ["retire_before must be shorter"]),
        ("cpus = 8", 'scripts = ["absent.sh"]', ["campus.scripts", "absent.sh", "No such file"]),
        ("cpus = 8", 'settings = { A = "x\\nB = y" }', ["campus.settings.A", "one line"]),
        ("cpus = 8", "downtimes = [{ start = 2030-01-02, end = 2030-01-01 }]", ["end must come after start"]),
        ('"16GB"', "16GB", ["line 9", 'memory = "16GB"']),
        ('"16GB"', "“16GB”", ["line 9", 'memory = "16GB"']),
        ("cpus = 8", "cpus =\xa08", ["line 8", "NO-BREAK SPACE"]),
        (" || ", "\xa0|| ", ["frontend.match", "NO-BREAK SPACE"]),
        ("cpus = 8", 'scripts = ["~nobody-at-all/a"]', ["campus.scripts", "No such file"]),
        ("cpus = 8", 'scripts = ["a\\u0000"]', ["campus.scripts", "control characters"]),
        ("[frontend]", '[network]\nhost = "a..b"\n[frontend]', ["network.host", "does not resolve"]),
        (
            "[frontend]",
            '[network]\nhost = "localhost"\nport = 2000\nweb_port = 2000\n[frontend]',
            ["must differ"],
        ),
        (
            "[frontend]",
            '[condor]\npath = "/absent"\n[frontend]',
            ["condor.path", "has no sbin/condor_master"],
        ),
        ("[frontend]", '[accounts]\npilots = "nobody-at-all"\n[frontend]', ["accounts.pilots", "no account"]),
        ("GLIDEIN_Site = ", "Memory = ", ["campus.attrs.Memory", "reserved"]),
        ("GLIDEIN_Site = ", '"a b" = ', ["not a ClassAd attribute name"]),
        ('"Campus"', '"a\\nSTART = true"', ["attrs.GLIDEIN_Site", "one line"]),
        ("=?= undefined", "=?=", ["frontend.match", "not a valid ClassAd expression"]),
        ("entries.campus", 'entries."a b"', ["not a valid name"]),
        (
            'vo = "astro"',
            '[network]\nhost = "192.0.2.77"\n[frontend.groups.a]',
            ["network.host", "not an address"],
        ),
        ('vo = "astro"', "x = " + "[" * 5000, ["nested too deeply"]),
    ],
)
def test_a_mistake_names_the_file_the_key_and_the_way_out(kuntur, old, new, words):
    result = kuntur("check", text=CLEAN.replace(old, new))
    assert result.exit_code == 2
    assert [word for word in ["kuntur.toml", *words] if word not in result.stderr] == [], result.stderr


@pytest.mark.parametrize(
    "text",
    [
        b"\xef\xbb\xbf" + CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("[frontend]", "[Frontend]").replace("cpus", "CPUs").replace("max_pilots", "max-pilots"),
        CLEAN.replace("kind", "Kind").replace('"local"', '"Local"').replace("= 8", '= "8"'),
        CLEAN.replace("16GB", "16 gib").replace("24h", "1-00:00:00"),
        CLEAN.replace('"16GB"', "16384").replace('"24h"', '"23h 60min"'),
    ],
)
def test_other_spellings_mean_the_same(kuntur, text):
    assert kuntur("check", "--json", text=text).stdout == kuntur("check", "--json", text=CLEAN).stdout
    assert json.loads(kuntur("check", "--json").stdout)["valid"]


def test_files_that_cannot_be_read_are_named(kuntur):
    assert "save it as UTF-8" in kuntur("check", text=CLEAN.encode("utf-16")).stderr
    assert "limit of 16 MB" in kuntur("check", text="#" * 17 * 1024**2).stderr
    assert "absent.toml: No such file" in kuntur("-c", "absent.toml", "check").stderr
    assert 'did you mean "status"' in kuntur("stauts").stderr


def test_init_writes_a_valid_file_and_overwrites_nothing(kuntur, tmp_path):
    assert kuntur("init").exit_code == 0
    assert "local" in kuntur("check").stdout
    uncommented = re.sub(r"^# (\[|\w+ = )", r"\1", (tmp_path / "kuntur.toml").read_text(), flags=re.MULTILINE)
    assert kuntur("init", text=uncommented).exit_code == 2
    assert load_config(tmp_path / "kuntur.toml").factory.entries["campus"].partition == "batch"


def test_a_backslash_means_what_it_does_in_a_submit_file_also_after_saving(tmp_path):
    (tmp_path / "k.toml").write_text(CLEAN.split("match")[0] + """match = 'regexp("^\\d+$", MY.Code)'""")
    config = load_config(tmp_path / "k.toml")
    saved = Config.model_validate_json(config.model_dump_json())
    assert saved.frontend == config.frontend
    assert [evaluate(saved.frontend.match, {"Code": code}) for code in ("12", "dd")] == [True, False]


@pytest.mark.parametrize(
    ("state", "wanted"),
    [
        ("", 0),
        ("Start = false", 1),
        ("Draining = true", 1),
        ('Activity = "Retiring"', 1),
        ('KunturVO = "other"', 1),
    ],
)
def test_a_slot_that_refuses_jobs_is_no_room(kuntur, tmp_path, state, wanted):
    (tmp_path / "jobs").write_text("RequestCpus = 1\nRequestMemory = 100\nRequirements = true\n")
    slot = 'Name = "slot1@a"\nGLIDEIN_Entry_Name = "campus"\nCpus = 8\nMemory = 16384\nDisk = 1000000\n'
    (tmp_path / "slots").write_text(slot + state)
    plan = kuntur("plan", "--jobs", "jobs", "--slots", "slots", "--json", text=CLEAN)
    assert json.loads(plan.stdout)["entries"][0]["wanted"] == wanted


def test_units_are_binary():
    assert [parse_size(text) for text in (512, "1.5G", "2048kb", "1 TiB")] == [512, 1536, 2, 1024**2]
    assert [parse_duration(text) for text in (90, "1h30m", "2 days", "01:00:05")] == [90, 5400, 172800, 3605]


def test_the_reference_page_is_that_of_the_models():
    assert (CHECKOUT / "docs/configuration.md").read_text() == reference_page(), "run: make docs"
