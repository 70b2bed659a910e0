"""The central catalog: who may write what, reading it, and a factory's entries."""

import codecs
import time
import tomllib

import pytest
from support.catalog import Central, ad, send
from support.grid import Grid, eventually

from kuntur.app import catalog_entries
from kuntur.app.config import load_config
from kuntur.catalog.collector import Line
from kuntur.core.commands import CommandError

# In the forms that osg-configure writes: a subcluster, a resource entry, and two pilot entries.
OSG = ", ".join(
    [
        '[ AllowedVOs = { "osg", "cms" }; CPUs = 24; MaxWallTime = 1440; Memory = 96000; Name = "red nodes"; '
        "Requirements = TARGET.RequestCPUs <= CPUs && TARGET.RequestMemory <= Memory && "
        "member(TARGET.VO, AllowedVOs); Transform = [ set_MaxMemory = RequestMemory; set_xcount = RequestCPUs; ]; ]",
        '[ AllowedVOs = { "atlas" }; CPUs = 64; GPUs = 4; MaxWallTime = 4320; Memory = 512000; Name = "big"; '
        'Subclusters = { "red nodes" }; VOTag = "ANALYSIS"; Transform = [ set_remote_queue = "long"; ]; ]',
        "[ AllowedVOs = {  }; CPUs = 8; IsPilotEntry = True; MaxPilots = 40; MaxWallTime = 2880; Memory = 20000; "
        'Name = "pilots"; OS = "rhel9"; RequireSingularity = True; SendTests = True; WholeNode = False; ]',
        '[ AllowedVOs = { "osg" }; IsPilotEntry = True; MaxWallTime = 1440; Name = "whole"; WholeNode = True; ]',
    ]
)


@pytest.fixture(scope="module")
def central(module_folder):
    central = Central(module_folder / "a catalog", "[catalog]\n")
    try:
        yield central.up()
    finally:
        central.close()


def test_an_htcondor_ces_ad_is_understood_and_searched(central):
    central.tell("red", OSG)

    def found(*words):
        return [each["name"] for each in central.json("catalog", *words) if each["site"] == "red"]

    rows = [line.split() for line in central("catalog").splitlines()]
    assert ["red/big", "64", "500", "GB", "4", "3", "d", "up", "atlas"] in rows
    assert found("--cpus", "8", "--memory", "16GB", "--walltime", "36h", "--vo", "CMS") == ["pilots"]
    assert found('member("osg", AllowedVOs) && regexp("localhost:9619", grid_resource)') == [
        "red nodes",
        "whole",
    ]
    assert 'did you mean "drift"' in central("catalog", "drfit", status=2)
    assert "condor localhost localhost:9619" in central("catalog", "sites")


def test_a_site_can_neither_replace_nor_withdraw_anothers_ad(central):
    for name in ("north", "north2"):
        central.tell(name)
    before = {name: site for name, site in central.sites().items() if name.startswith("north")}
    line, other = central.line("nor"), '[ Name = "forged" ]'
    for forged in (
        ad("north", other),
        ad("nor", other, ScheddName='"th"'),
        ad("north", other, AuthenticatedIdentity=f'"north@catalog.{central.instance.domain}"'),
        *[ad("nor", other, Name='random(2) == 0 ? "nor" : "north"')] * 12,
        ad("nor", other, ClassAdLifetime=10**9),
    ):
        line.tell(forged)
    send(line, "INVALIDATE_SCHEDD_ADS", ad("north") + "Requirements = true\n")
    send(line, "INVALIDATE_SCHEDD_ADS", 'MyType = "Query"\nTargetType = "Scheduler"\nRequirements = true\n')
    central.tell("last")
    assert {name: site for name, site in central.sites().items() if name.startswith("nor")} == before
    central.tell("nor")


def test_a_token_opens_only_what_it_is_for(central):
    with pytest.raises(CommandError, match="cannot write to the catalog"):
        central.line("watcher", central.token("watcher", reader=True)).tell(ad("watcher"))
    with pytest.raises(
        CommandError, match=r"cannot read the catalog at \S+ condor_status failed: Error.*token_file"
    ):
        central.line("stranger", "").read()
    line = central.line("inquirer")
    with pytest.raises(CommandError):
        Line(line.tools, central.address.partition("?")[0]).read()  # the pool's own collector
    assert not {"watcher", "stranger"} & central.sites().keys()


def test_a_bad_ad_spoils_no_other_and_text_stays_text(central):
    central.tell("good")
    central.tell("listless", OSG_ResourceCatalog="42")
    central.tell("crowded", ", ".join(f'[ Name = "{n}" ]' for n in range(1001)))
    central.tell("scheming", grid_resource='join(" ", split("condor a b"))')
    central.tell("odd", '[ Name = "\x1b[2J\\"é"; CPUs = real("INF"); Memory = -1; GPUs = 1 + 1 ], 7')
    said = central("catalog")
    assert "good/main" in said and 'odd/\ufffd[2J"é' in said and "\x1b" not in said
    assert all(f"the ad of {name} is left out" in said for name in ("listless", "crowded", "scheming"))
    assert "limit of 1,000 resources" in said


