import re
from types import SimpleNamespace

import pytest

from kuntur.app.config import load_config
from kuntur.batch.discovery import SURVEYORS
from kuntur.batch.sizing import Shape
from kuntur.batch.slurm import SlurmOptions
from kuntur.catalog.model import Resource
from kuntur.catalog.shares import node_kinds, resources
from kuntur.core.commands import CommandError
from kuntur.core.errors import BadInputError
from kuntur.importers.arc import import_arc
from kuntur.importers.htcondor_ce import import_htcondor_ce


def test_nodes_that_are_nearly_alike_are_one_resource_and_limits_merge_more():
    kinds = node_kinds(
        {Shape(64, 257_000): 5, Shape(64, 256_100): 5, Shape(64, 512_000): 1, Shape(8, 8000, 2): 3}
    )
    found = resources(Resource("q"), kinds, None, None)
    assert [(each.name, each.memory, each.total_cpus) for each in found] == [
        ("q-64c-250g", 256_100, 640),
        ("q-64c-500g", 512_000, 64),
        ("q-8c-8000m-2gpu", 8000, 24),
    ]
    (limited,) = resources(Resource("q"), kinds[:2], 8, 32_000)
    assert (limited.name, limited.cpus, limited.memory, limited.total_cpus) == ("q", 8, 32_000, 704)
    assert resources(Resource("q"), (), 8, None) == (Resource("q"),)


def survey(**options):
    answers = {
        "sinfo": "a|8|1000|(null)|n1|old\na|16|2000|(null)|n2|new,fast\nb|16|2000|(null)|n2|new,fast\n",
        "scontrol": "PartitionName=a Default=YES State=UP MaxTime=01:00:00\n"
        "PartitionName=b State=UP MaxTime=1-00:00:00",
    }
    slurm = SimpleNamespace(options=SlurmOptions(**options), call=lambda program, *_: answers[program])
    return SURVEYORS["slurm"](slurm)


def test_a_queue_has_the_nodes_of_its_partitions_that_meet_its_constraint():
    assert (survey().cores, survey().walltime) == ({"n1": 8, "n2": 16}, 3600)
    both = survey(partition="a,b")
    assert (both.nodes, both.walltime) == ({Shape(8, 1000): 1, Shape(16, 2000): 1}, 86400)
    assert survey(constraint="new&fast").cores == survey(constraint="old|new&fast").cores == {"n2": 16}
    with pytest.raises(CommandError, match="no partition b with nodes for old"):
        survey(partition="b", constraint="old")


def imported(importer, folder, text):
    (folder / "given").write_text(text)
    draft = importer([folder / "given"])
    (folder / "kuntur.toml").write_text(draft.toml(folder / "bans"))
    return load_config(folder / "kuntur.toml").gateway, "\n".join(draft.notes())


def test_arcs_description_of_the_site_is_carried_over(tmp_path):
    gateway, notes = imported(
        import_arc,
        tmp_path,
        "[lrms]\nlrms = slurm\n[infosys/glue2]\nadmindomain_name = NORTH\ncomputingservice_qualitylevel = testing\n"
        "[infosys/cluster]\nalias = Big  Blue\nadvertisedvo = atlas\nadvertisedvo = ops\narchitecture = adotf\n"
        "opsys = AlmaLinux-9.4\nopsys = glibc-2.34\nnodememory = 6000\n"
        "[queue:arm]\narchitecture = aarch64\nosname = Rocky\nosversion = 9\nadvertisedvo = cms\n"
        "benchmark = HEPscore23 16.5\nbenchmark = Si2k 3065\n[queue:odd]\nbenchmark = bogomips many\n",
    )
    site, arm = gateway.describe, gateway.queues["arm"].describe
    assert (gateway.name, site.resource, site.quality) == ("NORTH", "Big Blue", "testing")
    assert (site.vos, site.os, site.platform) == (("atlas", "ops"), "AlmaLinux-9.4", None)
    assert (arm.vos, arm.os, arm.platform, arm.benchmark.per_core) == (("cms",), "Rocky 9", "aarch64", 16.5)
    assert "only the first benchmark" in notes and "nodememory now comes from the batch system" in notes
    assert "not carried over as gateway.queues.odd.describe.benchmark" in notes


@pytest.mark.parametrize(("second", "vos"), [('AllowedVOs = { "osg", "cms" };', ("osg", "cms")), ("", None)])
def test_an_htcondor_ces_description_of_the_site_is_carried_over(tmp_path, second, vos):
    gateway, notes = imported(
        import_htcondor_ce,
        tmp_path,
        "JOB_ROUTER_ROUTE_NAMES = r\nJOB_ROUTER_ROUTE_r @=x\nUNIVERSE vanilla\n@x\n"
        'OSG_Resource = "NORTH-CE1"\nOSG_ResourceGroup = "NORTH"\nHTCONDORCE_HEPSPEC_INFO = 9.93-HEP-SPEC06\n'
        'OSG_ResourceCatalog = { \\\n [ \\\n AllowedVOs = { "osg" }; \\\n Name = "a"; \\\n ], \\\n'
        f' [ {second} Name = "b"; ] \\\n}}\nCONDOR_VIEW_HOST = collector.example.org\n',
    )
    site = gateway.describe
    assert (gateway.name, site.resource, site.vos, site.benchmark.per_core) == (
        "NORTH",
        "NORTH-CE1",
        vos,
        9.93,
    )
    assert "its VOs are carried over" in notes and "add [catalog]" in notes


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ('[catalog]\ntoken_file = "t"', "token_file needs collector"),
        ('[catalog]\ncollector = "a, b"', "must look like"),
        ('[catalog]\ncollector = "a"\npublic = true', "public is for the host that keeps"),
        ("[gateway.describe]\nvos = ['a\"b']", "is not a valid name"),
        ("[gateway.describe]\nrefresh = '1h'", "less than or equal to 600"),
    ],
)
def test_what_a_file_may_not_say(tmp_path, text, complaint):
    (tmp_path / "kuntur.toml").write_text(text)
    with pytest.raises(BadInputError, match=re.escape(complaint)):
        load_config(tmp_path / "kuntur.toml")
