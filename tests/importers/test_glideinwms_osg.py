"""The OSG factory's entries and the OSPool's frontend, where they lie beside the checkout."""

import json
import tomllib
from pathlib import Path

import pytest
from click.testing import CliRunner
from lxml import etree

from kuntur.cli.main import main
from kuntur.factory.templates import with_templates
from kuntur.importers.glideinwms.importer import import_glideinwms

DATA = Path(__file__).parents[3] / "shared/data/glideinwms"
pytestmark = pytest.mark.skipif(not DATA.is_dir(), reason=f"there is no {DATA}")


@pytest.fixture(scope="module")
def result():
    return import_glideinwms([DATA])


@pytest.fixture(scope="module")
def enabled():
    last = {
        each.get("name"): each
        for file in sorted(DATA.glob("1*.xml"))
        for each in etree.parse(file).iter("entry")
    }
    return {name: each for name, each in last.items() if each.get("enabled") == "True"}


def kuntur(result, folder, *arguments):
    (folder / "kuntur.toml").write_text(result.toml)
    done = CliRunner().invoke(
        main, ["-c", str(folder / "kuntur.toml"), *arguments, "--json"], catch_exceptions=False
    )
    return json.loads(done.stdout)


def test_all_entries_and_groups_carry_over_and_are_said_briefly(result, enabled):
    written = tomllib.loads(result.toml)
    kinds = {"condor": "htcondor-ce", "arc": "arc"}
    assert {name: each["kind"] for name, each in result.entries.items()} == {
        name: kinds[each.get("gridtype")] for name, each in enabled.items()
    }
    groups = [each.get("name") for each in etree.parse(DATA / "frontend.xml").iter("group")]
    assert sorted(written["frontend"]["groups"]) == sorted(groups)
    assert len(groups) == 13
    usual = {"max_pilots": 1000, "max_queued": 200}
    expanded = with_templates(written["factory"])["entries"]
    assert {name: usual | each for name, each in expanded.items()} == result.entries
    assert len(result.toml) * 10 < sum(file.stat().st_size for file in DATA.iterdir())
    assert not [note for note in result.notes if "not carried over" in note or "cannot be translated" in note]


def test_the_frontends_place_among_the_files_does_not_matter(result):
    assert import_glideinwms([DATA / "frontend.xml", *sorted(DATA.glob("1*.xml"))]).toml == result.toml


def test_it_passes_check(result, tmp_path):
    if "network" not in tomllib.loads(result.toml):
        pytest.skip("this host has no address besides loopback")
    assert kuntur(result, tmp_path, "check")["valid"]


@pytest.mark.parametrize(
    ("ad", "vos"),
    [
        ({"ProjectName": "Biology"}, {"OSGVO", "OSGVO_MULTICORE", "OSGVO_AMNH"}),
        ({"ProjectName": "Biology", "RequestGPUs": 1}, {"OSGVOGPU", "OSGVO_AMNH"}),
        ({"ProjectName": "IceCube", "User": "analyst@grid-submitter", "RequiresBigMem": True}, {"IceCube"}),
        ({"ProjectName": "KOTO"}, set()),
    ],
)
def test_plan_asks_for_pilots_only_where_the_jobs_vo_is_supported(result, enabled, tmp_path, ad, vos):
    jobs = ad | {"JobUniverse": 5, "RequestMemory": 1000, "Requirements": True, "JobCount": 500_000}
    (tmp_path / "jobs.json").write_text(json.dumps([jobs]))
    plan = kuntur(result, tmp_path, "plan", "--jobs", str(tmp_path / "jobs.json"))
    wanted = [each["name"] for each in plan["entries"] if each["wanted"]]
    assert bool(wanted) == bool(vos)
    for name in wanted:
        assert vos & set(
            enabled[name].find("attrs/attr[@name='GLIDEIN_Supported_VOs']").get("value").split(",")
        )