def test_entries_change_only_when_approved_and_drift_is_reported(central, tmp_path, monkeypatch):
    central.tell("blue", OSG, host="127.0.0.2")
    link = central.link("factory", tmp_path, reader=True)
    mine = (
        '# Mine.\n[Factory.entries.old]\nkind = "htcondor-ce"\ngatekeeper = "127.0.0.2"  # by hand\n'
        'CPUs = 128\nqueue = "long"\n\n[Factory.entries.far]\nkind = "arc"\ngatekeeper = "127.0.0.3"\n\n'
    )
    factory, file = Grid(tmp_path), tmp_path / "kuntur.toml"
    file.write_bytes(before := codecs.BOM_UTF8 + (mine + link).replace("\n", "\r\n").encode())

    def entry(name):
        return tomllib.loads(file.read_text("utf-8-sig"))["Factory"]["entries"][name]

    def drift():
        config = load_config(file)
        with catalog_entries.line_to(config.catalog, None, central.instance.runtime) as line:
            return {(each.entry, each.what) for each in catalog_entries.compare(config, line)[0]}

    assert "add cpus=N" in factory("catalog", "approve", "blue", status=2)
    assert file.read_bytes() == before
    factory("catalog", "approve", "blue/pilots", "priority=3")
    assert file.read_bytes().startswith(before) and b"\n" not in file.read_bytes().replace(b"\r\n", b"")
    assert entry("blue-pilots") == {
        "kind": "htcondor-ce",
        "gatekeeper": "127.0.0.2 127.0.0.2:9619",
        "cpus": 8,
        "memory": "20000MB",
        "walltime": "2880m",
        "max_pilots": 40,
        "priority": 3,
        "attrs": {"GLIDEIN_Site": "BLUE", "GLIDEIN_ResourceName": "blue-CE"},
    }
    said = factory("catalog", "drift", status=1)
    assert "its pilots ask for 128, and the site offers 64" in said and "blue-pilots" not in said
    assert "far is not listed, but the catalog started only" in said
    monkeypatch.setattr(catalog_entries, "_FILLING", 1)
    assert eventually(lambda: ("far", "gone") in drift())

    factory("catalog", "approve", "blue/big", "--name", "old")
    assert entry("old")["CPUs"] == 8 and b"# by hand" in file.read_bytes()
    assert drift() == {("far", "gone")}

    approved = file.read_bytes()
    central.tell("blue", OSG.replace("2880", "600").replace("{  }", '{ "cms" }'), host="127.0.0.4")
    changes = {("blue-pilots", what) for what in ("address", "walltime", "vos")}
    assert drift() == {("far", "gone"), ("old", "address"), *changes}
    assert file.read_bytes() == approved
    factory("catalog", "approve", "blue/pilots")
    assert [entry("blue-pilots")[key] for key in ("walltime", "priority")] == ["600m", 3]
    assert drift() == {("far", "gone"), ("old", "address")}

    central.tell(
        "blue", '[ Name = "q"; CPUs = 1; Transform = [ set_remote_queue = "a\\" b" ] ]', host="127.0.0.4"
    )
    assert "queue: " in factory("catalog", "approve", "blue/q", status=2)


def test_a_revoked_token_is_void_and_a_public_catalog_needs_none(central):
    assert f'collector = "{central.address}"' in central("catalog", "invite", "west")
    assert (central.folder / "west.token").stat().st_mode & 0o777 == 0o600
    line = central.line("west", (central.folder / "west.token").read_text().strip())
    line.tell(ad("west"))
    eventually(lambda: "west" in central.sites())
    assert 'did you mean "west"' in central("catalog", "revoke", "wets", status=2)
    central.configure('[catalog]\npublic = true\nkeep_absent = "3s"\n')
    central("catalog", "revoke", "west")
    with pytest.raises(CommandError):
        line.tell(ad("west"))
    stranger = central.line("stranger", "")
    with pytest.raises(CommandError):
        stranger.tell(ad("unauthenticated"))

    central.line("west").tell(ad("west", Absent="time() > LastHeardFrom + 0"))
    told = time.monotonic()
    eventually(lambda: [(site.site, site.state) for site in stranger.read()] == [("west", "absent")])
    assert not stranger.tools.ads("condor_status", "-pool", central.address, "-schedd")  # as others ask
    eventually(lambda: not stranger.read())
    assert time.monotonic() - told > 2
